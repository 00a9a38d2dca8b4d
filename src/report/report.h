#pragma once

#include <cstddef>
#include <span>
#include <string>

#include "base/files.h"

namespace sinew {

/// The videos of one page hold at most this much, which the runs share equally. A comparison of two
/// takes half.
inline constexpr std::size_t kReportVideoBytes = 24'000'000;
inline constexpr std::size_t kMaxReportRuns = 64;

/// One HTML page for the output folders of `train`, `eval` or `demo`, which may be in buckets. It
/// holds its charts and videos, and uses neither scripts nor the network. Two evaluations are
/// compared start by start.
std::string render_report(std::span<const fs::path> folders);

}  // namespace sinew
