#pragma once

#include <span>
#include <string>
#include <string_view>
#include <vector>

// OpenVLA's ways to turn a dataset's gripper command into an openness: 1 is open, and 0 closed.
namespace sinew::rlds {

struct GripperRule {
  std::string_view name;
  /// Otherwise it may be given any of an episode's steps.
  bool needs_whole_episode = false;
  void (*apply)(std::span<float> commands) = nullptr;
};

/// Null for `as_is`.
const GripperRule* find_gripper_rule(std::string_view name);
std::vector<std::string> gripper_rule_names();

}  // namespace sinew::rlds
