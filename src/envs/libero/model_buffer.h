#pragma once

#include "render/mujoco.h"

namespace sinew::libero {

/// A model with the sizes in `resized`, a shallow copy of `source` in which some have been changed.
/// It has the arrays of `source` whose length is the same. The others are not initialised.
MujocoModel reallocate_model(const mjModel& source, const mjModel& resized);

}  // namespace sinew::libero
