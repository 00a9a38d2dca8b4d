#pragma once

#include <memory>

#include "cli/train_options.h"
#include "train/hook.h"
#include "train/tensorboard_log.h"

namespace sinew {

/// Rolls the policy out every `--env_eval_freq` steps and at the end, always from the same starts.
/// `tensorboard`, if set, gets frames of some episodes. The other arguments must outlive it.
std::unique_ptr<Hook> make_rollout_hook(Policy& policy, const Simulator& simulator,
                                        const TrainOptions& options,
                                        std::shared_ptr<TensorBoardLog> tensorboard);

}  // namespace sinew
