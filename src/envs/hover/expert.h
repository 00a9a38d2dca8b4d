#pragma once

#include "envs/hover/scalar.h"

namespace sinew::hover {

/// A cascade of two PD controllers, which read the true state: the position's asks for an
/// acceleration, and the attitude's tilts the drone towards it.
scalar::Action expert_action_for(const scalar::Drone& drone);

}  // namespace sinew::hover
