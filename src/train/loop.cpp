#include "train/loop.h"

#include <algorithm>
#include <cmath>
#include <optional>
#include <utility>

#include "base/interrupt.h"
#include "base/progress.h"
#include "device/ranges.h"
#include "parallel/world.h"

namespace sinew {
namespace {

/// A step of which the hooks have not heard yet.
struct UnreportedStep {
  QueuedStep queued;
  StepReport report;

  /// Waits for the step, and adds its figures to the report.
  void complete() {
    const StepFigures figures = queued.figures();
    report.lr = figures.lr;
    report.figures.merge(queued.policy_figures());
    report.figures["loss"] = figures.loss;
    if (std::isfinite(figures.grad_norm)) report.figures["grad_norm"] = figures.grad_norm;
    if (const auto scale = queued.loss_scale()) report.figures["loss_scale"] = *scale;
  }
};

void tell(StepReport& report, std::span<const std::unique_ptr<Hook>> hooks, Progress& progress) {
  if (!report.figures.contains("step_reward")) {
    progress.set_note(fmt::format("loss {:.3f}", report.figures["loss"]));
  } else if (report.figures.contains("episode_reward")) {
    progress.set_note(fmt::format("reward {:.3f}", report.figures["episode_reward"]));
  }
  progress.advance();
  for (const auto& hook : hooks) hook->after_step(report);
}

/// A signal reaches ranks at different times, and they must stop after the same step.
bool all_agree_to_stop() {
  if (!world().any(stop_requested())) return false;
  world().spread_stop();
  return true;
}

bool stops_after(const StepReport& report, std::span<const std::unique_ptr<Hook>> hooks) {
  if (report.is_last || !all_agree_to_stop()) return false;
  for (const auto& hook : hooks) hook->on_interrupt(report);
  return true;
}

}  // namespace

// On a card the host stays one step ahead: it reads a step's figures once it has queued the next,
// so the card always has work. It catches up when a hook is about to read the weights.
bool run_training(Learner& learner, const std::function<Batch()>& next_batch,
                  std::int64_t batches_per_step, std::span<const std::unique_ptr<Hook>> hooks) {
  const InterruptGuard interrupts;
  const RunPosition& position = learner.position();
  for (const auto& hook : hooks) hook->on_start(position.step);
  Progress progress("training", learner.total_steps(), "steps", position.step);
  std::optional<UnreportedStep> earlier;
  while (position.step < learner.total_steps()) {
    const Stopwatch clock;
    std::vector<Batch> batches(batches_per_step);
    {
      const ProfileRange range(phase::kData);
      for (Batch& batch : batches) batch = next_batch();
    }
    const double data_s = clock.seconds();

    const std::int64_t samples_before = position.samples;
    UnreportedStep step{.queued = learner.queue_step(batches),
                        .report = {.step = position.step,
                                   .is_last = position.step == learner.total_steps(),
                                   .samples = position.samples - samples_before,
                                   .total_samples = position.samples}};
    if (auto waiting = std::exchange(earlier, std::nullopt)) {
      waiting->complete();
      tell(waiting->report, hooks, progress);
    }
    const bool can_wait =
        !learner.device().is_cpu() && !step.report.is_last &&
        std::ranges::none_of(hooks,
                             [&](const auto& hook) { return hook->reads_weights(step.report); }) &&
        !all_agree_to_stop();
    if (!can_wait) step.complete();
    step.report.figures["data_s"] = data_s;
    step.report.figures["update_s"] = clock.seconds() - data_s;
    if (can_wait) {
      earlier = std::move(step);
      continue;
    }

    tell(step.report, hooks, progress);
    if (stops_after(step.report, hooks)) return false;
  }
  return true;
}

bool run_training(const Trainee& trainee, const std::function<void(StepReport&)>& step,
                  std::span<const std::unique_ptr<Hook>> hooks) {
  const InterruptGuard interrupts;
  const RunPosition& position = trainee.position();
  for (const auto& hook : hooks) hook->on_start(position.step);
  Progress progress("training", trainee.total_steps(), "steps", position.step);
  while (position.step < trainee.total_steps()) {
    const std::int64_t samples_before = position.samples;
    StepReport report;
    step(report);
    report.step = position.step;
    report.is_last = position.step == trainee.total_steps();
    report.samples = position.samples - samples_before;
    report.total_samples = position.samples;
    tell(report, hooks, progress);
    if (stops_after(report, hooks)) return false;
  }
  return true;
}

}  // namespace sinew
