#include "envs/pusht/collision.h"

#include <algorithm>
#include <cmath>
#include <limits>

// Chipmunk searches the shapes' Minkowski difference with GJK and EPA. Here that difference has at
// most six sides, so each is simply tried. What follows from the nearest one is rounded as there,
// since a block that is squeezed against a wall magnifies the last bit.
namespace sinew::pusht {
namespace {

/// A corner of the Minkowski difference, as the two points that it is the difference of.
struct Witness {
  Vec core;
  Vec corner;

  [[nodiscard]] Vec difference() const { return corner - core; }
};

/// The shortest way between a capsule's segment and a rectangle, or out of their overlap.
struct Separation {
  Witness points;
  Vec normal;
  /// Negative where the segment itself is inside.
  double distance = 0;
};

/// `along` is -1 at `from` and 1 at `to`.
Vec between(Vec from, Vec to, double along) {
  return from * (0.5 - 0.5 * along) + to * (0.5 + 0.5 * along);
}

double nearest_to_origin(Vec from, Vec to) {
  const Vec side = to - from;
  return -std::clamp(dot(side, from + to) / dot(side, side), -1.0, 1.0);
}

Vec unit(Vec a) { return a * (1 / std::sqrt(dot(a, a))); }

Separation separation_at_side(const Witness& from, const Witness& to) {
  const double along = nearest_to_origin(from.difference(), to.difference());
  const Vec nearest = between(from.difference(), to.difference(), along);
  const Witness points{between(from.core, to.core, along), between(from.corner, to.corner, along)};
  const double length = std::sqrt(dot(nearest, nearest));
  if (std::abs(along) == 1 && length > 0) return {points, unit(nearest), length};
  const Vec normal = unit(perpendicular(to.difference() - from.difference()));
  return {points, normal, dot(normal, nearest)};
}

Separation separate(const Capsule& capsule, const Rectangle& rectangle) {
  const auto deepest_end = [&](int side) {
    const Vec normal = rectangle.normals[side % 4];
    return dot(capsule.ends[0], normal) < dot(capsule.ends[1], normal) ? 0 : 1;
  };
  std::array<Witness, 6> outline;
  int count = 0;
  for (int corner = 0; corner < 4; ++corner) {
    const int before = deepest_end(corner);
    const int after = deepest_end(corner + 1);
    outline[count++] = {capsule.ends[before], rectangle.corners[corner]};
    if (after != before) outline[count++] = {capsule.ends[after], rectangle.corners[corner]};
  }

  int best = 0;
  double least = std::numeric_limits<double>::infinity();
  for (int side = 0; side < count; ++side) {
    const Vec from = outline[side].difference();
    const Vec to = outline[(side + 1) % count].difference();
    const Vec nearest = between(from, to, nearest_to_origin(from, to));
    if (dot(nearest, nearest) < least) {
      least = dot(nearest, nearest);
      best = side;
    }
  }
  return separation_at_side(outline[best], outline[(best + 1) % count]);
}

/// Two of a shape's points, by index.
struct Face {
  std::array<int, 2> indices;
  std::array<Vec, 2> points;

  /// Its point that lies along `normal` from `other`, or else its nearer end.
  [[nodiscard]] Vec opposite(Vec other, Vec normal) const {
    const double start = cross(points[0], normal);
    const double scale =
        1 / (cross(points[1], normal) - start + std::numeric_limits<double>::min());
    const double share = std::clamp((cross(other, normal) - start) * scale, 0.0, 1.0);
    return points[0] * (1 - share) + points[1] * share;
  }
};

Face facing(const Capsule& wall, Vec direction) {
  const int first = cross(direction, wall.ends[1] - wall.ends[0]) > 0 ? 0 : 1;
  return {{first, 1 - first}, {wall.ends[first], wall.ends[1 - first]}};
}

Face facing(const Rectangle& rectangle, Vec direction) {
  int last = 0;
  for (int side = 1; side < 4; ++side) {
    if (dot(rectangle.normals[side], direction) > dot(rectangle.normals[last], direction)) {
      last = side;
    }
  }
  const int first = (last + 3) % 4;
  return {{first, last}, {rectangle.corners[first], rectangle.corners[last]}};
}

}  // namespace

Manifold collide_disc(const Capsule& disc, const Rectangle& rectangle) {
  const auto [points, normal, distance] = separate(disc, rectangle);
  if (distance > disc.radius) return {};
  return {.normal = normal,
          .points = {ContactPoint{points.core + normal * disc.radius, points.corner}},
          .count = 1};
}

Manifold collide_wall(const Capsule& wall, const Rectangle& rectangle) {
  const auto [points, normal, distance] = separate(wall, rectangle);
  if (distance > wall.radius) return {};
  // The two faces run in opposite directions. Each end of their overlap may be a contact.
  const Face ours = facing(wall, normal);
  const Face theirs = facing(rectangle, -normal);
  Manifold manifold{.normal = normal};
  for (int end = 0; end < 2; ++end) {
    const ContactPoint point{
        .on_capsule = ours.opposite(theirs.points[1 - end], normal) + normal * wall.radius,
        .on_rectangle = theirs.opposite(ours.points[end], normal),
        .feature = 4 * ours.indices[end] + theirs.indices[1 - end]};
    if (dot(point.on_rectangle - point.on_capsule, normal) <= 0) {
      manifold.points[manifold.count++] = point;
    }
  }
  return manifold;
}

}  // namespace sinew::pusht
