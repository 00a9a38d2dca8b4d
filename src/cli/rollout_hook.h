#pragma once

#include <memory>

#include "cli/train_options.h"
#include "train/hook.h"

namespace sinew {

/// Rolls the policy out every `--env_eval_freq` steps and at the end, always from the same starts.
/// The arguments must outlive it.
std::unique_ptr<Hook> make_rollout_hook(Policy& policy, const Simulator& simulator,
                                        const TrainOptions& options);

}  // namespace sinew
