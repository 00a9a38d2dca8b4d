// The training step where the host does not look: skipped updates, the loss scale and late reports.

#include <ATen/ATen.h>

#include <cmath>

#include "base/json.h"
#include "device/cards.h"
#include "device/like_ascend.h"
#include "train/loop.h"
#include "train/metrics_log.h"
#include "train/profile/profiler.h"

namespace sinew::test {
namespace {

/// Its loss is `gain` times a float16 product, so its gradients overflow or vanish at will.
class NarrowPolicy final : public Policy {
 public:
  explicit NarrowPolicy(const Placement& placement)
      : matrix_(&parameters_.declare("matrix", {4, 3}, spread(0.5))),
        vector_(&parameters_.declare("vector", {3}, constant(0.25))) {
    matrix_->hidden = true;
    vector_->lr_scale = 0.5;
    parameters_.place(placement);
    parameters_.initialize(0, WeightUse::kTraining);
  }

  at::Tensor loss(const Batch& batch, std::span<Random> /*streams*/) override {
    const at::ScalarType type = operand_type(parameters_.placement().precision);
    const at::Tensor product = (matrix_->value.to(type) * vector_->value.to(type)).to(at::kFloat);
    return (product - 1).square().mean() * batch.at("gain").item<double>();
  }

  [[nodiscard]] at::Tensor weights() const {
    return at::cat({matrix_->value.flatten(), vector_->value}).detach().cpu();
  }

  [[nodiscard]] const PolicySpec& spec() const override { return spec_; }
  at::Tensor predict(const Batch& /*batch*/, std::span<Random> /*streams*/) override { return {}; }
  ParameterSet& parameters() override { return parameters_; }
  [[nodiscard]] TrainingPreset training_preset() const override { return {}; }
  void save(const fs::path& /*folder*/, const fs::path& /*final_folder*/) const override {}

 private:
  PolicySpec spec_;
  ParameterSet parameters_;
  Parameter* matrix_;
  Parameter* vector_;
};

Batch with_gain(double gain) { return {{{"gain", at::full(1, gain, at::kDouble)}}, {""}}; }

struct NarrowRun {
  NarrowRun(c10::Device device, Precision precision, const std::string& optimizer = "adamw")
      : policy({device, precision}),
        learner(
            policy,
            {.optimizer = {.type = optimizer, .lr = 0.01, .weight_decay = 0.3, .grad_clip_norm = 1},
             .schedule = {.type = "none"}},
            6, 0) {}

  QueuedStep step(double gain) { return learner.queue_step(std::array{with_gain(gain)}); }

  NarrowPolicy policy;
  Learner learner;
};

void expect_overflows_to_be_left_out(c10::Device device) {
  for (const char* optimizer : {"adamw", "adam", "muon"}) {
    SCOPED_TRACE(optimizer);
    NarrowRun exact(c10::kCPU, Precision::kFp32, optimizer);
    NarrowRun narrow(device, Precision::kFp16, optimizer);
    double scale = 65536;
    // Of the gradients that fit, some are clipped and some are not.
    for (const double gain : {1e4, 0.2, 1e4, 3.0, 0.5}) {
      const QueuedStep step = narrow.step(gain);
      EXPECT_EQ(step.loss_scale(), scale);
      if (gain > 100) {
        EXPECT_FALSE(std::isfinite(step.figures().grad_norm));
        scale /= 2;
      } else {
        const double norm = exact.step(gain).figures().grad_norm;
        EXPECT_NEAR(step.figures().grad_norm, norm, 3e-3 * norm);
      }
      // A step moves a weight by about 1e-2.
      EXPECT_TRUE(close(narrow.policy.weights(), exact.policy.weights(), 1e-4)) << gain;
    }
  }
}

void expect_the_scale_to_resume_and_grow(c10::Device device) {
  const TemporaryFolder folder;
  NarrowRun first(device, Precision::kFp16);
  for (const double gain : {1e4, 0.2, 0.2}) first.step(gain);
  first.learner.save_state(folder.path());
  Json state = read_json(folder / "loss_scale.json");
  EXPECT_EQ(state, Json({{"version", 1}, {"scale", 32768.0}, {"good_steps", 2}}));

  state["good_steps"] = 1999;
  write_json(folder / "loss_scale.json", state);
  NarrowRun second(device, Precision::kFp16);
  for (std::size_t i = 0; i < 2; ++i) {
    second.policy.parameters().all()[i].value.detach().copy_(
        first.policy.parameters().all()[i].value.detach());
  }
  second.learner.load_state(folder.path());
  EXPECT_EQ(second.step(0.2).loss_scale(), 32768);
  first.step(0.2);
  EXPECT_TRUE(second.policy.weights().equal(first.policy.weights()));
  EXPECT_EQ(second.step(0.2).loss_scale(), 65536);

  state["scale"] = -1;
  write_json(folder / "loss_scale.json", state);
  EXPECT_TRUE(fails_with([&] { second.learner.load_state(folder.path()); }, {"loss_scale.json"}));
}

TEST(LossScaling, LeavesOutStepsThatOverflow) { expect_overflows_to_be_left_out(c10::kCPU); }
TEST(LossScaling, ResumesAndGrows) { expect_the_scale_to_resume_and_grow(c10::kCPU); }

TEST(LossScaling, KeepsGradientsThatWouldVanish) {
  constexpr double kTiny = 1e-8;
  const double norm = NarrowRun(c10::kCPU, Precision::kFp32).step(kTiny).figures().grad_norm;
  NarrowRun narrow(c10::kCPU, Precision::kFp16);
  EXPECT_NEAR(narrow.step(kTiny).figures().grad_norm, norm, 1e-2 * norm);
  narrow.policy.loss(with_gain(kTiny), {}).backward();
  EXPECT_EQ(narrow.policy.parameters().all()[0].value.grad().abs().sum().item<double>(), 0);
}

TEST(LossScaling, GivesUpWhenNoScaleFits) {
  NarrowRun run(c10::kCPU, Precision::kFp16);
  EXPECT_TRUE(fails_with(
      [&] {
        for (int i = 0; i < 30; ++i) run.step(1e20);
      },
      {"step 25", "--precision=bf16"}));
}

/// Notes how far the learner had come when each step was reported.
struct Witness final : Hook {
  explicit Witness(const Learner& watched) : learner(&watched) {}
  void after_step(StepReport& report) override {
    EXPECT_GT(report.figures.at("loss"), 0);
    seen.emplace_back(report.step, learner->position().step);
  }
  [[nodiscard]] bool reads_weights(const StepReport& report) const override {
    return report.is_due(4);
  }

  const Learner* learner;
  std::vector<std::pair<std::int64_t, std::int64_t>> seen;
};

class CardTraining : public CardTest {};

TEST_P(CardTraining, LeavesOutStepsThatOverflow) { expect_overflows_to_be_left_out(device()); }
TEST_P(CardTraining, TheScaleResumesAndGrows) { expect_the_scale_to_resume_and_grow(device()); }

TEST_P(CardTraining, ThePlainOptimizerAgrees) {
  const ScopedSpeedups plain({.all = false});
  expect_overflows_to_be_left_out(device());
}

TEST_P(CardTraining, AFusedOptimizerThatNeitherUnscalesNorSkipsIsPassedOver) {
  if (!is_simulated()) GTEST_SKIP() << "only the simulated card can be like Ascend's";
  const LikeAscend ascend;
  expect_overflows_to_be_left_out(device());
  // Muon's products, beyond their probe.
  EXPECT_GT(LikeAscend::calls(), 15);
}

TEST_P(CardTraining, NothingChangesAfterAFailureThatTheHostHasNotSeenYet) {
  NarrowRun run(device(), Precision::kFp32);
  const QueuedStep good = run.step(1);
  const at::Tensor before = run.policy.weights();
  const QueuedStep bad = run.step(INFINITY);
  run.step(1);
  EXPECT_TRUE(run.policy.weights().equal(before));
  EXPECT_GT(good.figures().loss, 0);
  EXPECT_TRUE(fails_with([&] { static_cast<void>(bad.figures()); }, {"NaN", "step 2"}));
}

TEST_P(CardTraining, ReportsComeOneStepLateUnlessAHookReadsTheWeights) {
  const TemporaryFolder folder;
  NarrowRun run(device(), Precision::kFp16);
  std::vector<std::unique_ptr<Hook>> hooks;
  hooks.push_back(std::make_unique<Witness>(run.learner));
  hooks.push_back(std::make_unique<MetricsLog>(MetricsLog::Settings{.path = folder / "log"}));
  int step = 0;
  EXPECT_TRUE(
      run_training(run.learner, [&] { return with_gain(++step == 2 ? 1e4 : 0.2); }, 1, hooks));
  const decltype(Witness::seen) expected{{1, 2}, {2, 3}, {3, 4}, {4, 4}, {5, 6}, {6, 6}};
  EXPECT_EQ(dynamic_cast<Witness&>(*hooks[0]).seen, expected);

  // The step that overflowed is not part of the mean norm.
  const Json line = read_json(folder / "log");
  const double norm = NarrowRun(c10::kCPU, Precision::kFp32).step(0.2).figures().grad_norm;
  EXPECT_NEAR(line["grad_norm"].get<double>(), norm, 0.1 * norm);
  EXPECT_NEAR(line["loss_scale"].get<double>(), 65536 * 4 / 6.0, 1);
}

TEST_P(CardTraining, AProfileHoldsWholeStepsAndSaysWhoseTimesTheyAre) {
  const TemporaryFolder folder;
  NarrowRun run(device(), Precision::kFp32);
  std::vector<std::unique_ptr<Hook>> hooks;
  add_profiler(hooks, {.options = {.is_on = true, .active = 2},
                       .output_dir = folder.path(),
                       .total_steps = 6,
                       .placement = {device()},
                       .matrix_rate = [] { return 1.0; }});
  EXPECT_TRUE(run_training(run.learner, [] { return with_gain(0.2); }, 1, hooks));
  const Json summary = read_json(folder / kProfileSummaryFile);
  EXPECT_EQ(summary["times_of"], is_simulated() ? "host" : "card");
  EXPECT_EQ(dump_json(summary["findings"]).find("no_card_activity") != std::string::npos,
            is_simulated());
  // The host would have been a step ahead.
  const Json trace = read_json(folder / "profile/rank0.000004.pt.trace.json");
  int passes = 0;
  for (const Json& event : trace["traceEvents"]) {
    if (event.value("name", "") == "backward" && event["cat"] == "user_annotation") ++passes;
  }
  EXPECT_EQ(passes, 2);
}

ON_BOTH_CARDS(CardTraining);

}  // namespace
}  // namespace sinew::test
