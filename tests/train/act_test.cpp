// ACT against LeRobot 0.6.1, from a checkpoint's files to five optimizer steps.

#include <ATen/ATen.h>

#include <algorithm>
#include <tuple>

#include "kernels/work.h"
#include "policies/feature_cache.h"
#include "support/tiny_act.h"
#include "support/tiny_pi05.h"
#include "train/learner.h"

namespace sinew::test {
namespace {

class ActParity : public ::testing::TestWithParam<std::tuple<std::string, bool>> {
 protected:
  [[nodiscard]] static const std::string& name() { return std::get<0>(GetParam()); }
  [[nodiscard]] static at::Tensor expected(const std::string& what) {
    return act_results().read(name() + "/" + what);
  }

  ScopedSpeedups speedups_{{.all = std::get<1>(GetParam())}};
  CapturedLog log_;
};

using ActTraining = ActParity;

TEST_P(ActParity, ActionsAndHeldOutLossEqualLeRobots) {
  const auto policy = load_act(name(), PolicyUse::kInference);
  EXPECT_TRUE(log_.warnings.empty());
  EXPECT_TRUE(close(predict(*policy, act_inputs()), expected("action"), 2e-5));
  EXPECT_TRUE(close(loss(*policy, act_inputs()), expected("held_out_loss"), 2e-5));
  for (const std::int64_t rows : {1, 3}) {
    EXPECT_TRUE(close(policy->predict_first(act_inputs(), {}, rows),
                      expected("action").narrow(1, 0, rows), 2e-5));
  }
}

INSTANTIATE_TEST_SUITE_P(Cases, ActParity,
                         ::testing::Combine(::testing::Values("cameras", "pre_norm", "dropout",
                                                              "no_state", "dilated"),
                                            ::testing::Bool()));

std::vector<Parameter*> in_optimizer_order(Policy& policy) {
  std::vector<Parameter*> ordered;
  for (Parameter& parameter : policy.parameters().all()) {
    if (!parameter.is_buffer) ordered.push_back(&parameter);
  }
  std::ranges::stable_sort(ordered, {}, &Parameter::group);
  return ordered;
}

/// A key's bias cannot change a softmax, nor can anything in a softmax over equal values. Their
/// gradients are nothing but rounding, which Adam scales up to whole steps.
bool has_steps_of_noise(std::string_view name) {
  return name.ends_with("in_proj_bias") || name.starts_with("model.decoder.layers.0.self_attn.in");
}

TEST_P(ActTraining, GradientsAndFiveStepsEqualLeRobots) {
  const auto policy = load_act(name(), PolicyUse::kTraining);
  const std::vector<Parameter*> parameters = in_optimizer_order(*policy);
  const at::Tensor gradients = expected("gradients");
  ASSERT_EQ(std::ssize(parameters), gradients.size(0));
  const Batch inputs = act_inputs();
  std::vector<Random> streams = sample_streams(0, "training", 0, inputs.size());
  policy->loss(inputs, streams).backward();
  std::vector<at::Tensor> before;
  for (Parameter* parameter : parameters) {
    EXPECT_TRUE(has_digest(parameter->value.grad(), gradients[std::ssize(before)], 1e-4, 1e-6))
        << parameter->name;
    before.push_back(parameter->value.detach().clone());
    parameter->value.mutable_grad().reset();
  }

  const at::Tensor figures = expected("loss_norm");
  Learner learner(*policy, Recipe::from_preset(policy->training_preset()), figures.size(0), 0);
  for (const at::Tensor& row : figures.unbind()) {
    const StepFigures step = learner.step({&inputs, 1});
    EXPECT_NEAR(step.loss, row[0].item<double>(), 1e-4);
    EXPECT_NEAR(step.grad_norm / row[1].item<double>(), 1, 1e-4);
  }
  const at::Tensor changes = expected("changes");
  for (std::int64_t i = 0; i < changes.size(0); ++i) {
    const std::string& parameter = parameters[i]->name;
    if (has_steps_of_noise(parameter)) continue;
    // In later steps, rounding may tip one of the backbone's ReLUs the other way.
    const double tolerance = parameters[i]->group == 1 ? 5e-2 : 2e-3;
    EXPECT_TRUE(has_digest(parameters[i]->value.detach() - before[i], changes[i], tolerance))
        << parameter;
  }
  EXPECT_TRUE(close(predict(*policy, inputs), expected("trained_action"), 1e-4));
}

INSTANTIATE_TEST_SUITE_P(Cases, ActTraining,
                         ::testing::Combine(::testing::Values("cameras", "pre_norm", "dropout",
                                                              "no_state"),
                                            ::testing::Bool()));

TEST(Act, EachOfItsSpeedupsCanBeTurnedOffAlone) {
  for (const Speedup speedup :
       {Speedup::kFastConvolution, Speedup::kFoldBatchNorm, Speedup::kPackWeights}) {
    SpeedupOptions choice;
    choice[speedup] = false;
    const ScopedSpeedups speedups(choice);
    EXPECT_TRUE(close(predict(*load_act("cameras", PolicyUse::kInference), act_inputs()),
                      act_results().read("cameras/action"), 2e-5));
  }
}

TEST(Act, EveryInputChangesTheAction) {
  for (const char* name : {"cameras", "pre_norm"}) {
    const auto policy = load_act(name, PolicyUse::kInference);
    const at::Tensor usual = predict(*policy, act_inputs());
    for (const Feature& input : policy->spec().inputs) {
      Batch changed = act_inputs();
      changed.tensors[input.name][0].zero_();
      const at::Tensor actions = predict(*policy, changed);
      EXPECT_FALSE(close(actions[0], usual[0], 1e-3)) << input.name;
      EXPECT_TRUE(close(actions[1], usual[1], 1e-6)) << input.name;
    }
  }
}

TEST(Act, WarnsOnceOfPicturesOfAnotherSize) {
  const CapturedLog log;
  const auto policy = load_act("cameras", PolicyUse::kInference);
  Batch inputs = act_inputs();
  predict(*policy, inputs);
  EXPECT_TRUE(log.warnings.empty());
  inputs.tensors["observation.images.front"] = inputs.at("observation.images.side");
  predict(*policy, inputs);
  predict(*policy, inputs);
  ASSERT_EQ(log.warnings.size(), 1);
  EXPECT_TRUE(contains(log.warnings[0], {"front", "14 x 19", "35 x 66"}));
}

TEST(Act, InferenceLoadsNoVaeEncoder) {
  const auto policy = load_act("pre_norm", PolicyUse::kInference);
  for (const Parameter& parameter : policy->parameters().all()) {
    if (parameter.name.ends_with("norm1.weight")) {
      EXPECT_NE(parameter.value.defined(), parameter.name.starts_with("model.vae_encoder"));
    }
  }
}

TEST(Act, DropoutAndTheLatentFollowFromEachSamplesStream) {
  const auto policy = load_act("dropout", PolicyUse::kTraining);
  Batch inputs = act_inputs();
  inputs.tensors.erase("noise");
  inputs.tensors.erase("action_is_pad");
  const auto loss_of = [&](std::int64_t first, std::int64_t end, std::uint64_t seed) {
    std::vector<Random> streams = sample_streams(seed, "training", first, end - first);
    return policy->loss(inputs.slice(first, end), streams);
  };
  EXPECT_TRUE(close(loss_of(0, 2, 0), (loss_of(0, 1, 0) + loss_of(1, 2, 0)) / 2, 1e-4));
  EXPECT_FALSE(close(loss_of(0, 2, 0), loss_of(0, 2, 1), 1e-2));
}

TEST(Act, AFrozenBackboneGetsNoGradientAndIsComputedOnce) {
  const CapturedLog log;
  const TemporaryFolder folder;
  const auto policy = load_act("cameras", PolicyUse::kTraining, {{"optimizer_lr_backbone", 0}});
  policy->cache_features({.dir = folder.path()}, 2);
  std::vector<std::int64_t> work;
  for (int pass = 0; pass < 2; ++pass) {
    const std::int64_t before = kernels::requested_flops();
    const at::Tensor value = loss(*policy, act_inputs());
    work.push_back(kernels::requested_flops() - before);
    EXPECT_TRUE(close(value, act_results().read("cameras/loss_norm")[0][0], 1e-4));
    value.backward();
  }
  EXPECT_LT(20 * work[1], work[0]);
  for (const Parameter* parameter : in_optimizer_order(*policy)) {
    EXPECT_EQ(parameter->value.grad().defined(), parameter->group == 0) << parameter->name;
  }
}

TrainingData act_training_data(const Features& inputs) {
  TrainingData data{.features = inputs};
  data.features.push_back({.name = kAction, .shape = {3}});
  for (const Feature& feature : data.features) {
    const std::size_t size = feature.is_camera() ? 3 : feature.value_count();
    data.statistics[feature.name] = {{"mean", std::vector<double>(size, 0.5)},
                                     {"std", std::vector<double>(size, 0.25)}};
  }
  return data;
}

std::unique_ptr<PolicyPlan> plan_tiny_act(const Features& inputs, Json settings) {
  return plan_policy({.type = "act", .size = "tiny", .settings = std::move(settings)}, {},
                     act_training_data(inputs));
}

TEST(Act, ANewModelHasLeRobotsPositionsAndComesBackFromItsFiles) {
  const auto policy = plan_tiny_act({{.name = "observation.environment_state", .shape = {6}}},
                                    {{"dim_model", 24},
                                     {"chunk_size", 7},
                                     {"pretrained_backbone_weights", "a/folder"},
                                     {"temporal_ensemble_coeff", 0.01}})
                          ->build(PolicyUse::kTraining, 0);
  EXPECT_TRUE(close(policy->parameters().values().at("model.vae_encoder_pos_enc"),
                    act_results().read("positions"), 1e-6));
  const TemporaryFolder folder;
  policy->save(folder.path(), folder.path());
  EXPECT_TRUE(read_json(folder / "config.json").at("pretrained_backbone_weights").is_null());
  const auto loaded = plan_policy({.path = folder.path()}, {})->build(PolicyUse::kInference, 0);
  EXPECT_EQ(loaded->spec().ensemble_coefficient, 0.01);
  EXPECT_EQ(loaded->spec().n_action_steps, 1);
  EXPECT_TRUE(close(predict(*loaded, act_inputs()), predict(*policy, act_inputs()), 1e-5));
}

TEST(Act, RefusesWhatCannotWork) {
  const Features camera{{.name = "observation.images.top", .dtype = "image", .shape = {8, 8, 3}}};
  const auto planning = [&](const Json& settings) {
    return [&camera, settings] { plan_tiny_act(camera, settings); };
  };
  EXPECT_TRUE(fails_with(planning({{"temporal_ensemble_coeff", 0.1}, {"n_action_steps", 2}}),
                         {"--policy.n_action_steps=1"}));
  EXPECT_TRUE(fails_with(planning({{"n_heads", 5}}), {"dim_model", "multiple"}));
  EXPECT_TRUE(fails_with(planning({{"replace_final_stride_with_dilation", true}}), {"resnet50"}));
  EXPECT_TRUE(fails_with(planning({{"feedforward_activation", "glu"}}), {"relu", "gelu"}));
  EXPECT_TRUE(fails_with([] { plan_tiny_act({{.name = kState, .shape = {5}}}, Json::object()); },
                         {"needs a camera or"}));
  EXPECT_TRUE(fails_with([] { load_act("pre_norm", PolicyUse::kInference, {{"chunk_size", 9}}); },
                         {"decoder_pos_embed"}));
}

}  // namespace
}  // namespace sinew::test
