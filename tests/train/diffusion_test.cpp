// Diffusion Policy against LeRobot 0.6.1, from a checkpoint's files to five optimizer steps.

#include <ATen/ATen.h>

#include <tuple>

#include "support/tiny_diffusion.h"
#include "train/learner.h"

namespace sinew::test {
namespace {

class DiffusionParity : public ::testing::TestWithParam<std::tuple<const char*, bool>> {
 protected:
  const DiffusionCase& case_ = DiffusionCase::named(std::get<0>(GetParam()));
  ScopedSpeedups speedups_{{.all = std::get<1>(GetParam())}};
  CapturedLog log_;
};

using DiffusionTraining = DiffusionParity;

TEST_P(DiffusionParity, ActionsAndLossEqualLeRobots) {
  const auto policy = case_.load(PolicyUse::kInference);
  EXPECT_TRUE(log_.warnings.empty());
  EXPECT_TRUE(close(predict(*policy, case_.inputs()), case_.expected("action"), 1e-4));
  const at::NoGradGuard evaluation;
  EXPECT_TRUE(close(loss(*policy, case_.inputs()), case_.expected("loss"), 2e-5));
}

INSTANTIATE_TEST_SUITE_P(
    Cases, DiffusionParity,
    ::testing::Combine(::testing::Values("new", "old", "resized", "every_level", "masked", "linear",
                                         "scaled_linear", "sigmoid", "laplace"),
                       ::testing::Bool()));

/// In a ResNet, rounding tips a few ReLUs and pools the other way, and each changes the gradient.
double diffusion_tolerance(const std::string& name) {
  return name.find(".backbone.") == std::string::npos ? 1e-3 : 1e-2;
}

void expect_diffusion_gradients(Policy& policy, const DiffusionCase& chosen) {
  loss(policy, chosen.inputs()).backward();
  const at::Tensor expected = chosen.expected("gradients").to(at::kDouble);
  std::int64_t position = 0;
  for (const Parameter& parameter : policy.parameters().all()) {
    if (parameter.is_buffer) continue;
    EXPECT_TRUE(has_digest(parameter.value.grad(), expected[position++],
                           diffusion_tolerance(parameter.name), 1e-6))
        << parameter.name;
  }
  EXPECT_EQ(position, expected.size(0));
}

TEST_P(DiffusionTraining, GradientsAndFiveStepsEqualLeRobots) {
  expect_diffusion_gradients(*case_.load(PolicyUse::kTraining), case_);

  const auto policy = case_.load(PolicyUse::kTraining);
  const at::Tensor figures = case_.expected("loss_norm_lr");
  Learner learner(*policy, Recipe::from_preset(policy->training_preset()), figures.size(0), 0);
  for (const at::Tensor& expected : figures.unbind()) {
    const auto [loss, norm, lr] = learner.step(std::array{case_.inputs()});
    EXPECT_NEAR(loss, expected[0].item<double>(), 1e-4);
    EXPECT_NEAR(norm, expected[1].item<double>(), 2e-3 * norm);
    EXPECT_NEAR(lr, expected[2].item<double>(), 1e-6 * lr);
  }
  const at::NoGradGuard no_gradients;
  const SafetensorsFile before(case_.path() / "model.safetensors");
  const at::Tensor changes = case_.expected("changes").to(at::kDouble);
  ASSERT_EQ(before.entries().size(), changes.size(0));
  std::int64_t position = 0;
  for (const auto& [name, value] : policy->parameters().values()) {
    EXPECT_TRUE(has_digest(value - before.read(name), changes[position++],
                           3 * diffusion_tolerance(name), 1e-6))
        << name;
  }
}

INSTANTIATE_TEST_SUITE_P(Cases, DiffusionTraining,
                         ::testing::Combine(::testing::Values("new", "old", "masked", "linear"),
                                            ::testing::Bool()));

TEST(Diffusion, EveryFrameOfEveryObservationChangesTheActions) {
  const DiffusionCase& chosen = DiffusionCase::named("new");
  const auto policy = chosen.load(PolicyUse::kInference, {{"num_inference_steps", 1}});
  const at::Tensor usual = predict(*policy, chosen.inputs());
  for (const Feature& input : policy->spec().inputs) {
    for (const int frame : {0, 1}) {
      const Batch changed = chosen.inputs();
      changed.at(input.name)[1][frame].zero_();
      const at::Tensor actions = predict(*policy, changed);
      EXPECT_TRUE(close(actions[0], usual[0], 1e-6));
      EXPECT_FALSE(close(actions[1], usual[1], 1e-5)) << input.name << frame;
    }
  }
}

TEST(Diffusion, ASamplesDrawsDoNotDependOnItsBatch) {
  const DiffusionCase& chosen = DiffusionCase::named("masked");
  const auto policy = chosen.load(PolicyUse::kInference);
  Batch inputs = chosen.inputs();
  inputs.tensors.erase("step_noise");
  const at::Tensor together = predict(*policy, inputs);
  EXPECT_FALSE(close(together, chosen.expected("action"), 1e-2));
  std::vector<Random> stream = sample_streams(0, "test", 1, 1);
  EXPECT_TRUE(close(policy->predict(inputs.slice(1, 2), stream)[0], together[1], 1e-4));
}

TEST(Diffusion, OnlyTrainingCropsAtRandom) {
  const DiffusionCase& chosen = DiffusionCase::named("old");
  const auto policy = chosen.load(PolicyUse::kTraining, {{"crop_is_random", true}});
  const at::Tensor random = loss(*policy, chosen.inputs()).detach();
  EXPECT_FALSE(close(random, chosen.expected("loss"), 1e-4));
  EXPECT_TRUE(random.equal(loss(*policy, chosen.inputs()).detach()));
  const at::NoGradGuard evaluation;
  EXPECT_TRUE(close(loss(*policy, chosen.inputs()), chosen.expected("loss"), 2e-5));
}

TEST(Diffusion, PicturesOfAnotherSizeAreScaledWithAWarningAndMisshapenInputsRefused) {
  const CapturedLog log;
  const DiffusionCase& chosen = DiffusionCase::named("new");
  const auto policy = chosen.load(PolicyUse::kInference);
  const std::string camera = "observation.images.front";
  Batch inputs = chosen.inputs();
  inputs.at(camera).fill_(200);
  const at::Tensor usual = predict(*policy, inputs);
  inputs.tensors[camera] = at::full({2, 2, 100, 9, 3}, 200, at::kByte);
  EXPECT_TRUE(close(predict(*policy, inputs), usual, 1e-4));
  ASSERT_EQ(log.warnings.size(), 1);
  EXPECT_TRUE(contains(log.warnings[0], {camera, "100x9", "40x67"}));

  inputs.tensors["time"] = at::tensor({0.5F, 3.F});
  EXPECT_TRUE(fails_with([&] { loss(*policy, inputs); }, {"\"time\"", "0 to 99"}));
  inputs.tensors[camera] = inputs.at(camera).select(1, 0);
  EXPECT_TRUE(fails_with([&] { predict(*policy, inputs); }, {camera, "[2, 2, height, width, 3]"}));
}

TEST(Diffusion, RefusesLora) {
  const auto plan = [] {
    plan_policy({.path = DiffusionCase::named("new").path(), .peft = {.r = 2}}, {});
  };
  EXPECT_TRUE(fails_with(plan, {"--peft.*", "convolutions"}));
}

TEST(Diffusion, SettingsThatCannotWorkAreRefusedBeforeAnyWeightExists) {
  const CapturedLog log;
  Features features = DiffusionCase::named("new").features();
  const auto plan = [&](Json settings) {
    settings["normalization_mapping"] = Json::object();
    settings.emplace("pretrained_backbone_weights", nullptr);
    return plan_policy({.type = "diffusion", .settings = settings}, {}, {.features = features});
  };
  const auto refuses = [&](const char* settings, std::string_view word) {
    return fails_with([&] { plan(parse_json(settings, "the test")); }, {word});
  };
  EXPECT_EQ(plan({{"horizon", 16}})->spec().chunk_size, 15);
  EXPECT_TRUE(refuses(R"({"horizon": 36})", "multiple of 8"));
  EXPECT_TRUE(refuses(R"({"n_action_steps": 64})", "only 63"));
  EXPECT_TRUE(refuses(R"({"down_dims": []})", "down_dims"));
  EXPECT_TRUE(refuses(R"({"n_groups": 3})", "divide"));
  EXPECT_TRUE(refuses(R"({"kernel_size": 4})", "odd"));
  EXPECT_TRUE(refuses(R"({"num_inference_steps": 101})", "only 100"));
  EXPECT_TRUE(refuses(R"({"crop_shape": [41, 41]})", "40x67"));
  EXPECT_TRUE(refuses(R"({"resize_shape": [8, 8], "crop_ratio": 0.1})", "no pixel"));
  EXPECT_TRUE(refuses(R"({"use_group_norm": true, "pretrained_backbone_weights": "x"})", "=null"));
  features[0].shape = {20, 20, 3};
  EXPECT_TRUE(refuses("{}", "--policy.resize_shape"));
  plan({{"resize_shape", {32, 32}}});
  EXPECT_TRUE(contains(log.warnings.back(), {"see nothing"}));
  features.erase(features.begin(), features.begin() + 2);
  EXPECT_TRUE(refuses("{}", "needs a camera"));
}

}  // namespace
}  // namespace sinew::test
