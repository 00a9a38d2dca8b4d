#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "device/transfer.h"
#include "train/loss_scale.h"
#include "train/schedule.h"
#include "train/step_samples.h"
#include "train/trainee.h"

namespace sinew {

/// How a policy's gradients become updates.
struct Recipe {
  OptimizerOptions optimizer;
  Schedule schedule;

  static Recipe from_preset(const TrainingPreset& preset);
  bool operator==(const Recipe&) const = default;
};

struct StepFigures {
  double loss = 0;
  /// Before clipping. Not finite if float16 gradients overflowed, and the update was left out.
  double grad_norm = 0;
  /// The rate that this step used.
  double lr = 0;
};

/// A step that a card may still be working on. Reading from it waits for that step alone.
class QueuedStep {
 public:
  /// Fails if the loss or a gradient was not finite. No weight has changed since the step before.
  [[nodiscard]] StepFigures figures() const;
  /// Those that `PolicySpec::figures` names.
  [[nodiscard]] std::map<std::string, double> policy_figures() const;
  /// The factor on this step's loss, in float16.
  [[nodiscard]] std::optional<double> loss_scale() const;

 private:
  friend class Learner;

  QueuedStep(std::int64_t number, double lr, bool is_scaled, const at::Tensor& values,
             std::vector<std::string> figure_names)
      : number_(number),
        lr_(lr),
        is_scaled_(is_scaled),
        values_(values),
        figure_names_(std::move(figure_names)) {}

  std::int64_t number_;
  double lr_;
  bool is_scaled_;
  /// The loss, the gradients' norm, the scale, whether training has halted, and the policy's
  /// figures.
  Download values_;
  std::vector<std::string> figure_names_;
};

/// The step of imitation learning: loss, gradients, clipping and update.
class Learner final : public Trainee {
 public:
  /// The policy must have been built for training, and outlive this object. Several ranks train it
  /// as `Sharding::spread` was told, or else under ddp.
  Learner(Policy& policy, const Recipe& recipe, std::int64_t total_steps, std::uint64_t seed);

  /// One update from the mean gradient of all samples, however they are divided into batches and
  /// ranks. Each rank gives its own, one for each pass, and any may be empty. The samples are
  /// numbered pass by pass, and within a pass by rank. The figures are those of all ranks.
  /// Fails, changing no weight, if the loss or a gradient is not finite.
  StepFigures step(std::span<const Batch> batches);
  /// As `step`, but the host does not wait for a card. After a step that fails, the card leaves out
  /// every later update by itself.
  QueuedStep queue_step(std::span<const Batch> batches);

  /// Null except in float16.
  [[nodiscard]] const LossScale* loss_scale() const {
    return loss_scale_ ? &*loss_scale_ : nullptr;
  }
  [[nodiscard]] LossScale* loss_scale() { return loss_scale_ ? &*loss_scale_ : nullptr; }

  void save_progress(const fs::path& folder) const override;
  void load_state(const fs::path& folder) override;

 private:
  /// Adds up the gradients, and returns the means of the loss and then of the policy's figures.
  at::Tensor accumulate(std::span<const Batch> batches, const StepSamples& samples);

  Policy* policy_;
  Recipe recipe_;
  std::uint64_t seed_;
  std::optional<LossScale> loss_scale_;
  /// A bool scalar on the device.
  at::Tensor has_halted_;
};

}  // namespace sinew
