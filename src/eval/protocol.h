#pragma once

#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "base/json.h"
#include "device/placement.h"
#include "envs/env.h"
#include "policies/policy.h"

/// An evaluation's protocol is the object of that name in `eval_details.json`.
namespace sinew {

Json env_protocol(const EnvSpec& spec);

/// The names of the speed-ups that are switched on and that such a policy can use for inference.
/// This is known beforehand, for the journal. `sinew eval` reports those that were applied instead.
std::vector<std::string_view> applicable_speedups(const PolicySpec& policy,
                                                  const Placement& placement);

struct ProtocolDifference {
  /// Dotted: "policy.n_action_steps". A task's limit is "env.tasks.GROUP_ID.max_steps".
  std::string name;
  /// Null where that protocol lacks it.
  Json first;
  Json second;
};

/// Where two protocols differ, leaving out the names in `ignored` and those below them. The
/// tasks, which can be many, come last.
std::vector<ProtocolDifference> protocol_differences(const Json& first, const Json& second,
                                                     std::span<const std::string_view> ignored);

}  // namespace sinew
