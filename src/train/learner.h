#pragma once

#include <cstdint>
#include <span>

#include "policies/policy.h"
#include "train/optimizer.h"
#include "train/schedule.h"

namespace sinew {

/// How a policy's gradients become updates.
struct Recipe {
  OptimizerOptions optimizer;
  Schedule schedule;

  static Recipe from_preset(const TrainingPreset& preset);
  bool operator==(const Recipe&) const = default;
};

/// How far a run has come. With the seed, it decides every later random draw.
struct RunPosition {
  std::int64_t step = 0;
  std::int64_t samples = 0;
};

struct StepFigures {
  double loss = 0;
  /// Before clipping.
  double grad_norm = 0;
  /// The rate that this step used.
  double lr = 0;
};

/// The step of imitation learning: loss, gradients, clipping and update.
class Learner {
 public:
  /// The policy must have been built for training, and outlive this object.
  Learner(Policy& policy, const Recipe& recipe, std::int64_t total_steps, std::uint64_t seed);

  /// One update from the mean gradient of all samples, however they are divided into batches.
  /// Fails, changing no weight, if the loss or a gradient is not finite.
  StepFigures step(std::span<const Batch> batches);

  [[nodiscard]] const RunPosition& position() const { return position_; }
  [[nodiscard]] std::int64_t total_steps() const { return total_steps_; }
  [[nodiscard]] const Policy& policy() const { return *policy_; }

  /// A checkpoint's `training_state` folder.
  void save_state(const fs::path& folder) const;
  void load_state(const fs::path& folder);

 private:
  Policy* policy_;
  Recipe recipe_;
  Optimizer optimizer_;
  std::int64_t total_steps_;
  std::uint64_t seed_;
  RunPosition position_;
};

/// The position in a `training_state` folder that Sinew or LeRobot saved.
RunPosition read_position(const fs::path& state_folder);

}  // namespace sinew
