#pragma once

#include "cli/train_options.h"
#include "parallel/division.h"

namespace sinew {

/// How this job's ranks divide a step. A run that is resumed on another number of ranks keeps its
/// global batch, which is then written into `options` for its later checkpoints.
BatchDivision divide_steps(TrainOptions& options);

/// A line for the log, or nothing for one rank under ddp that takes a step in one pass.
std::string describe_division(const BatchDivision& division, const TrainOptions& options);

}  // namespace sinew
