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
/// Pictures and videos are copied without re-encoding where their frames are the table's rows.
/// Episodes and frames are numbered afresh and timestamps become frame / fps; ones that differed
/// are kept as `recorded_timestamp`. Binary columns are left out, with a warning.
void convert_dataset(const Dataset& source, const fs::path& destination,
                     const ConvertSettings& settings = {});

}  // namespace sinew
