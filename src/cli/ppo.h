#pragma once

#include "cli/train_options.h"

namespace sinew {

/// `sinew train --algorithm=ppo`, on a rank that has started.
void train_by_ppo(TrainOptions options);

}  // namespace sinew
