#pragma once

#include <cstdint>
#include <span>
#include <string>

#include "data/dataset.h"

namespace sinew {

/// `training_statistics` for a mixture. Those of a camera are pooled over all datasets that have
/// it. Those of numbers are the robot's own: as stored if it has one dataset, and otherwise exact
/// over the frames of all its datasets.
Statistics robot_statistics(const DatasetInfo& mixture, const std::string& robot,
                            const DatasetOptions& options, std::span<const std::string> features);

/// A table of the datasets, with what a run of `samples` samples takes from each.
std::string describe_mixture(const DatasetInfo& mixture, std::int64_t samples,
                             std::int64_t dropped_last_frames);

}  // namespace sinew
