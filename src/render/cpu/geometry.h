#pragma once

#include <algorithm>
#include <array>
#include <cmath>

/// The CPU renderer. See docs/rendering.md.
namespace sinew::raster {

struct Vec3 {
  double x = 0;
  double y = 0;
  double z = 0;

  template <class T>
  static Vec3 at(const T* values) {
    return {values[0], values[1], values[2]};
  }
  [[nodiscard]] std::array<float, 3> floats() const {
    return {static_cast<float>(x), static_cast<float>(y), static_cast<float>(z)};
  }
  bool operator==(const Vec3&) const = default;
};

inline Vec3 operator+(const Vec3& a, const Vec3& b) { return {a.x + b.x, a.y + b.y, a.z + b.z}; }
inline Vec3 operator-(const Vec3& a, const Vec3& b) { return {a.x - b.x, a.y - b.y, a.z - b.z}; }
inline Vec3 operator*(double k, const Vec3& a) { return {k * a.x, k * a.y, k * a.z}; }
inline double dot(const Vec3& a, const Vec3& b) { return (a.x * b.x) + (a.y * b.y) + (a.z * b.z); }
inline double length(const Vec3& a) { return std::sqrt(dot(a, a)); }
inline Vec3 cross(const Vec3& a, const Vec3& b) {
  return {(a.y * b.z) - (a.z * b.y), (a.z * b.x) - (a.x * b.z), (a.x * b.y) - (a.y * b.x)};
}
/// Zero stays zero.
inline Vec3 unit(const Vec3& a) { return (1 / std::max(length(a), 1e-300)) * a; }

/// A linear function of position, in the precision that the kernels use.
using FloatRow = std::array<float, 4>;

/// A linear function of position: a plane, or one row of a transform.
struct Row {
  Vec3 slope;
  double offset = 0;

  /// Zero at `point`.
  static Row through(const Vec3& point, const Vec3& slope) { return {slope, -dot(slope, point)}; }
  double operator()(const Vec3& point) const { return dot(slope, point) + offset; }
  [[nodiscard]] FloatRow floats() const {
    const auto [x, y, z] = slope.floats();
    return {x, y, z, static_cast<float>(offset)};
  }
  bool operator==(const Row&) const = default;
};

inline Row operator+(const Row& a, const Row& b) {
  return {a.slope + b.slope, a.offset + b.offset};
}
inline Row operator*(double k, const Row& a) { return {k * a.slope, k * a.offset}; }

struct Affine {
  Row x{{1, 0, 0}};
  Row y{{0, 1, 0}};
  Row z{{0, 0, 1}};

  /// Stretches, then moves.
  static Affine scaling(const Vec3& by, const Vec3& to = {}) {
    return {{{by.x, 0, 0}, to.x}, {{0, by.y, 0}, to.y}, {{0, 0, by.z}, to.z}};
  }
  Vec3 operator()(const Vec3& point) const { return {x(point), y(point), z(point)}; }
  [[nodiscard]] Vec3 origin() const { return {x.offset, y.offset, z.offset}; }
  /// The inverse transposed, without the translation: it turns normals.
  [[nodiscard]] Affine for_normals() const {
    const double scale = 1 / dot(x.slope, cross(y.slope, z.slope));
    return {{scale * cross(y.slope, z.slope)},
            {scale * cross(z.slope, x.slope)},
            {scale * cross(x.slope, y.slope)}};
  }
  [[nodiscard]] Affine inverse() const {
    const auto [a, b, c] = for_normals();
    return {Row::through(origin(), {a.slope.x, b.slope.x, c.slope.x}),
            Row::through(origin(), {a.slope.y, b.slope.y, c.slope.y}),
            Row::through(origin(), {a.slope.z, b.slope.z, c.slope.z})};
  }
  [[nodiscard]] std::array<FloatRow, 3> floats() const {
    return {x.floats(), y.floats(), z.floats()};
  }
  bool operator==(const Affine&) const = default;
};

/// First `b`, then `a`.
inline Row operator*(const Row& a, const Affine& b) {
  return (a.slope.x * b.x) + (a.slope.y * b.y) + (a.slope.z * b.z) + Row{{}, a.offset};
}
inline Affine operator*(const Affine& a, const Affine& b) { return {a.x * b, a.y * b, a.z * b}; }

struct Box {
  Vec3 centre;
  Vec3 half;

  [[nodiscard]] Vec3 corner(int index) const {
    return centre + Vec3{(index & 1) != 0 ? half.x : -half.x, (index & 2) != 0 ? half.y : -half.y,
                         (index & 4) != 0 ? half.z : -half.z};
  }
  bool operator==(const Box&) const = default;
};

/// Both ends are included.
struct Rect {
  int left = 0;
  int bottom = 0;
  int right = -1;
  int top = -1;

  [[nodiscard]] bool empty() const { return left > right || bottom > top; }
  [[nodiscard]] Rect within(const Rect& other) const {
    return {std::max(left, other.left), std::max(bottom, other.bottom),
            std::min(right, other.right), std::min(top, other.top)};
  }
  bool operator==(const Rect&) const = default;
};

}  // namespace sinew::raster
