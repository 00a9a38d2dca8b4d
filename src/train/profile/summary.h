#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include "base/json.h"
#include "device/placement.h"
#include "parallel/world.h"
#include "train/profile/tally.h"

/// From each rank's figures to profile_summary.json, which docs/profiling.md describes.
namespace sinew::profile {

/// What one rank has measured in one cycle.
struct Measurements {
  std::int64_t steps = 0;
  /// These three are of all the steps together.
  Tally times;
  std::int64_t flops = 0;
  Traffic traffic;
  /// The median of the steps before. 0 if there were none.
  double untraced_step_ms = 0;
  /// In GFLOP/s.
  double matrix_rate = 0;
  std::int64_t peak_rss_bytes = 0;
  std::int64_t peak_device_bytes = 0;
  std::vector<std::string> blocks;
  std::string trace_name;
};

/// Per step, and small enough to send.
Json describe_rank(const Measurements& measured);

/// `ranks` are what `describe_rank` gave, in their order.
Json summarize(std::span<const Json> ranks, std::int64_t first_step, std::int64_t last_step,
               const Placement& placement);

/// Objects of a `kind` and a `text`: what the figures of a summary suggest, if anything.
Json find_bottlenecks(const Json& summary);
Json find_ppo_bottlenecks(const Json& summary);

/// Lines for a terminal.
std::string format_summary(const Json& summary);

}  // namespace sinew::profile
