#include "envs/tabletop/expert.h"

#include <algorithm>

namespace sinew::tabletop {
namespace {

/// The share of the remaining way that one step covers. Below 1, so that a policy which repeats a
/// move before it looks again does not overshoot.
constexpr double kGain = 0.7;
constexpr double kGraspHeight = 0.022;
/// Above this the fingertips pass over a cube.
constexpr double kClearHeight = 0.07;

/// 0 up to `from`, 1 from `to` on, and linear between.
double ramp(double value, double from, double to) {
  return std::clamp((value - from) / (to - from), 0.0, 1.0);
}

}  // namespace

std::vector<float> expert_move(const Point& hand, const Point& goal) {
  const auto move = [](double way) {
    return static_cast<float>(std::clamp(kGain * way / kMaxMove, -1.0, 1.0));
  };
  return {move(goal.x - hand.x), move(goal.y - hand.y), move(goal.z - hand.z), -1};
}

std::vector<float> expert_action(const WorldState& state, int cube) {
  if (state.held == cube) return {0, 0, 1, 1};

  const Point& hand = state.hand;
  const Point& goal = state.cubes[cube];
  const double distance = ground_distance(hand, goal);

  // The hand comes down a funnel, and only with its fingers open.
  double height = std::lerp(kGraspHeight, kHoverHeight, ramp(distance, 0.015, 0.06));
  const bool open = state.opening > 0.85 * kMaxOpening;
  if (!open) height = std::max(height, kClearHeight);

  // Far from its goal, a low hand rises before it travels, or it would sweep cubes along.
  const double freedom =
      std::max(ramp(hand.z, 0.04, kClearHeight), 1 - ramp(distance, 0.025, 0.045));
  const double speed = freedom * kGain / std::max(kMaxMove, kGain * distance);
  const bool grip = open && distance < 0.02 && hand.z < kGraspHeight + 0.016;
  return {
      static_cast<float>(speed * (goal.x - hand.x)), static_cast<float>(speed * (goal.y - hand.y)),
      static_cast<float>(std::clamp((height - hand.z) / kMaxMove, -1.0, 1.0)), grip ? 1.0F : -1.0F};
}

}  // namespace sinew::tabletop
