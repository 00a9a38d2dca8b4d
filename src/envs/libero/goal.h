#pragma once

#include <mujoco/mujoco.h>

#include <span>

#include "envs/libero/physics.h"
#include "envs/libero/scene.h"

namespace sinew::libero {

/// Whether a fact is true by LIBERO's rules. `data` gives joints and the poses of bodies and sites.
bool holds(const Scene& scene, const Condition& condition, const mjData& data,
           std::span<const GeomPair> touching);

}  // namespace sinew::libero
