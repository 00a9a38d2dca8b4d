#pragma once

#include <array>

#include "envs/pusht/geometry.h"

namespace sinew::pusht {

struct ContactPoint {
  Vec on_capsule;
  Vec on_rectangle;
  /// Which end met which corner. It identifies the point from one substep to the next.
  int feature = 0;
};

/// Where two shapes overlap.
struct Manifold {
  /// From the capsule into the rectangle.
  Vec normal;
  std::array<ContactPoint, 2> points;
  int count = 0;
};

/// At most one point. The ends of `disc` coincide.
Manifold collide_disc(const Capsule& disc, const Rectangle& rectangle);

/// At most two points.
Manifold collide_wall(const Capsule& wall, const Rectangle& rectangle);

}  // namespace sinew::pusht
