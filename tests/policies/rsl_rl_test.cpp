// The checkpoints and the results are the real rsl_rl's: tools/fixtures/make_rsl_rl_checkpoint.py.

#include <ATen/ATen.h>

#include "base/text.h"
#include "formats/safetensors.h"
#include "formats/torch_file.h"
#include "policies/checkpoint_folder.h"
#include "support/tiny_mlp.h"

namespace sinew::test {
namespace {

fs::path rsl_rl_file(const fs::path& name) { return fixture("rsl_rl" / name / "model_300.pt"); }

NamedTensors rsl_rl_results(const fs::path& name) {
  return SafetensorsFile(fixture("rsl_rl" / name / "expected.safetensors")).read_all();
}

::testing::AssertionResult acts_as_in(const std::string& name, const PolicyOptions& options) {
  const NamedTensors expected = rsl_rl_results(name);
  const Batch batch{.tensors = {{kState, expected.at(kState)}},
                    .task = std::vector<std::string>(expected.at(kState).size(0))};
  return close(plan_policy(options, {})->build(PolicyUse::kInference, 0)->predict(batch, {}),
               expected.at(kAction).unsqueeze(1), 2e-6);
}

TrainingData drone_task() {
  return {.features = {{.name = kState, .shape = {17}}, {.name = kAction, .shape = {4}}},
          .statistics = {{kAction, {{"min", {-1}}, {"max", {1}}}}}};
}

TEST(RslRl, EveryReleasesActorActsTheSameHere) {
  const CapturedLog log;
  for (const char* name :
       {"release2", "release3", "release4", "genesis", "privileged", "release6"}) {
    EXPECT_TRUE(acts_as_in(name, {.path = rsl_rl_file(name)})) << name;
  }
  EXPECT_TRUE(acts_as_in("normalized",
                         {.path = rsl_rl_file("normalized"), .settings = {{"activation", "elu"}}}));
  EXPECT_EQ(log.warnings, std::vector<std::string>{});
  EXPECT_TRUE(contains(read_file(rsl_rl_file("genesis")), {"cuda:0"}));
}

TEST(RslRl, TrainingGoesOnWithItsCriticAndDeviation) {
  const CapturedLog log;
  for (const char* name : {"release2", "release3", "release4", "genesis", "release6"}) {
    SCOPED_TRACE(name);
    const auto policy = built_mlp(*plan_policy({.path = rsl_rl_file(name)}, {}, drone_task()));
    const NamedTensors expected = rsl_rl_results(name);
    const at::Tensor values = policy->critic()(policy->normalized(expected.at(kState)));
    EXPECT_TRUE(close(values.detach(), expected.at("value"), 2e-6));
    EXPECT_TRUE(close(policy->deviation().detach(), expected.at("deviation")[0], 1e-6));
    EXPECT_TRUE(values.requires_grad());
    if (policy->moments() == nullptr) continue;
    EXPECT_EQ(policy->moments()->count().item<std::int64_t>(), 18);
  }
  EXPECT_EQ(log.warnings, std::vector<std::string>{});
}

TEST(RslRl, APrivilegedCriticIsReplacedWithAWarning) {
  const CapturedLog log;
  const auto policy =
      built_mlp(*plan_policy({.path = rsl_rl_file("privileged")}, {}, drone_task()));
  EXPECT_EQ(policy->critic().layers().front().weight->value.size(1), 17);
  ASSERT_EQ(log.warnings.size(), 1);
  EXPECT_TRUE(contains(log.warnings[0], {"new critic"}));
}

TEST(RslRl, TheActivationIsAssumedOnlyWithAWarning) {
  const TemporaryFolder folder;
  const fs::path file = folder / "model_1.pt";
  fs::copy_file(rsl_rl_file("genesis"), file);
  const CapturedLog log;
  EXPECT_TRUE(acts_as_in("genesis", {.path = file}));
  ASSERT_EQ(log.warnings.size(), 1);
  EXPECT_TRUE(contains(log.warnings[0], {"tanh", "--policy.activation"}));

  const std::string settings = read_file(fixture("rsl_rl/genesis/cfgs.pkl"));
  write_file(folder / "cfgs.pkl", settings);
  EXPECT_TRUE(
      fails_with([&] { plan_policy({.path = file, .settings = {{"activation", "elu"}}}, {}); },
                 {"--policy.activation is \"elu\"", "\"tanh\""}));
  write_file(folder / "cfgs.pkl", replace_all(settings, "tanh", "selu"));
  EXPECT_TRUE(fails_with([&] { plan_policy({.path = file}, {}); }, {"cfgs.pkl", "\"selu\""}));
}

TEST(RslRl, ALogFolderMeansItsHighestNumber) {
  const TemporaryFolder folder;
  fs::copy_file(rsl_rl_file("genesis"), folder / "model_1000.pt");
  for (const char* other : {"model_900.pt", "model_best.pt", "model_2000.pt.tmp", "model_"}) {
    write_file(folder / other, "");
  }
  EXPECT_EQ(CheckpointFolder({.name = folder.path().string()}).complete(),
            folder / "model_1000.pt");
  const CapturedLog log;
  EXPECT_TRUE(acts_as_in("genesis", {.path = folder.path()}));
}

TEST(RslRl, RefusesOtherModels) {
  EXPECT_TRUE(fails_with([] { plan_policy({.path = rsl_rl_file("recurrent")}, {}); },
                         {"recurrent/model_300.pt", "rnn.", "--policy.path"}));
  const TemporaryFolder folder;
  const auto refuses = [&](const std::string& name, const at::Tensor& value,
                           std::string_view cause) {
    NamedTensors tensors = TorchFile(rsl_rl_file("normalized")).read_all();
    tensors.erase("actor_state_dict." + name);
    if (value.defined()) tensors["actor_state_dict." + name] = value;
    write_safetensors(folder / "changed", tensors);
    write_torch_file(folder / "model_0.pt", SafetensorsFile(folder / "changed"), "");
    return fails_with([&] { plan_policy({.path = folder.path()}, {}); }, {"model_0.pt", cause});
  };
  EXPECT_TRUE(refuses("distribution.log_std_param", {}, "no fixed deviation"));
  EXPECT_TRUE(refuses("distribution.log_std_param", at::ones({2}), "no fixed deviation"));
  EXPECT_TRUE(refuses("mlp.2.weight", at::ones({5, 8}), "layer 2"));
  EXPECT_TRUE(refuses("mlp.0.weight", at::ones({7}), "layer 0"));
  EXPECT_TRUE(refuses("mlp.4.bias", {}, "layer 4"));
  EXPECT_TRUE(refuses("mlp.1.weight", at::ones({7}), "mlp.1.weight"));
  EXPECT_TRUE(refuses("obs_normalizer._var", at::ones({1, 3}), "normaliser"));
  EXPECT_TRUE(refuses("obs_normalizer._mean", {}, "obs_normalizer."));
}

TEST(RslRl, RefusesAPickleThatNamesCode) {
  const TemporaryFolder folder;
  const fs::path file = folder / "model_0.pt";
  const std::string whole = read_file(rsl_rl_file("genesis"));
  write_file(file, replace_all(whole, "torch._utils\n_rebuild_tensor_v2",
                               "some.package\nsome_function_here"));
  EXPECT_TRUE(fails_with([&] { plan_policy({.path = file}, {}); },
                         {"some.package.some_function_here", "runs no code"}));
  write_file(file, whole);
  write_file(folder / "cfgs.pkl",
             "\x80\x02"
             "cbuiltins\nprint\n)R.");
  EXPECT_TRUE(fails_with([&] { plan_policy({.path = file}, {}); }, {"cfgs.pkl", "runs no code"}));
}

TEST(RslRl, ADamagedFileLoadsOrGetsAnErrorOfOurs) {
  const TemporaryFolder folder;
  const CapturedLog log;
  const fs::path file = folder / "model_0.pt";
  const std::string whole = read_file(rsl_rl_file("release6"));
  for (std::size_t size = 0; size < whole.size(); size += 997) {
    write_file(file, whole.substr(0, size), Durability::kProcess);
    EXPECT_TRUE(fails_with([&] { plan_policy({.path = file}, {}); }, {"model_0.pt"})) << size;
  }
  Random random(0, "damage");
  int refused = 0;
  for (int i = 0; i < 300; ++i) {
    // The policy's part of the pickle comes first.
    std::string damaged = whole;
    damaged[random.bits() % 2500] = static_cast<char>(random.bits());
    write_file(file, damaged, Durability::kProcess);
    try {
      plan_policy({.path = file}, {})->build(PolicyUse::kTraining, 0);
    } catch (const Error&) {
      ++refused;
    }
  }
  EXPECT_GT(refused, 100);
}

}  // namespace
}  // namespace sinew::test
