#pragma once

#include <map>
#include <string>
#include <string_view>

#include "batch/features.h"
#include "policies/policy.h"

namespace sinew {

/// The key under which the two parts of DROID's state are offered, once they have been joined.
inline constexpr std::string_view kJoinedDroidState =
    "observation/joint_position + observation/gripper_position";

/// The name that one of the policy's inputs has in a batch, before the policy renames it.
const std::string& batch_name_of(const PolicySpec& spec, const Feature& input);

/// From a request's keys to the names in a batch, which the policy renames to its own inputs.
/// `offered` holds the request's arrays under their keys. A key counts as, in this order:
/// - itself, or what the policy's `rename_map` says;
/// - the LeRobot name that it spells ("observation/state", "images/top");
/// - the policy's main, wrist or right wrist camera, if openpi's or OpenVLA's clients use it so;
/// - any place that is still open, for a policy that takes any cameras.
/// Keys that the policy has no use for are left out.
std::map<std::string, std::string> batch_names(const PolicySpec& spec, const Features& offered);

}  // namespace sinew
