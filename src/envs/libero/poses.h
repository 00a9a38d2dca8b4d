#pragma once

#include <mujoco/mujoco.h>

#include <algorithm>
#include <cmath>
#include <limits>

#include "envs/libero/matrix.h"

namespace sinew::libero {

/// The parts of `mj_kinematics` that place one geom or site on its body, whose pose must be known.
inline void locate_geom(const mjModel& model, mjData& data, int geom) {
  mj_local2Global(&data, data.geom_xpos + 3 * geom, data.geom_xmat + 9 * geom,
                  model.geom_pos + 3 * geom, model.geom_quat + 4 * geom, model.geom_bodyid[geom],
                  model.geom_sameframe[geom]);
}

inline void locate_site(const mjModel& model, mjData& data, int site) {
  mj_local2Global(&data, data.site_xpos + 3 * site, data.site_xmat + 9 * site,
                  model.site_pos + 3 * site, model.site_quat + 4 * site, model.site_bodyid[site],
                  model.site_sameframe[site]);
}

/// A geom's bounding box, in the world. The geom must have been located.
struct BoundingBox {
  Vector3 centre;
  Matrix3 axes;
  Vector3 half;

  BoundingBox(const mjModel& model, const mjData& data, int geom)
      : axes(Matrix3::read(data.geom_xmat, geom)),
        half(Vector3::read(model.geom_aabb, 2 * geom + 1)) {
    centre = Vector3::read(data.geom_xpos, geom) + axes * Vector3::read(model.geom_aabb, 2 * geom);
  }

  /// From the centre to the farthest point along a direction of unit length.
  [[nodiscard]] double reach(const Vector3& direction) const {
    const Vector3 local = axes.transposed() * direction;
    return half[0] * std::abs(local[0]) + half[1] * std::abs(local[1]) +
           half[2] * std::abs(local[2]);
  }

  /// The widest gap to `other` along one of this box's axes.
  [[nodiscard]] double gap_to(const BoundingBox& other) const {
    double gap = std::numeric_limits<double>::lowest();
    for (int i = 0; i < 3; ++i) {
      const Vector3 axis = axes.column(i);
      gap = std::max(gap, std::abs(dot(axis, other.centre - centre)) - half[i] - other.reach(axis));
    }
    return gap;
  }
};

}  // namespace sinew::libero
