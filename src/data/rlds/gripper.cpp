#include "data/rlds/gripper.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <ranges>

namespace sinew::rlds {
namespace {

/// A value on the way between the two ends becomes the end that is reached next. If none is, it
/// becomes the episode's last value.
void binarize(std::span<float> commands) {
  float reached = commands.back();
  for (float& command : std::views::reverse(commands)) {
    if (command > 0.95F) reached = 1;
    if (command < 0.05F) reached = 0;
    command = reached;
  }
}

void invert(std::span<float> commands) {
  for (float& command : commands) command = 1 - command;
}

void clip_and_invert(std::span<float> commands) {
  for (float& command : commands) command = 1 - std::clamp(command, 0.0F, 1.0F);
}

/// Positive closes, negative opens, and about 0 leaves it. It starts in the state that the first
/// command changes, or open.
void accumulate(std::span<float> commands) {
  const auto is_command = [](float value) { return std::abs(value) > 0.1F; };
  const auto first = std::ranges::find_if(commands, is_command);
  bool is_open = first == commands.end() || *first > 0;
  for (float& command : commands) {
    if (is_command(command)) is_open = command < 0;
    command = is_open ? 1 : 0;
  }
}

constexpr std::array kGripperRules{
    GripperRule{.name = "binarize", .needs_whole_episode = true, .apply = binarize},
    GripperRule{.name = "invert", .apply = invert},
    GripperRule{.name = "clip_and_invert", .apply = clip_and_invert},
    GripperRule{.name = "relative", .needs_whole_episode = true, .apply = accumulate},
};

}  // namespace

const GripperRule* find_gripper_rule(std::string_view name) {
  const auto* found = std::ranges::find(kGripperRules, name, &GripperRule::name);
  return found == kGripperRules.end() ? nullptr : found;
}

std::vector<std::string> gripper_rule_names() {
  std::vector<std::string> names{"as_is"};
  for (const GripperRule& rule : kGripperRules) names.emplace_back(rule.name);
  return names;
}

}  // namespace sinew::rlds
