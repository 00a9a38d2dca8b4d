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

  void tell(std::span<const std::unique_ptr<Hook>> hooks, Progress& progress) {
    progress.set_note(fmt::format("loss {:.3f}", report.figures["loss"]));
    progress.advance();
    for (const auto& hook : hooks) hook->after_step(report);
  }
};

/// A signal reaches ranks at different times, and they must stop after the same step.
bool all_agree_to_stop() {
  if (!world().any(stop_requested())) return false;
  world().spread_stop();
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
      waiting->tell(hooks, progress);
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

    step.tell(hooks, progress);
    if (!step.report.is_last && all_agree_to_stop()) {
      for (const auto& hook : hooks) hook->on_interrupt(step.report);
      return false;
    }
  }
  return true;
}

}  // namespace sinew
