#include "train/learner.h"

#include <ATen/ATen.h>

#include <cmath>

#include "base/versioned.h"
#include "policies/inputs.h"

namespace sinew {
namespace {

constexpr const char* kPositionFile = "training_step.json";
constexpr const char* kOptimizerFile = "optimizer_state.safetensors";
constexpr int kStateVersion = 1;

}  // namespace

Recipe Recipe::from_preset(const TrainingPreset& preset) {
  return {.optimizer = {.type = preset.optimizer,
                        .lr = preset.lr,
                        .weight_decay = preset.weight_decay,
                        .grad_clip_norm = preset.grad_clip_norm,
                        .betas = preset.betas,
                        .eps = preset.eps},
          .schedule = {.num_warmup_steps = preset.warmup_steps,
                       .num_decay_steps = preset.decay_steps,
                       .peak_lr = preset.lr,
                       .decay_lr = preset.decay_lr}};
}

Learner::Learner(Policy& policy, const Recipe& recipe, std::int64_t total_steps, std::uint64_t seed)
    : policy_(&policy),
      recipe_(recipe),
      optimizer_(policy.parameters(), recipe.optimizer),
      total_steps_(total_steps),
      seed_(seed) {}

StepFigures Learner::step(std::span<const Batch> batches) {
  std::int64_t total = 0;
  for (const Batch& batch : batches) total += batch.size();

  StepFigures figures;
  std::int64_t first = position_.samples;
  for (const Batch& batch : batches) {
    std::vector<Random> streams = sample_streams(seed_, "training", first, batch.size());
    const double share = static_cast<double>(batch.size()) / static_cast<double>(total);
    const at::Tensor loss = policy_->loss(batch, streams) * share;
    loss.backward();
    figures.loss += loss.item<double>();
    first += batch.size();
  }
  figures.grad_norm = optimizer_.gradient_norm();
  if (!std::isfinite(figures.loss) || !std::isfinite(figures.grad_norm)) {
    fail(
        "Training met NaN or infinity at step {} (loss {}, gradient norm {}) and stopped before "
        "updating; saved checkpoints are untouched. Lower --policy.optimizer_lr, or look for "
        "outliers and constant dimensions with `sinew dataset check`.",
        position_.step + 1, figures.loss, figures.grad_norm);
  }
  figures.lr = recipe_.optimizer.lr * recipe_.schedule.factor(position_.step, total_steps_);
  optimizer_.update(figures.lr, figures.grad_norm);
  position_ = {.step = position_.step + 1, .samples = first};
  return figures;
}

void Learner::save_state(const fs::path& folder) const {
  optimizer_.save(folder / kOptimizerFile);
  write_json(
      folder / kPositionFile,
      {{"version", kStateVersion}, {"step", position_.step}, {"samples", position_.samples}});
}

void Learner::load_state(const fs::path& folder) {
  position_ = read_position(folder);
  optimizer_.load(folder / kOptimizerFile);
}

RunPosition read_position(const fs::path& state_folder) {
  const fs::path path = state_folder / kPositionFile;
  const std::string source = path.string();
  const Json state = read_json(path);
  const std::int64_t step = json_get<std::uint32_t>(state, "step", source);
  if (!state.contains("version")) {
    const std::int64_t batch_size = json_get_or<std::uint16_t>(state, "batch_size", 1, source);
    return {.step = step, .samples = step * batch_size};
  }
  const auto samples =
      json_get<std::int64_t>(read_versioned_json(path, kStateVersion), "samples", source);
  if (samples < 0) fail("{} counts {} samples. Restore the file.", path, samples);
  return {.step = step, .samples = samples};
}

}  // namespace sinew
