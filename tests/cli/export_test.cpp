#include <ATen/ATen.h>
#include <dlfcn.h>
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cmath>

#include "cli/commands.h"
#include "formats/safetensors.h"
#include "formats/torch_file.h"
#include "support/tiny_mlp.h"

namespace sinew::test {
namespace {

class ActorExport : public ::testing::Test {
 protected:
  using Words = std::vector<std::string>;

  static int run(const Words& words) { return run_program(words); }

  int export_from(const fs::path& policy, const std::string& output, Words more = {}) {
    more.insert(more.begin(), {"export", fmt::format("--policy.path={}", policy),
                               fmt::format("--output={}", folder_ / output)});
    return run(more);
  }

  fs::path saved(const Policy& policy) {
    const fs::path path = folder_ / "policy";
    make_folder(path);
    policy.save(path, path);
    return path;
  }

  ::testing::AssertionResult ends_with(int status, int expected,
                                       std::initializer_list<std::string_view> parts) {
    if (status != expected) return ::testing::AssertionFailure() << "the status is " << status;
    return contains(log_.warnings.back(), parts);
  }

  /// With no header and no library of the system's.
  static bool compiles(Words words) {
    words.insert(words.begin(),
                 {SINEW_C_COMPILER, "-Wall", "-Wextra", "-Werror", "-pedantic", "-Wconversion",
                  "-Wdouble-promotion", "-Wshadow", "-Wvla", "-ffreestanding", "-nostdinc"});
    std::vector<char*> arguments;
    for (std::string& word : words) arguments.push_back(word.data());
    arguments.push_back(nullptr);
    pid_t id = 0;
    int status = 1;
    if (posix_spawn(&id, arguments[0], nullptr, nullptr, arguments.data(), environ) != 0) {
      return false;
    }
    waitpid(id, &status, 0);
    return status == 0;
  }

  /// Compiles `source` beside the headers, and calls its `void run(const float*, float*)` on each
  /// row of `inputs`.
  at::Tensor run_in_c(const std::string& source, const at::Tensor& inputs, std::int64_t outputs) {
    const fs::path library = folder_ / fmt::format("run{}.so", libraries_++);
    write_file(folder_ / "run.c", source, Durability::kProcess);
    EXPECT_TRUE(compiles({"-std=c99", "-shared", "-fPIC", "-nostdlib", "-Wl,--no-undefined", "-o",
                          library, folder_ / "run.c"}));
    const std::unique_ptr<void, int (*)(void*)> handle(dlopen(library.c_str(), RTLD_NOW), dlclose);
    if (!handle) fail("{} cannot be loaded.", library);
    // NOLINTNEXTLINE(cppcoreguidelines-pro-type-reinterpret-cast)
    const auto function = reinterpret_cast<void (*)(float*, float*)>(dlsym(handle.get(), "run"));
    const at::Tensor result = at::empty({inputs.size(0), outputs});
    for (std::int64_t i = 0; i < inputs.size(0); ++i) {
      function(inputs[i].data_ptr<float>(), result[i].data_ptr<float>());
    }
    return result;
  }

  at::Tensor act_in_c(const at::Tensor& observations, std::int64_t actions) {
    return run_in_c("#include \"a.h\"\nvoid run(const float *x, float *y) { actor_act(x, y); }\n",
                    observations, actions);
  }

  TemporaryFolder folder_;
  CapturedLog log_;
  int libraries_ = 0;
};

TEST_F(ActorExport, TheHeaderGivesRslRlsActions) {
  for (const fs::path name : {"genesis", "release2", "release6"}) {
    ASSERT_EQ(export_from(fixture("rsl_rl" / name), "a.h"), 0) << log_.warnings.back();
    EXPECT_TRUE(compiles({"-x", "c", "-std=c99", "-fsyntax-only", folder_ / "a.h"})) << name;
    const SafetensorsFile expected(fixture("rsl_rl" / name / "expected.safetensors"));
    EXPECT_TRUE(close(act_in_c(expected.read(kState), 4), expected.read(kAction), 2e-6)) << name;
  }
}

TEST_F(ActorExport, TheHeaderGivesThePolicysActionsWhateverItsShape) {
  Random random(1, "shapes");
  for (int i = 0; i < 6; ++i) {
    std::vector<std::uint64_t> widths(1 + (i % 4));
    for (std::uint64_t& width : widths) width = 1 + (random.bits() % 24);
    const Json settings{{"actor_hidden_dims", widths},
                        {"activation", std::array{"tanh", "elu", "relu"}.at(i % 3)},
                        {"obs_normalization", i % 2 == 0}};
    const auto policy = random_mlp(settings, i);
    ASSERT_EQ(export_from(saved(*policy), "a.h"), 0) << log_.warnings.back();
    const Batch batch = mlp_observations(50, i);
    // A hundred-thousandth of half the range.
    EXPECT_TRUE(
        close(act_in_c(side_by_side(batch), 2), policy->predict(batch, {}).squeeze(1), 3e-3))
        << settings;
  }
}

TEST_F(ActorExport, TwoHeadersCompileTogetherAsCppAndHaveExactActivationsAndWeights) {
  ASSERT_EQ(export_from(fixture("rsl_rl/genesis"), "a.h"), 0);
  ASSERT_EQ(export_from(fixture("rsl_rl/release6"), "b.h", {"--name=Hover_2"}), 0);
  const std::string both = "#include \"a.h\"\n#include \"b.h\"\n#include \"a.h\"\n";
  const at::Tensor sizes = at::logspace(-30, 30, 500);
  const at::Tensor x =
      at::cat({at::linspace(-25, 25, 5001), sizes, -sizes, at::tensor({INFINITY, -INFINITY, NAN})})
          .unsqueeze(1);
  const at::Tensor y = run_in_c(both + R"(void run(const float *x, float *y) {
      y[0] = actor_activation(*x);
      y[HOVER_2_FORMAT_VERSION] = Hover_2_activation(*x);
    }
)",
                                x, 2);
  const at::Tensor exact = x.to(at::kDouble);
  EXPECT_TRUE(y.to(at::kDouble)
                  .allclose(at::cat({exact.tanh(), exact.where(x > 0, exact.expm1())}, 1), 4e-7, 0,
                            /*equal_nan=*/true));
  EXPECT_TRUE(compiles({"-x", "c++", "-std=c++11", "-fsyntax-only", folder_ / "run.c"}));

  const at::Tensor weight =
      TorchFile(fixture("rsl_rl/genesis/model_300.pt")).read("actor_state_dict.mlp.0.weight");
  EXPECT_TRUE(
      run_in_c(both + "void run(const float *x, float *y) { *y = actor_weight0[(int)*x]; }\n",
               at::arange(weight.numel(), at::kFloat).unsqueeze(1), 1)
          .equal(weight.reshape({-1, 1})));
}

TEST_F(ActorExport, AFeaturesNameStaysInsideTheComment) {
  TrainingData data = mlp_task();
  data.features.front().name = "observation */\n#error @ \\\n/* ?\?/";
  const auto policy = built_mlp(*plan_policy({.type = "mlp"}, {}, data));
  ASSERT_EQ(export_from(saved(*policy), "a.h"), 0) << log_.warnings.back();
  EXPECT_TRUE(contains(read_file(folder_ / "a.h"), {"0 to 2: observation_____error_", "3 to 8: "}));
  EXPECT_TRUE(act_in_c(at::ones({1, 9}), 2).isfinite().all().item<bool>());
}

TEST_F(ActorExport, TheSafetensorsAreRslRlsStateDict) {
  ASSERT_EQ(export_from(fixture("rsl_rl/normalized"), "a.safetensors", {"--policy.activation=elu"}),
            0);
  const NamedTensors expected =
      TorchFile(fixture("rsl_rl/normalized/model_300.pt"), "actor_state_dict").read_all();
  const SafetensorsFile file(folder_ / "a.safetensors");
  EXPECT_EQ(file.entries().size(), expected.size());
  for (const auto& [name, tensor] : expected) {
    EXPECT_EQ(file.read(name).scalar_type(), tensor.scalar_type()) << name;
    EXPECT_TRUE(close(file.read(name), tensor, 0, name.ends_with("._std") ? 2e-7 : 0)) << name;
  }
  EXPECT_EQ(file.metadata().at("version"), "1");
  EXPECT_EQ(file.metadata().at("activation"), "elu");
}

TEST_F(ActorExport, TheSafetensorsPredictAsThePolicyDoes) {
  const auto policy = random_mlp({{"obs_normalization", true}, {"activation", "relu"}}, 7);
  ASSERT_EQ(export_from(saved(*policy), "a.safetensors"), 0) << log_.warnings.back();
  const Batch batch = mlp_observations(11, 8);
  write_safetensors(folder_ / "in", batch.tensors);
  const Words predict{"predict", fmt::format("--policy.path={}", folder_ / "a.safetensors"),
                      fmt::format("--input={}", folder_ / "in"),
                      fmt::format("--output={}", folder_ / "out"), "--threads=1"};
  ASSERT_EQ(run(predict), 0) << log_.warnings.back();
  EXPECT_TRUE(
      close(SafetensorsFile(folder_ / "out").read(kAction), policy->predict(batch, {}), 3e-3));
  EXPECT_EQ(log_.warnings, Words{});

  const SafetensorsFile file(folder_ / "a.safetensors");
  TensorMetadata later = file.metadata();
  later["version"] = "2";
  write_safetensors(folder_ / "a.safetensors", file.read_all(), later);
  EXPECT_TRUE(ends_with(run(predict), 1, {"version 2", "Update Sinew"}));
}

TEST_F(ActorExport, RefusesBadInputAndWritesNothing) {
  const auto policy = random_mlp({}, 9);
  const fs::path path = saved(*policy);
  for (const std::string name : {"", "2d", "a-b", "a*/", "_a", "a__b", "a_", "dröhne"}) {
    EXPECT_TRUE(ends_with(export_from(path, "a.h", {"--name=" + name}), 2, {"--name"})) << name;
  }
  EXPECT_TRUE(ends_with(export_from(path, "a.onnx"), 2, {"--output", ".safetensors"}));
  EXPECT_TRUE(ends_with(export_from(path, "a.safetensors", {"--name=a"}), 2, {"--name"}));
  EXPECT_TRUE(ends_with(export_from(path, "policy/model.safetensors"), 2, {"own file"}));
  write_json(folder_ / "act/config.json", {{"type", "act"}});
  EXPECT_TRUE(ends_with(export_from(folder_ / "act", "a.h"), 2, {"no mlp policy"}));
  policy->actor().layers()[1].weight->value.detach()[0][0] = INFINITY;
  EXPECT_TRUE(ends_with(export_from(saved(*policy), "a.h"), 1, {"infinity", "mlp.2.weight"}));
  EXPECT_FALSE(fs::exists(folder_ / "a.h"));
}

}  // namespace
}  // namespace sinew::test
