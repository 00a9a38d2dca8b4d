#pragma once

#include "cli/train_options.h"

/// Which flags of `sinew train` belong to which `--algorithm`.
namespace sinew {

/// Refuses what was given for the other algorithm, and gives PPO its own defaults.
void fit_to_algorithm(const Options& options, TrainOptions& chosen);

/// Takes out of a file of options what `fit_to_algorithm` would refuse.
void drop_other_algorithm(Json& values, const TrainOptions& chosen);

}  // namespace sinew
