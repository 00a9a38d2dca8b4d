#pragma once

#include <mujoco/mujoco.h>

#include <cstdint>
#include <vector>

#include "render/cpu/geometry.h"
#include "render/cpu/mesh.h"

namespace sinew::raster {

/// Triangles in a frame of their own. Light is computed at corners, so MuJoCo's way of dividing a
/// surface shows in the picture, and these are divided the same way.
struct Shape {
  enum class Kind : std::uint8_t {
    /// These reach from -1 to 1.
    kBox,
    kSphere,
    kCylinder,
    kTube,
    /// Halves of a unit sphere, which close the ends of a tube.
    kUpperCap,
    kLowerCap,
    /// The band above the horizon. Its opacity is `Corner::uv[0]`.
    kHaze,
    /// `index` is the geom's.
    kPlane,
    /// `index` is the mesh's.
    kMesh,
  };

  Kind kind = Kind::kBox;
  int index = 0;

  bool operator==(const Shape&) const = default;
};

std::vector<Triangle> triangulate(const mjModel& model, const Shape& shape);

/// Holds the shape, and costs far less than making it.
Box bounding_box(const mjModel& model, const Shape& shape);

}  // namespace sinew::raster
