#pragma once

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "cli/train_options.h"
#include "train/checkpoints.h"
#include "train/weight_average.h"

// The leader alone looks at a run's folder and decides. All ranks make these calls.
namespace sinew {

/// What ModelArts calls a job's output folder, as a flag or as a variable.
inline constexpr const char* kModelArtsOutput = "train_url";

/// That folder, which ModelArts uploads by itself. Empty anywhere else, and for a job without one.
fs::path modelarts_output();

/// With `--resume` or `--resume=auto`: sets `output_dir`, and all that `chosen` says of the
/// checkpoint, which it fetches if a bucket has a newer one. `flags` is what the command line asks
/// for, and `config_path` its file, if any. Returns the saved train_config.json, or nothing for a
/// new run.
fs::path find_resumed_run(TrainOptions flags, const fs::path& config_path, TrainOptions& chosen);

/// Names a new run's folder if need be. Fails if that, or its bucket, holds anything but what a run
/// that has saved nothing left there.
void choose_new_folder(TrainOptions& chosen);

/// A job's hold on its folder, and the state that it keeps there.
class RunFolder {
 public:
  /// `options` must outlive this object.
  explicit RunFolder(TrainOptions& options) : options_(&options) {}

  /// Settles what the best checkpoint is chosen by.
  void choose_metric(bool has_held_out, bool has_rollouts);
  /// For a run with no step left. It changes nothing, unless a kill kept the links from moving or
  /// the run is mirrored.
  void leave_finished(std::int64_t steps_done);
  /// Locks the folder, checks that it has room, starts its mirror, and checks the tensors to resume
  /// from.
  void claim(PolicyPlan& plan);
  /// Starts the average of the weights, and brings it and the trainee to the resumed step.
  void restore(Trainee& trainee);

  /// Null unless evaluations are to use it.
  [[nodiscard]] WeightAverage* average_to_evaluate();
  [[nodiscard]] std::unique_ptr<Hook> make_checkpointer(Trainee& trainee) const;
  /// Prints where the policy is, and how to go on if the run was stopped early.
  void announce_end(const Trainee& trainee) const;

 private:
  [[nodiscard]] CheckpointSeries::Settings series() const;
  void drop_copy();
  void start_mirror();

  TrainOptions* options_;
  std::string metric_;
  std::int64_t attempts_in_bucket_ = 0;
  std::optional<RunLock> lock_;
  std::optional<WeightAverage> average_;
};

}  // namespace sinew
