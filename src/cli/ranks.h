#pragma once

#include "base/options.h"
#include "layers/precision.h"
#include "policies/registry.h"

namespace sinew {

struct TrainingSetup;

// Each of these fails on all ranks alike, and does nothing in a process that is alone.

/// The values of `options`, but for those that may differ between nodes: threads, the card, and the
/// places of inputs, whose contents are compared instead.
void require_same_flags(const Options& options);

/// The checkpoint that `policy` names, if any.
void require_same_checkpoint(const PolicyOptions& policy);

/// What `--precision=auto` means for these parameters on each rank's device, or with `arithmetic`.
void require_same_precision(const ParameterSet& parameters, WeightUse use,
                            const std::optional<Arithmetic>& arithmetic = {});

/// The dataset, its statistics, the starting weights and their precision.
void require_same_inputs(const TrainingSetup& setup);

}  // namespace sinew
