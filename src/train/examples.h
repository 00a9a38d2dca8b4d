#pragma once

#include <memory>

#include "data/dataset.h"
#include "policies/registry.h"

// Where a dataset meets a policy.
namespace sinew {

/// `open_dataset`, but a mixture applies `rename_map` to each of its datasets. The frame cache's
/// default size is divided among the ranks of a node. RLDS follows the conventions of `policy`.
std::unique_ptr<Dataset> open_for_training(DatasetOptions options, const RenameMap& rename_map,
                                           const PolicyOptions& policy = {});

/// The dataset's features and tasks, with the statistics of those that a policy may normalise.
TrainingData describe_for_training(const Dataset& dataset, const DatasetOptions& options,
                                   const RenameMap& rename_map);

/// What to read of each frame to train this policy. Fails as `match_inputs` does, and if a dataset
/// of a mixture lacks a camera that the policy cannot do without.
SampleSpec sample_for(const PolicySpec& spec, const DatasetInfo& info);

}  // namespace sinew
