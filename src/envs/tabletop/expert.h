#pragma once

#include <vector>

#include "envs/tabletop/world.h"

namespace sinew::tabletop {

/// The action that brings the hand nearer to lifting `cube`. It depends on the present state
/// alone, so it recovers from any miss, and a policy without memory can imitate it.
std::vector<float> expert_action(const WorldState& state, int cube);

/// Straight to `goal`, with the fingers open.
std::vector<float> expert_move(const Point& hand, const Point& goal);

}  // namespace sinew::tabletop
