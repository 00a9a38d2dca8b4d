#pragma once

#include <cstdint>
#include <functional>
#include <span>

#include "batch/statistics.h"

namespace sinew {

/// Calls its argument with all rows of a table in order, some whole rows at a time.
using TableScan = std::function<void(const std::function<void(std::span<const float>)>&)>;

/// What `compute_statistics` gives for a float32 table, in memory that does not depend on the
/// number of rows. It scans the table three times.
FeatureStatistics streamed_statistics(std::int64_t width, const TableScan& scan);

}  // namespace sinew
