#pragma once

#include <array>
#include <cstddef>
#include <span>
#include <vector>

namespace sinew::raster {

/// The kernels work on this many values at a time.
inline constexpr int kLanes = 8;
using LaneArray = std::array<float, kLanes>;

/// Neighbouring triangles that face the same way are culled together, in clusters of this many.
inline constexpr int kClusterSize = 32;

struct Corner {
  std::array<float, 3> position{};
  std::array<float, 3> normal{};
  std::array<float, 2> uv{};
};

/// Anticlockwise from the front.
using Triangle = std::array<Corner, 3>;

/// The positions of eight triangles, by corner and axis.
struct alignas(32) Packet {
  std::array<std::array<LaneArray, 3>, 3> corners;
};

/// Of eight clusters.
struct alignas(32) ClusterBounds {
  std::array<LaneArray, 3> centre;
  std::array<LaneArray, 3> half;
  LaneArray radius;
  /// Every face's normal lies in a cone about `axis`, and this is the sine of its half angle. It is
  /// above 1 where the cone is wider than a hemisphere.
  std::array<LaneArray, 3> axis;
  LaneArray sine;
};

/// A shape laid out for drawing. Corners are not shared: transforming one again costs less than
/// gathering it.
struct Mesh {
  explicit Mesh(std::span<const Triangle> unordered);

  [[nodiscard]] std::size_t bytes() const;

  /// Cluster by cluster.
  std::vector<Triangle> triangles;
  /// The same, with points to fill the last cluster.
  std::vector<Packet> packets;
  std::vector<ClusterBounds> bounds;
  int clusters = 0;
};

}  // namespace sinew::raster
