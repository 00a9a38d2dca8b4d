#pragma once

#include <algorithm>
#include <array>

/// PushT's plane is 512 units a side, with y pointing down the picture.
namespace sinew::pusht {

struct Vec {
  double x = 0;
  double y = 0;
};

constexpr Vec operator+(Vec a, Vec b) { return {a.x + b.x, a.y + b.y}; }
constexpr Vec operator-(Vec a, Vec b) { return {a.x - b.x, a.y - b.y}; }
constexpr Vec operator-(Vec a) { return {-a.x, -a.y}; }
constexpr Vec operator*(Vec a, double scale) { return {a.x * scale, a.y * scale}; }
constexpr double dot(Vec a, Vec b) { return a.x * b.x + a.y * b.y; }
constexpr double cross(Vec a, Vec b) { return a.x * b.y - a.y * b.x; }
/// A quarter turn from x towards y.
constexpr Vec perpendicular(Vec a) { return {-a.y, a.x}; }
/// `turn` holds an angle's cosine and sine.
constexpr Vec rotated(Vec a, Vec turn) {
  return {a.x * turn.x - a.y * turn.y, a.x * turn.y + a.y * turn.x};
}

/// With sides along the axes.
struct Box {
  Vec low;
  Vec high;

  [[nodiscard]] constexpr Box merged(const Box& other) const {
    return {{std::min(low.x, other.low.x), std::min(low.y, other.low.y)},
            {std::max(high.x, other.high.x), std::max(high.y, other.high.y)}};
  }
  [[nodiscard]] constexpr bool overlaps(const Box& other) const {
    return low.x <= other.high.x && other.low.x <= high.x && low.y <= other.high.y &&
           other.low.y <= high.y;
  }
  [[nodiscard]] constexpr bool contains(const Box& other) const {
    return low.x <= other.low.x && other.high.x <= high.x && low.y <= other.low.y &&
           other.high.y <= high.y;
  }
  [[nodiscard]] constexpr double area() const { return (high.x - low.x) * (high.y - low.y); }
};

/// The points within `radius` of a segment: a wall or, where the ends coincide, the pusher.
struct Capsule {
  std::array<Vec, 2> ends;
  double radius = 0;

  [[nodiscard]] constexpr Box bounds() const {
    const Box core = Box{ends[0], ends[0]}.merged({ends[1], ends[1]});
    return {core.low - Vec{radius, radius}, core.high + Vec{radius, radius}};
  }
};

/// A box that has been turned and moved.
struct Rectangle {
  /// Starting with what was the box's low corner, and then along what was its x.
  std::array<Vec, 4> corners;
  /// Outwards. Side I ends at corner I.
  std::array<Vec, 4> normals;
  Box bounds;
};

constexpr Rectangle place(const Box& box, Vec origin, Vec turn) {
  Rectangle placed{.corners = {box.low, {box.high.x, box.low.y}, box.high, {box.low.x, box.high.y}},
                   .normals = {-turn, -perpendicular(turn), turn, perpendicular(turn)}};
  for (Vec& corner : placed.corners) corner = rotated(corner, turn) + origin;
  placed.bounds = {placed.corners[0], placed.corners[0]};
  for (const Vec corner : placed.corners) placed.bounds = placed.bounds.merged({corner, corner});
  return placed;
}

}  // namespace sinew::pusht
