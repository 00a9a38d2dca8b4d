#include "train/loop.h"

#include "base/interrupt.h"
#include "base/progress.h"

namespace sinew {

bool run_training(Learner& learner, const std::function<Batch()>& next_batch,
                  std::int64_t batches_per_step, std::span<const std::unique_ptr<Hook>> hooks) {
  const InterruptGuard interrupts;
  const RunPosition& position = learner.position();
  for (const auto& hook : hooks) hook->on_start(position.step);
  Progress progress("training", learner.total_steps(), "steps", position.step);
  while (position.step < learner.total_steps()) {
    const Stopwatch clock;
    std::vector<Batch> batches(batches_per_step);
    for (Batch& batch : batches) batch = next_batch();
    const double data_s = clock.seconds();

    const std::int64_t samples_before = position.samples;
    const StepFigures figures = learner.step(batches);
    StepReport report{.step = position.step,
                      .is_last = position.step == learner.total_steps(),
                      .samples = position.samples - samples_before,
                      .total_samples = position.samples,
                      .lr = figures.lr,
                      .figures = {{"loss", figures.loss},
                                  {"grad_norm", figures.grad_norm},
                                  {"data_s", data_s},
                                  {"update_s", clock.seconds() - data_s}}};
    progress.set_note(fmt::format("loss {:.3f}", figures.loss));
    progress.advance();

    for (const auto& hook : hooks) hook->after_step(report);
    if (stop_requested() && !report.is_last) {
      for (const auto& hook : hooks) hook->on_interrupt(report);
      return false;
    }
  }
  return true;
}

}  // namespace sinew
