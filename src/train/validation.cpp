#include "train/validation.h"

#include <ATen/ATen.h>

#include <cmath>

#include "base/interrupt.h"
#include "base/log.h"
#include "parallel/sharding.h"
#include "parallel/world.h"
#include "policies/inputs.h"

namespace sinew {

Validation::Validation(Policy& policy, const Dataset& dataset,
                       std::span<const std::int64_t> episodes, const Settings& settings)
    : policy_(&policy),
      dataset_(&dataset),
      episodes_(episodes.begin(), episodes.end()),
      loader_(settings.loader),
      period_(settings.period) {
  const std::int64_t frames = std::ssize(frames_of(dataset.info(), episodes));
  loader_.shuffle = settings.max_samples > 0 && settings.max_samples < frames;
  loader_.start = 0;
  loader_.dropped_last_frames = 0;
  loader_.end = loader_.shuffle ? settings.max_samples : frames;
  loader_.image_transforms.enable = false;
  // Ranks take whole batches in turn, so their number does not change the figure.
  loader_.stride = loader_.batch_size * world().size();
  loader_.parts = {{.offset = loader_.batch_size * world().rank(), .size = loader_.batch_size}};
}

void Validation::on_start(std::int64_t steps_done) {
  if (steps_done > 0) return;
  if (const auto loss = measure()) log::info("step:0 eval_loss:{:.4g}", *loss);
}

void Validation::after_step(StepReport& report) {
  if (!report.is_due(period_)) return;
  if (const auto loss = measure()) report.measurements["eval_loss"] = *loss;
}

std::optional<double> Validation::measure() const {
  const at::NoGradGuard no_gradients;
  Loader loader(*dataset_, episodes_, loader_);
  const at::Tensor total = at::zeros({1}, at::kDouble);
  bool is_cut_short = false;
  Sharding::of(policy_->parameters()).run_apart([&] {
    std::int64_t first = loader_.parts.front().offset;
    for (Batch batch = loader.next(); batch.size() > 0; batch = loader.next()) {
      is_cut_short = stop_requested();
      if (is_cut_short) return;
      std::vector<Random> streams = sample_streams(loader_.seed, "validation", first, batch.size());
      total.add_(policy_->loss(batch, streams).item<double>() * static_cast<double>(batch.size()));
      first += loader_.stride;
    }
  });
  if (world().any(is_cut_short)) return std::nullopt;
  world().all_reduce(total).wait();
  const auto sum = total.item<double>();
  if (!std::isfinite(sum)) {
    fail(
        "The held-out loss is NaN or infinite: the weights have diverged, and were not saved. "
        "Lower --policy.optimizer_lr.");
  }
  return sum / static_cast<double>(*loader_.end);
}

}  // namespace sinew
