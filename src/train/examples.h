#pragma once

#include "data/dataset.h"
#include "policies/registry.h"

// Where a dataset meets a policy.
namespace sinew {

/// The dataset's features and tasks, with the statistics of those that a policy may normalise.
TrainingData describe_for_training(const Dataset& dataset, const DatasetOptions& options,
                                   const RenameMap& rename_map);

/// What to read of each frame to train this policy. Fails as `match_inputs` does.
SampleSpec sample_for(const PolicySpec& policy, const DatasetInfo& info);

}  // namespace sinew
