// Whole policies on a card against the same ones on the CPU, which other tests hold to LeRobot.

#include <ATen/ATen.h>

#include "bench/workload.h"
#include "device/cards.h"
#include "device/like_ascend.h"
#include "device/runtime.h"
#include "policies/feature_cache.h"
#include "policies/real_time.h"
#include "support/tiny_pi05.h"
#include "train/learner.h"

namespace sinew::test {
namespace {

constexpr std::array kPolicyNames{"pi05", "smolvla", "act", "diffusion"};

/// A tiny policy with random weights, and a batch for it.
struct Subject {
  Subject(const std::string& type, PolicyUse use, c10::Device device, const std::string& precision,
          const SpeedupOptions& speedups = {}, const Json& settings = Json::object()) {
    start_runtime({.threads = 1, .precision = precision, .opt = speedups});
    Workload workload = make_workload(
        {.policy = {.type = type, .size = "tiny", .device = device.str(), .settings = settings},
         .batch_size = 2},
        use);
    policy = workload.plan->build(use, 0);
    EXPECT_EQ(policy->parameters().placement().device, device);
    EXPECT_EQ(name_of(policy->parameters().placement().precision), precision);
    batch = std::move(workload.batch);
    batch.task[1] = "the cube";
  }

  /// Other values and instructions, in the same shapes and bucket.
  [[nodiscard]] Batch other_batch() const {
    Batch other{.task = {"red", "pick up the cube"}};
    for (const auto& [name, tensor] : batch.tensors) other.tensors[name] = tensor.flip(-1);
    return other;
  }

  std::unique_ptr<Policy> policy;
  Batch batch;
};

double relative_error(const at::Tensor& actual, const at::Tensor& expected) {
  return ((actual - expected).norm() / expected.norm()).item<double>();
}

at::Tensor predict_with_seed(Policy& policy, const Batch& batch, std::uint64_t seed) {
  std::vector<Random> streams = sample_streams(seed, "test", 0, batch.size());
  return policy.predict(batch, streams);
}

class CardPolicies : public CardTest {
 protected:
  void TearDown() override { start_runtime({.threads = 1, .precision = "fp32"}); }

  /// With the error that each is allowed. Even a tiny policy's ResNet is slow to simulate.
  [[nodiscard]] std::vector<std::pair<std::string, double>> precisions(
      std::string_view type) const {
    std::vector<std::pair<std::string, double>> all{{"fp32", 2e-4}};
    if (!is_simulated() || type == "pi05" || type == "smolvla") all.emplace_back("fp16", 2e-2);
    if (has_bf16()) all.emplace_back("bf16", 8e-2);
    return all;
  }
};

TEST_P(CardPolicies, PredictIsOneGraphThatFollowsItsInputs) {
  for (const char* type : kPolicyNames) {
    const Subject cpu(type, PolicyUse::kInference, c10::kCPU, "fp32");
    const std::array expected{predict_with_seed(*cpu.policy, cpu.batch, 1),
                              predict_with_seed(*cpu.policy, cpu.other_batch(), 2)};
    for (const auto& [precision, tolerance] : precisions(type)) {
      SCOPED_TRACE(fmt::format("{} in {}", type, precision));
      const Subject card(type, PolicyUse::kInference, device(), precision);
      EXPECT_LT(relative_error(predict_with_seed(*card.policy, card.batch, 1), expected[0]),
                tolerance);
      at::Tensor second;
      const CardCounts counts =
          count([&] { second = predict_with_seed(*card.policy, card.other_batch(), 2); });
      EXPECT_LT(relative_error(second, expected[1]), tolerance);
      // Nothing is recorded or launched anew, and the only wait is for the actions.
      EXPECT_EQ(counts.recordings + counts.kernels, 0);
      EXPECT_EQ(counts.waits, is_simulated() ? 1 : 0);
    }
  }
}

TEST_P(CardPolicies, AGraphFollowsTheChunkThatItIsToContinue) {
  for (const char* type : {"pi05", "smolvla"}) {
    SCOPED_TRACE(type);
    const Subject cpu(type, PolicyUse::kInference, c10::kCPU, "fp32");
    const Subject card(type, PolicyUse::kInference, device(), "fp32");
    EXPECT_LT(relative_error(predict(*card.policy, cpu.batch), predict(*cpu.policy, cpu.batch)),
              2e-4);
    for (const std::int64_t rows : {3, 1}) {
      Batch batch = cpu.batch;
      batch.tensors[kLeftoverActions] = predict_with_seed(*cpu.policy, cpu.batch, rows);
      batch.tensors[kLeftoverRows] = at::tensor({rows, 4 - rows});
      batch.tensors[kInferenceDelay] = at::tensor({rows - 1, rows});
      at::Tensor actions;
      const CardCounts counts = count([&] { actions = predict(*card.policy, batch); });
      EXPECT_LT(relative_error(actions, predict(*cpu.policy, batch)), 2e-4);
      if (rows == 1) EXPECT_EQ(counts.recordings + counts.kernels, 0);
    }
  }
}

TEST_P(CardPolicies, PredictWorksWithTheTwinsInAndOutOfAGraph) {
  for (const char* type : kPolicyNames) {
    const Subject cpu(type, PolicyUse::kInference, c10::kCPU, "fp32");
    const at::Tensor expected = predict(*cpu.policy, cpu.batch);
    for (const bool has_graphs : {false, true}) {
      SCOPED_TRACE(fmt::format("{}, graphs: {}", type, has_graphs));
      SpeedupOptions speedups{.all = false};
      speedups[Speedup::kCudaGraphs] = has_graphs;
      const Subject card(type, PolicyUse::kInference, device(), has_graphs ? "fp16" : "fp32",
                         speedups);
      EXPECT_LT(relative_error(predict(*card.policy, card.batch), expected),
                has_graphs ? 2e-2 : 2e-4);
    }
  }
}

// Libraries choose their kernels by size, so a real card is tried at the sizes that users run.
TEST_P(CardPolicies, LargeModelsFollowTheirTwins) {
  constexpr std::int64_t kRoomForPi05 = 20'000'000'000;
  const auto actions = [&](const char* type, const char* precision, bool has_speedups) {
    start_runtime(
        {.threads = is_simulated() ? 1 : 0, .precision = precision, .opt = {.all = has_speedups}});
    const Workload workload = make_workload({.policy = {.type = type,
                                                        .size = is_simulated() ? "tiny" : "full",
                                                        .device = device().str()}},
                                            PolicyUse::kInference);
    return predict(*workload.plan->build(PolicyUse::kInference, 0), workload.batch);
  };
  if (!is_simulated() && (!has_bf16() || card_of(device())->free_bytes() < kRoomForPi05)) {
    GTEST_SKIP() << "it needs bf16 and 20 GB";
  }
  for (const char* type : {"pi05", "smolvla"}) {
    EXPECT_LT(relative_error(actions(type, "bf16", true), actions(type, "fp32", false)), 5e-2)
        << type;
  }
}

TEST_P(CardPolicies, TrainingFollowsTheCpuAndNeverWaits) {
  const auto train = [&](const Subject& subject) {
    Learner learner(*subject.policy, {.optimizer = {.lr = 1e-4}, .schedule = {.type = "none"}}, 9,
                    0);
    std::vector<QueuedStep> steps;
    const CardCounts counts = count([&] {
      for (int i = 0; i < 2; ++i) steps.push_back(learner.queue_step({&subject.batch, 1}));
    });
    EXPECT_EQ(counts.waits + counts.fence_waits, 0);
    return std::array{steps[0].figures(), steps[1].figures()};
  };
  for (const char* type : kPolicyNames) {
    const auto expected = train(Subject(type, PolicyUse::kTraining, c10::kCPU, "fp32"));
    for (const auto& [precision, tolerance] : precisions(type)) {
      SCOPED_TRACE(fmt::format("{} in {}", type, precision));
      const auto actual = train(Subject(type, PolicyUse::kTraining, device(), precision));
      EXPECT_NEAR(actual[0].loss, expected[0].loss, tolerance * expected[0].loss);
      // The loss scale starts too high on purpose.
      if (precision == "fp16" && !std::isfinite(actual[0].grad_norm)) continue;
      EXPECT_NEAR(actual[0].grad_norm, expected[0].grad_norm, tolerance * expected[0].grad_norm);
      EXPECT_NEAR(actual[1].loss, expected[1].loss, tolerance * expected[1].loss);
    }
  }
}

TEST_P(CardPolicies, PredictAndTrainAsOnAnAscendCard) {
  if (!is_simulated()) GTEST_SKIP() << "only the simulated card can be like Ascend's";
  const LikeAscend ascend;
  SpeedupOptions speedups;
  speedups[Speedup::kCudaGraphs] = false;
  for (const char* type : kPolicyNames) {
    SCOPED_TRACE(type);
    const auto outcome = [&](c10::Device where, const std::string& precision) {
      const Subject subject(type, PolicyUse::kTraining, where, precision, speedups);
      Learner learner(*subject.policy, {.optimizer = {.lr = 1e-4}, .schedule = {.type = "none"}}, 9,
                      0);
      const double norm = learner.step({&subject.batch, 1}).grad_norm;
      return std::pair(norm, predict_with_seed(*subject.policy, subject.batch, 0));
    };
    const auto [expected_norm, expected_actions] = outcome(c10::kCPU, "fp32");
    const auto [norm, actions] = outcome(device(), "bf16");
    EXPECT_NEAR(norm, expected_norm, 8e-2 * expected_norm);
    EXPECT_LT(relative_error(actions, expected_actions), 8e-2);
  }
  EXPECT_GT(LikeAscend::calls(), 20);
}

TEST_P(CardPolicies, AdaptersTrainAsOnTheCpuAndNeverWait) {
  const TinyCheckpoint base;
  base.edit_tensors("model.safetensors", [](NamedTensors& tensors) {
    for (auto& [name, tensor] : tensors) tensor = tensor.to(at::kBFloat16);
  });
  const Batch batch = reference_inputs();
  const auto train = [&](c10::Device place, const std::string& precision) {
    start_runtime({.threads = 1, .precision = precision});
    const PeftOptions peft{.target_modules = ModuleNames{.suffixes = {"q_proj", "v_proj", "fc2"}},
                           .init_type = "orthogonal",
                           .r = 4};
    const auto policy = plan_policy({.path = base.path(), .device = place.str(), .peft = peft}, {})
                            ->build(PolicyUse::kTraining, 0);
    Learner learner(*policy, {.optimizer = {.lr = 1e-3}, .schedule = {.type = "none"}}, 9, 0);
    std::vector<QueuedStep> steps;
    const CardCounts counts = count([&] {
      for (int i = 0; i < 2; ++i) steps.push_back(learner.queue_step({&batch, 1}));
    });
    EXPECT_EQ(counts.waits + counts.fence_waits, 0);
    return at::tensor({steps[0].figures().grad_norm, steps[1].figures().loss});
  };
  const at::Tensor expected = train(c10::kCPU, "fp32");
  EXPECT_TRUE(close(train(device(), "fp32"), expected, 0, 2e-4));
  if (has_bf16()) EXPECT_TRUE(close(train(device(), "bf16"), expected, 0, 8e-2));
}

// One rank, so every collective is a copy.
TEST_P(CardPolicies, ShardedTrainingFollowsPlainTrainingAndNeverWaits) {
  const auto train = [&](ParallelMode mode, const std::string& optimizer) {
    const Subject card("pi05", PolicyUse::kTraining, device(), has_bf16() ? "bf16" : "fp32", {},
                       {{"freeze_vision_encoder", true}});
    Sharding::spread(card.policy->parameters(), {.mode = mode});
    Learner learner(*card.policy, {.optimizer = {.type = optimizer}, .schedule = {.type = "none"}},
                    9, 0);
    std::vector<QueuedStep> steps;
    const CardCounts counts = count([&] {
      for (int i = 0; i < 2; ++i) steps.push_back(learner.queue_step({&card.batch, 1}));
    });
    EXPECT_EQ(counts.waits + counts.fence_waits, 0);
    return at::tensor({steps[1].figures().loss, steps[1].figures().grad_norm});
  };
  const at::Tensor expected = train(ParallelMode::kDdp, "muon");
  for (const ParallelMode mode : {ParallelMode::kZero2, ParallelMode::kFsdp}) {
    EXPECT_TRUE(close(train(mode, "muon"), expected, 0, 2e-3)) << name_of(mode);
  }
}

TEST_P(CardPolicies, FrozenFeaturesAreCachedWithoutWaiting) {
  for (const char* type : {"pi05", "smolvla"}) {
    SCOPED_TRACE(type);
    const Subject card(type, PolicyUse::kTraining, device(), "fp32", {},
                       {{"freeze_vision_encoder", true}});
    card.policy->cache_features({.disk_mb = 0}, card.batch.size());
    std::array<at::Tensor, 2> losses;
    const CardCounts filling = count([&] { losses[0] = loss(*card.policy, card.batch); });
    synchronize(device());
    const CardCounts reading = count([&] { losses[1] = loss(*card.policy, card.batch); });
    EXPECT_TRUE(close(losses[1].cpu(), losses[0].cpu(), 1e-6));
    EXPECT_EQ(filling.waits + filling.fence_waits + reading.waits + reading.fence_waits, 0);
    EXPECT_TRUE(!is_simulated() || reading.kernels < filling.kernels);
  }
}

TEST_P(CardPolicies, APolicyInTrainingPredictsAndSaves) {
  for (const char* type : kPolicyNames) {
    SCOPED_TRACE(type);
    const Subject card(type, PolicyUse::kTraining, device(), "fp32");
    const at::Tensor before = predict(*card.policy, card.batch);
    Learner learner(*card.policy, {.schedule = {.type = "none"}}, 9, 0);
    learner.step({&card.batch, 1});
    const at::Tensor after = predict(*card.policy, card.batch);
    EXPECT_GT(relative_error(after, before), 1e-3);

    const TemporaryFolder folder;
    card.policy->save(folder.path(), folder.path());
    const auto saved =
        plan_policy({.path = folder.path(), .device = "cpu"}, {})->build(PolicyUse::kInference, 0);
    EXPECT_LT(relative_error(predict(*saved, card.batch), after), 2e-4);
  }
}

TEST_P(CardPolicies, Pi05EqualsLeRobot) {
  start_runtime({.threads = 1, .precision = "fp32"});
  const TinyCheckpoint checkpoint;
  const auto load = [&](PolicyUse use) {
    return plan_policy({.path = checkpoint.path(), .device = device().str()}, {})->build(use, 0);
  };
  EXPECT_TRUE(close(predict(*load(PolicyUse::kInference), reference_inputs()),
                    reference_results().read("action"), 1e-4));

  const auto policy = load(PolicyUse::kTraining);
  ASSERT_EQ(policy->parameters().placement().device, device());
  const at::Tensor expected = reference_results().read("loss_norm_lr");
  Learner learner(*policy, Recipe::from_preset(policy->training_preset()), expected.size(0), 0);
  for (const at::Tensor& figures : expected.unbind()) {
    const auto [loss, norm, lr] = learner.step(std::array{reference_inputs()});
    EXPECT_TRUE(close(at::tensor({loss, norm, lr}), figures, 0, 1e-4));
  }
}

ON_BOTH_CARDS(CardPolicies);

}  // namespace
}  // namespace sinew::test
