#pragma once

#include <array>

#include "base/random.h"
#include "envs/libero/world.h"

namespace sinew::libero {

/// Whether the goal is to put one object into another, as in `libero_object`.
bool suits_expert(const Scene& scene);

/// The next relative action towards such a goal, grasping from above. It
/// depends on the present state alone, so it recovers from noise and
/// from a lost grasp, and a policy without memory can copy it.
std::array<float, kActionSize> expert_action(const World& world);

/// Moves the hand to somewhere around that object, perhaps shut, as a policy's mistakes do.
void wander(World& world, Random& random);

}  // namespace sinew::libero
