#include "train/learner.h"

#include <ATen/ATen.h>

#include "device/ranges.h"
#include "device/wide.h"
#include "parallel/world.h"
#include "policies/inputs.h"

namespace sinew {

Recipe Recipe::from_preset(const TrainingPreset& preset) {
  return {.optimizer = {.type = preset.optimizer,
                        .lr = preset.lr,
                        .weight_decay = preset.weight_decay,
                        .grad_clip_norm = preset.grad_clip_norm,
                        .betas = preset.betas,
                        .eps = preset.eps},
          .schedule = {.type = preset.scheduler,
                       .num_warmup_steps = preset.warmup_steps,
                       .num_decay_steps = preset.decay_steps,
                       .peak_lr = preset.lr,
                       .decay_lr = preset.decay_lr,
                       .name = preset.scheduler_name}};
}

StepFigures QueuedStep::figures() const {
  const at::Tensor wide = values_.values().to(at::kDouble);
  const auto values = wide.accessor<double, 1>();
  const StepFigures figures{.loss = values[0], .grad_norm = values[1], .lr = lr_};
  if (values[3] != 0) {
    fail(
        "Training met NaN or infinity at step {} (loss {}, gradient norm {}) and stopped before "
        "updating; saved checkpoints are untouched. {}Lower --policy.optimizer_lr, or look for "
        "outliers and constant dimensions with `sinew dataset check`.",
        number_, figures.loss, figures.grad_norm,
        is_scaled_ ? "The range of fp16 may be too narrow: try --precision=bf16 or fp32. " : "");
  }
  return figures;
}

std::map<std::string, double> QueuedStep::policy_figures() const {
  const at::Tensor wide = values_.values().to(at::kDouble);
  const auto values = wide.accessor<double, 1>();
  std::map<std::string, double> figures;
  std::int64_t next = values.size(0) - std::ssize(figure_names_);
  for (const std::string& name : figure_names_) figures[name] = values[next++];
  return figures;
}

std::optional<double> QueuedStep::loss_scale() const {
  if (!is_scaled_) return std::nullopt;
  return values_.values()[2].item<double>();
}

Learner::Learner(Policy& policy, const Recipe& recipe, std::int64_t total_steps, std::uint64_t seed)
    : Trainee(policy, recipe.optimizer, total_steps, GradientSums::kBySharding),
      policy_(&policy),
      recipe_(recipe),
      seed_(seed) {
  const Placement& placement = policy.parameters().placement();
  has_halted_ = at::zeros({}, at::TensorOptions(placement.device).dtype(at::kBool));
  if (placement.precision == Precision::kFp16) loss_scale_.emplace(placement.device);
}

at::Tensor Learner::accumulate(std::span<const Batch> batches, const StepSamples& samples) {
  at::Tensor sums = at::zeros({1 + std::ssize(policy_->spec().figures)},
                              at::TensorOptions(device()).dtype(wide_type(device())));
  const std::size_t passes = samples.offsets.size();
  for (std::size_t pass = 0; pass < passes; ++pass) {
    // A block that is recomputed in the backward pass may still refer to them.
    std::vector<Random> streams;
    const auto forward = [&] {
      if (pass >= batches.size() || batches[pass].size() == 0) return at::Tensor();
      const Batch& batch = batches[pass];
      const std::int64_t first = position().samples + samples.offsets[pass];
      streams = sample_streams(seed_, "training", first, batch.size());
      const double share = static_cast<double>(batch.size()) / static_cast<double>(samples.count);
      const auto [mean, figures] = policy_->measured_loss(samples.as_part(batch), streams);
      const at::Tensor loss = mean * share;
      sums[0].add_(loss.detach());
      if (figures.defined()) sums.slice(0, 1).add_(figures, share);
      return loss_scale_ ? loss * loss_scale_->value() : loss;
    };
    sharding().run_pass(forward, /*is_last=*/pass + 1 == passes);
  }
  world().all_reduce(sums).wait();
  return sums;
}

// The loss and the norm are sums over all ranks, so all come to the same verdict.
QueuedStep Learner::queue_step(std::span<const Batch> batches) {
  const StepSamples samples = StepSamples::count_with_peers(batches);
  const at::Tensor means = accumulate(batches, samples);
  const at::Tensor loss = means[0];
  announce_update();
  const ProfileRange range(phase::kOptimizer);
  const at::Tensor scale = loss_scale_ ? loss_scale_->value().type_as(loss) : at::ones_like(loss);
  const at::Tensor norm = optimizer().queue_gradient_norm() / scale;
  const at::Tensor overflowed = ~norm.isfinite();
  const at::Tensor halts = has_halted_ | ~loss.isfinite() |
                           (loss_scale_ ? overflowed & loss_scale_->is_exhausted() : overflowed);
  const double lr = recipe_.schedule.rate(recipe_.optimizer.lr, position().step, total_steps());
  QueuedStep queued(
      position().step + 1, lr, loss_scale_.has_value(),
      at::cat({at::stack({loss, norm, scale, halts.type_as(loss)}), means.slice(0, 1)}),
      policy_->spec().figures);
  const at::Tensor skip = halts | overflowed;
  optimizer().queue_update(lr, {.scale = scale, .norm = norm, .skip = skip});
  sharding().end_step();
  confirm_update(skip);
  // Where looking costs nothing, a failure leaves the learner as it was.
  if (device().is_cpu()) static_cast<void>(queued.figures());
  has_halted_ = halts;
  if (loss_scale_) loss_scale_->update(overflowed);
  count_step(samples.count);
  return queued;
}

StepFigures Learner::step(std::span<const Batch> batches) { return queue_step(batches).figures(); }

void Learner::save_progress(const fs::path& folder) const {
  if (loss_scale_) loss_scale_->save(folder / kLossScaleFile);
  Trainee::save_progress(folder);
}

void Learner::load_state(const fs::path& folder) {
  Trainee::load_state(folder);
  // A run that began at another precision has none.
  if (loss_scale_ && fs::exists(folder / kLossScaleFile))
    loss_scale_->load(folder / kLossScaleFile);
}

}  // namespace sinew
