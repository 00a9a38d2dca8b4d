#pragma once

#include "base/options.h"
#include "policies/registry.h"

namespace sinew {

struct TrainingSetup;

// Each of these fails on all ranks alike, and does nothing in a process that is alone.

/// The values of `options`, but for those that may differ between nodes: threads, the card, and the
/// places of inputs, whose contents are compared instead.
void require_same_flags(const Options& options);

/// The checkpoint that `policy` names, if any.
void require_same_checkpoint(const PolicyOptions& policy);

/// The dataset and the starting weights.
void require_same_inputs(const TrainingSetup& setup);

}  // namespace sinew
