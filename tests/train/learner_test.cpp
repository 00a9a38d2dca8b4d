#include "train/learner.h"

#include <ATen/ATen.h>

#include "support/tiny_pi05.h"
#include "train/checkpoints.h"

namespace sinew::test {
namespace {

constexpr std::int64_t kSteps = 5;

class LearnerParity : public ::testing::TestWithParam<bool> {
 protected:
  ScopedSpeedups speedups_{{.all = GetParam()}};
  CapturedLog log_;
};

TEST_P(LearnerParity, FiveStepsEqualLeRobots) {
  const auto policy = TinyCheckpoint().load(PolicyUse::kTraining);
  const NamedTensors before =
      SafetensorsFile(fixture("pi05/checkpoint/model.safetensors")).read_all();
  Learner learner(*policy, Recipe::from_preset(policy->training_preset()), kSteps, 0);
  const at::Tensor expected = reference_results().read("loss_norm_lr");
  for (std::int64_t step = 0; step < kSteps; ++step) {
    const auto [loss, norm, lr] = learner.step(std::array{reference_inputs()});
    EXPECT_TRUE(close(at::tensor({loss, norm, lr}), expected[step], 0, 2e-5)) << step;
  }
  for (const auto& [name, value] : policy->parameters().values()) {
    // A bias on the keys shifts all scores alike, so its gradient is rounding alone, which Adam
    // then magnifies.
    if (name.ends_with("k_proj.bias")) continue;
    const bool is_trained = reference_results().entries().contains("trained/" + name);
    // A step moves a weight by about 1e-3.
    EXPECT_TRUE(close(value,
                      is_trained ? reference_results().read("trained/" + name) : before.at(name),
                      is_trained ? 5e-6 : 0))
        << name;
  }
}

INSTANTIATE_TEST_SUITE_P(Catalogue, LearnerParity, ::testing::Bool());

TEST(Learner, AccumulatedBatchesEqualOneBatch) {
  const CapturedLog log;
  Batch all = reference_inputs();
  all.tensors.erase("noise");
  all.tensors.erase("time");
  const auto second_step = [](const std::vector<Batch>& batches) {
    const auto policy = TinyCheckpoint().load(PolicyUse::kTraining);
    Learner learner(*policy, Recipe::from_preset(policy->training_preset()), kSteps, 7);
    learner.step(batches);
    return learner.step(batches);
  };
  const StepFigures whole = second_step({all});
  const StepFigures parts = second_step({all.slice(0, 1), all.slice(1, 3)});
  EXPECT_NEAR(parts.loss, whole.loss, 1e-5 * whole.loss);
  EXPECT_NEAR(parts.grad_norm, whole.grad_norm, 1e-4 * whole.grad_norm);
}

TEST(Learner, ANonFiniteLossStopsBeforeTheUpdate) {
  const CapturedLog log;
  const auto policy = TinyCheckpoint().load(PolicyUse::kTraining);
  const at::Tensor weight = policy->parameters().values().at("model.action_in_proj.weight");
  const at::Tensor before = weight.clone();
  Learner learner(*policy, {}, kSteps, 0);
  const Batch batch = reference_inputs();
  batch.at(kAction).fill_(1e30);
  EXPECT_TRUE(
      fails_with([&] { learner.step(std::array{batch}); }, {"NaN", "step 1", "optimizer_lr"}));
  EXPECT_TRUE(weight.equal(before));
}

TEST(Optimizer, MuonFollowsPyTorchs) {
  for (const std::string name : {"muon/wide/", "muon/tall/"}) {
    const at::Tensor expected = reference_results().read(name + "result");
    const at::Tensor gradients = reference_results().read(name + "gradients");
    ParameterSet parameters;
    Parameter& matrix = parameters.declare("matrix", expected.sizes().vec(), constant(0));
    matrix.hidden = true;
    parameters.initialize(0, WeightUse::kTraining);
    Optimizer optimizer(parameters, {.type = "muon", .weight_decay = 0.5, .grad_clip_norm = 0});
    for (const at::Tensor& gradient : gradients.unbind()) {
      matrix.value.mutable_grad() = gradient;
      optimizer.update(0.1, optimizer.gradient_norm());
    }
    // PyTorch orthogonalises in bfloat16.
    EXPECT_LT((matrix.value - expected).norm().item<double>(),
              0.02 * expected.norm().item<double>());
  }
}

TEST(Optimizer, AdamsDecayGoesThroughTheMoments) {
  for (const bool is_fast : {false, true}) {
    const ScopedSpeedups speedups({.all = is_fast});
    ParameterSet parameters;
    const Parameter& weight = parameters.declare("weight", {3}, constant(2));
    parameters.initialize(0, WeightUse::kTraining);
    Optimizer optimizer(parameters, {.type = "adam", .weight_decay = 0.5});
    weight.value.mutable_grad() = at::tensor({0.F, -0.5F, -2.F});
    optimizer.update(0.1, optimizer.gradient_norm());
    // The first step has the size of the rate, against the sign of gradient + decay * weight.
    EXPECT_TRUE(close(weight.value, at::tensor({1.9F, 1.9F, 2.1F}), 1e-6));
  }
}

TEST(Optimizer, FollowsGroupsAndSkipsBuffersAndFrozenParameters) {
  ParameterSet parameters;
  Parameter& slow = parameters.declare("slow", {1}, constant(1));
  slow.group = 1;
  slow.lr_scale = 0.1;
  Scope(parameters).declare_buffer("buffer", {2}, constant(1));
  const Parameter& fast = parameters.declare("fast", {3}, constant(1));
  const Parameter& frozen = parameters.declare("frozen", {4}, constant(1));
  parameters.freeze("frozen");
  parameters.initialize(0, WeightUse::kTraining);
  Optimizer optimizer(parameters, {.weight_decay = 1});
  (slow.value.sum() + fast.value.sum()).backward();
  optimizer.update(0.1, optimizer.gradient_norm());
  EXPECT_NEAR(slow.value.item<double>(), 0.98, 1e-6);
  EXPECT_NEAR(fast.value[0].item<double>(), 0.8, 1e-6);
  EXPECT_TRUE(frozen.value.equal(at::ones(4)));

  const TemporaryFolder folder;
  optimizer.save(folder / "state");
  const SafetensorsFile state(folder / "state");
  EXPECT_EQ(state.read("state/0/exp_avg").numel(), 3);
  EXPECT_FALSE(state.entries().contains("state/1/step"));
  EXPECT_EQ(state.read("state/2/exp_avg").numel(), 1);
}

TEST(PrepareOutput, ADiskWithoutRoomIsRefusedAtTheStart) {
  const TemporaryFolder folder;
  EXPECT_TRUE(fails_with([&] { prepare_output(folder / "run", std::int64_t{1} << 60); },
                         {"too full", "--output_dir"}));
  prepare_output(folder / "run", 1);
  EXPECT_TRUE(fs::is_empty(folder / "run"));
}

TEST(Schedule, FollowsLeRobotsShapes) {
  const Schedule cosine{
      .num_warmup_steps = 1000, .num_decay_steps = 30000, .peak_lr = 10, .decay_lr = 1};
  EXPECT_DOUBLE_EQ(cosine.factor(0, 100000), 1.0 / 1001);
  EXPECT_DOUBLE_EQ(cosine.factor(15000, 100000), 0.55);
  EXPECT_DOUBLE_EQ(cosine.factor(90000, 100000), 0.1);
  EXPECT_DOUBLE_EQ(cosine.factor(98, 3000), 99.0 / 101);
  EXPECT_DOUBLE_EQ(cosine.factor(0, 1), 1);
  const Schedule constant{.type = "constant_with_warmup", .num_warmup_steps = 4};
  EXPECT_DOUBLE_EQ(constant.factor(1, 10), 0.25);
  EXPECT_DOUBLE_EQ(constant.factor(9, 10), 1);
  const Schedule annealing{.type = "cosine_annealing_with_warmup", .num_warmup_steps = 4};
  EXPECT_DOUBLE_EQ(annealing.factor(7, 10), 0.5);
  EXPECT_DOUBLE_EQ(Schedule{.type = "none"}.factor(0, 10), 1);
}

TEST(Schedule, DropsOnceAsMultiStepLrDoes) {
  const Schedule drop{
      .type = "step_decay", .num_warmup_steps = 0, .num_decay_steps = 3, .decay_lr = 0.1};
  for (const auto& [step, factor] : {std::pair{0, 1.0}, {2, 1.0}, {3, 0.1}, {9, 0.1}}) {
    EXPECT_DOUBLE_EQ(drop.factor(step, 10), factor);
  }
  EXPECT_EQ(drop.to_lerobot_json()["num_decay_steps"], 3);
}

TEST(Schedule, FollowsTheShapesOfDiffusers) {
  const auto rate = [](const std::string& name, std::int64_t step) {
    return Schedule{.type = "diffuser", .num_warmup_steps = 4, .name = name}.rate(1e-6, step, 10);
  };
  EXPECT_DOUBLE_EQ(rate("cosine", 0), 0);
  EXPECT_DOUBLE_EQ(rate("cosine", 6), 0.75e-6);
  EXPECT_DOUBLE_EQ(rate("linear", 7), 0.5e-6);
  EXPECT_DOUBLE_EQ(rate("polynomial", 7), 0.55e-6);
  EXPECT_DOUBLE_EQ(rate("constant", 0), 1e-6);
  EXPECT_DOUBLE_EQ(rate("constant_with_warmup", 1), 0.25e-6);
}

}  // namespace
}  // namespace sinew::test
