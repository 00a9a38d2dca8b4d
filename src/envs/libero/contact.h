#pragma once

#include <mujoco/mujoco.h>

#include <span>

namespace sinew::libero {

/// Appends the contacts of two placed geoms to `data`, as `mj_collision` makes them. The first must
/// not have the higher type. `room` is for `mjMAXCONPAIR` contacts.
void add_contacts(const mjModel& model, mjData& data, int first, int second,
                  std::span<mjContact> room);

}  // namespace sinew::libero
