#pragma once

#include <cstdint>
#include <memory>
#include <vector>

#include "cli/run_folder.h"
#include "train/hook.h"

namespace sinew {

/// What a run's hooks work on, whatever its algorithm. All of it must outlive them.
struct HookedRun {
  const TrainOptions* options;
  RunFolder* folder;
  Policy* policy;
  /// Already brought to the resumed step.
  Trainee* trainee;
  /// Where the policy is rolled out, or null.
  const Simulator* simulator = nullptr;
  /// As in `MetricsLog::Settings`.
  std::int64_t epoch_samples = 0;
};

/// Appends the rollouts, the logs and the checkpoints, after any hooks that measure.
void add_run_hooks(std::vector<std::unique_ptr<Hook>>& hooks, const HookedRun& run);

}  // namespace sinew
