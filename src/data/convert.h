#pragma once

#include <optional>
#include <string>
#include <vector>

#include "data/dataset.h"

namespace sinew {

struct ConvertSettings {
  /// In place of the source's. No frame is added or dropped.
  std::optional<double> fps;
  /// Only these, beside the tasks and the index columns. Unset: all.
  std::optional<std::vector<std::string>> features;
};

/// Writes `source` as a LeRobot v3.0 dataset into `destination`, which must be new or empty. It
/// appears whole, after having been read back, or not at all.
///
/// It is copied as by `copy_episodes`. Columns that LeRobot could not read, such as binary ones,
/// are left out with a warning.
void convert_dataset(const Dataset& source, const fs::path& destination,
                     const ConvertSettings& settings = {});

}  // namespace sinew
