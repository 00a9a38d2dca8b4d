#include <ATen/ATen.h>

#include <cmath>

#include "device/runtime.h"
#include "formats/safetensors.h"
#include "policies/common_config.h"
#include "policies/non_finite.h"
#include "support/tiny_mlp.h"

namespace sinew::test {
namespace {

TEST(Mlp, DeclaresRslRlsParametersInItsOrder) {
  const auto policy = new_mlp({{"actor_hidden_dims", {7, 5}}, {"critic_hidden_dims", {6}}});
  std::vector<std::pair<std::string, Shape>> declared;
  for (const Parameter& parameter : policy->parameters().all()) {
    declared.emplace_back(parameter.name, parameter.shape);
  }
  const decltype(declared) expected{{"actor.distribution.log_std_param", {2}},
                                    {"actor.mlp.0.weight", {7, 9}},
                                    {"actor.mlp.0.bias", {7}},
                                    {"actor.mlp.2.weight", {5, 7}},
                                    {"actor.mlp.2.bias", {5}},
                                    {"actor.mlp.4.weight", {2, 5}},
                                    {"actor.mlp.4.bias", {2}},
                                    {"critic.mlp.0.weight", {6, 9}},
                                    {"critic.mlp.0.bias", {6}},
                                    {"critic.mlp.2.weight", {1, 6}},
                                    {"critic.mlp.2.bias", {1}},
                                    {"obs_normalizer.mean", {9}},
                                    {"obs_normalizer.variance", {9}},
                                    {"obs_normalizer.count", {2}}};
  EXPECT_EQ(declared, expected);
  EXPECT_EQ(policy->actor().layers()[1].weight->name, "actor.mlp.2.weight");
  EXPECT_EQ(policy->critic().layers()[1].bias->name, "critic.mlp.2.bias");
  EXPECT_TRUE(close(policy->deviation(), at::full({2}, 0.3), 1e-7));
}

TEST(Mlp, StartsAsPyTorchsLayersTimesTheGains) {
  const auto policy = new_mlp({{"actor_hidden_dims", {400, 100}}, {"critic_hidden_dims", {400}}});
  const auto spans = [](const Parameter* parameter, double bound) {
    const auto largest = parameter->value.abs().max().item<double>();
    return largest <= bound * (1 + 1e-6) && largest > 0.9 * bound;
  };
  EXPECT_TRUE(spans(policy->actor().layers()[0].weight, 1.0 / 3));
  EXPECT_TRUE(spans(policy->actor().layers()[0].bias, 1.0 / 3));
  EXPECT_TRUE(spans(policy->actor().layers()[1].weight, 1.0 / 20));
  EXPECT_TRUE(spans(policy->actor().layers()[2].weight, 0.01 / 10));
  EXPECT_TRUE(spans(policy->critic().layers()[1].weight, 0.1 / 20));
}

TEST(Mlp, ReadsItsInputsSideBySideAndActsInTheActionsRange) {
  const auto policy = random_mlp({{"obs_normalization", false}}, 1);
  const Batch batch = mlp_observations(5, 2);
  const at::Tensor outputs = policy->actor()(side_by_side(batch)).detach();
  EXPECT_TRUE(close(policy->predict(batch, {}), (200 + (300 * outputs)).unsqueeze(1), 1e-3));
}

TEST(Mlp, NormalisesAsRslRlDoes) {
  const SafetensorsFile expected(fixture("rsl_rl/moments.safetensors"));
  TrainingData data = mlp_task();
  data.features = {{.name = kState, .shape = {3}}, {.name = kAction, .shape = {2}}};
  const auto policy =
      built_mlp(*plan_policy({.type = "mlp", .settings = {{"obs_normalization", true}}}, {}, data));
  EXPECT_FALSE(policy->has_moments());
  for (int i = 0; i < 3; ++i) {
    const at::Tensor batch = expected.read(fmt::format("batch{}", i));
    policy->absorb_moments(batch.mean(0), batch.var(0, /*unbiased=*/false), batch.size(0));
    const at::Tensor normalized = expected.read(fmt::format("normalized{}", i));
    EXPECT_TRUE(close(policy->normalized(batch), normalized, 1e-5));
    EXPECT_TRUE(close((batch - policy->observation_mean()) * policy->observation_scale(),
                      normalized, 1e-5));
  }
  EXPECT_TRUE(policy->has_moments());
}

TEST(Mlp, IsTheSameAfterSavingAndItsCountStaysExact) {
  const TemporaryFolder folder;
  const auto policy = random_mlp({{"obs_normalization", true}, {"activation", "elu"}}, 3);
  const auto before = policy->moments()->count().item<std::int64_t>();
  constexpr std::int64_t kMany = (std::int64_t{1} << 40) + (1 << 24) - 1;
  for (const std::int64_t count : {kMany, std::int64_t{1}, std::int64_t{1}}) {
    policy->absorb_moments(at::ones({9}), at::full({9}, 2.0), count);
  }
  policy->save(folder.path(), folder.path());

  // A resumed run passes the saved settings as flags.
  Json flags = saved_policy_flags(folder.path());
  EXPECT_EQ(flags["type"], "mlp");
  flags.erase("type");
  const CapturedLog log;
  const PolicyOptions options{.path = folder.path(), .settings = flags};
  const auto resumed = built_mlp(*plan_policy(options, {}, mlp_task()));
  EXPECT_EQ(resumed->moments()->count().item<std::int64_t>(), before + kMany + 2);
  for (const auto& [name, value] : policy->parameters().values()) {
    EXPECT_TRUE(resumed->parameters().values().at(name).equal(value)) << name;
  }
  const Batch batch = mlp_observations(5, 4);
  const auto served = plan_policy(options, {})->build(PolicyUse::kInference, 0);
  EXPECT_TRUE(close(served->predict(batch, {}), policy->predict(batch, {}), 1e-3));
  EXPECT_EQ(log.warnings, std::vector<std::string>{});
}

TEST(Mlp, StaysInFloat32HoweverWideItIs) {
  start_runtime({.threads = 1, .precision = "auto"});
  EXPECT_EQ(new_mlp({{"actor_hidden_dims", {256, 256}}})->parameters().placement().precision,
            Precision::kFp32);
  start_runtime({.threads = 1, .precision = "bf16"});
  EXPECT_TRUE(fails_with([] { new_mlp({}); }, {"float32", "--precision=bf16"}));
  start_runtime({.threads = 1, .precision = "fp32"});
}

TEST(Mlp, RefusesWhatItCannotBe) {
  const auto refuses = [](const Json& settings, std::string_view part) {
    return fails_with([&] { new_mlp(settings); }, {part});
  };
  EXPECT_TRUE(refuses({{"actor_hidden_dims", {5000}}}, "--policy.actor_hidden_dims"));
  EXPECT_TRUE(refuses({{"critic_hidden_dims", std::vector(13, 4)}}, "1 to 12 hidden layers"));
  EXPECT_TRUE(refuses({{"actor_hidden_dims", Json::array()}}, "1 to 12 hidden layers"));
  EXPECT_TRUE(refuses({{"activation", "gelu"}}, "--policy.activation"));
  EXPECT_TRUE(refuses({{"init_std", 0}}, "--policy.init_std"));
  EXPECT_TRUE(fails_with([] { plan_policy({.type = "mlp", .peft = {.r = 4}}, {}, mlp_task()); },
                         {"trained whole", "--peft"}));
  TrainingData blind = mlp_task();
  std::erase_if(blind.features,
                [](const Feature& f) { return !f.is_camera() && f.name != kAction; });
  EXPECT_TRUE(fails_with([&] { plan_policy({.type = "mlp"}, {}, blind); }, {"0 values"}));
  TrainingData unbounded = mlp_task();
  unbounded.statistics[kAction]["max"][0] = INFINITY;
  EXPECT_TRUE(fails_with([&] { plan_policy({.type = "mlp"}, {}, unbounded); }, {"finite range"}));
}

TEST(Mlp, RefusesACheckpointThatDoesNotFit) {
  const TemporaryFolder folder;
  new_mlp({})->save(folder.path(), folder.path());
  TrainingData other = mlp_task();
  other.features.front().shape = {4};
  EXPECT_TRUE(fails_with([&] { plan_policy({.path = folder.path()}, {}, other); },
                         {"9 observations to 2 actions", "has 10 and 2", "--policy.path"}));
  EXPECT_TRUE(fails_with(
      [&] { plan_policy({.path = folder.path(), .settings = {{"actor_hidden_dims", {8}}}}, {}); },
      {"--policy.actor_hidden_dims is [8]", "[32,32]"}));

  Json config = read_json(folder / "config.json");
  config["critic_hidden_dims"] = {32, 31};
  write_json(folder / "config.json", config);
  EXPECT_TRUE(fails_with([&] { plan_policy({.path = folder.path()}, {}); },
                         {"misshapen: critic.mlp.2.weight"}));
  config["version"] = 2;
  write_json(folder / "config.json", config);
  EXPECT_TRUE(fails_with([&] { plan_policy({.path = folder.path()}, {}); }, {"version 2"}));
}

TEST(Mlp, WarnsOfFlagsThatOnlyNewWeightsHeed) {
  const TemporaryFolder folder;
  new_mlp({{"init_std", 0.5}})->save(folder.path(), folder.path());
  const CapturedLog log;
  plan_policy({.path = folder.path(), .settings = {{"init_std", 0.5}}}, {}, mlp_task());
  EXPECT_TRUE(log.warnings.empty());
  for (const std::string name : {"init_std", "actor_output_gain", "critic_output_gain"}) {
    plan_policy({.path = folder.path(), .settings = {{name, 2}}}, {}, mlp_task());
    ASSERT_FALSE(log.warnings.empty());
    EXPECT_TRUE(contains(log.warnings.back(), {"--policy." + name, "no effect"}));
  }
}

TEST(Mlp, GivesNoActionThatIsNotANumber) {
  const auto policy = random_mlp({}, 5);
  Batch batch = mlp_observations(3, 6);
  policy->actor().layers()[0].bias->value.detach().fill_(NAN);
  EXPECT_THROW(policy->predict(batch, {}), NonFiniteActions);
  batch.tensors[kState][2][0] = NAN;
  EXPECT_TRUE(fails_with([&] { policy->predict(batch, {}); }, {"NaN", "sample 2"}));
}

}  // namespace
}  // namespace sinew::test
