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

/// With `--resume` or `--resume=auto` and a checkpoint: sets `output_dir` and all that `chosen`
/// says of that checkpoint. `flags` is what the command line asks for, and `config_path`
/// its file, if any. Returns the saved train_config.json, or nothing for a new run.
fs::path find_resumed_run(const TrainOptions& flags, const fs::path& config_path,
                          TrainOptions& chosen);

/// Names a new run's folder if need be. Fails if that holds anything but what a run that has saved
/// nothing left there.
void choose_new_folder(TrainOptions& chosen);

/// A job's hold on its folder, and the state that it keeps there.
class RunFolder {
 public:
  /// `options` must outlive this object.
  explicit RunFolder(TrainOptions& options) : options_(&options) {}

  /// Settles what the best checkpoint is chosen by.
  void choose_metric(bool has_held_out, bool has_rollouts);
  /// For a run with no step left. It changes nothing, unless a kill kept the links from moving.
  void leave_finished(std::int64_t steps_done);
  /// Locks the folder, checks that it has room, and checks the tensors to resume from.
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

  TrainOptions* options_;
  std::string metric_;
  std::optional<RunLock> lock_;
  std::optional<WeightAverage> average_;
};

}  // namespace sinew
