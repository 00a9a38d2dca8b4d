#include "render/cpu/clip.h"

namespace sinew::raster {
namespace {

using ExactPoint = std::array<double, 4>;

struct Outline {
  /// Each cut adds one point to a convex outline. Rounding could make one add more.
  std::array<ExactPoint, 12> points;
  int size = 0;

  void add(const ExactPoint& point) {
    if (size < std::ssize(points)) points[size++] = point;
  }
};

/// Keeps the side where `height` is not negative.
void cut_outline(Outline& outline, const auto& height) {
  const auto is_kept = [&](const ExactPoint& point) { return height(point) >= 0; };
  if (std::all_of(outline.points.begin(), outline.points.begin() + outline.size, is_kept)) return;
  const Outline whole = outline;
  outline.size = 0;
  for (int i = 0; i < whole.size; ++i) {
    const ExactPoint& here = whole.points[i];
    const ExactPoint& next = whole.points[(i + 1) % whole.size];
    if (is_kept(here)) outline.add(here);
    if (is_kept(here) == is_kept(next)) continue;
    // Always from the inside out, so that two triangles cut their common edge at the same point.
    const ExactPoint& in = is_kept(here) ? here : next;
    const ExactPoint& out = is_kept(here) ? next : here;
    const double share = height(in) / (height(in) - height(out));
    ExactPoint crossing;
    for (int k = 0; k < 4; ++k) crossing[k] = in[k] + (share * (out[k] - in[k]));
    outline.add(crossing);
  }
}

}  // namespace

Polygon clip_triangle(const std::array<ClipPoint, 3>& corners, float near) {
  Outline outline;
  for (const auto& [x, y, w, shown] : corners) outline.add({x, y, w, shown});
  cut_outline(outline, [](const ExactPoint& point) { return point[3]; });
  cut_outline(outline, [&](const ExactPoint& point) { return point[2] - near; });
  for (const int axis : {0, 1}) {
    for (const int side : {-1, 1}) {
      cut_outline(outline, [&](const ExactPoint& point) {
        return (kGuardBand * point[2]) + (side * point[axis]);
      });
    }
  }
  Polygon polygon;
  for (; polygon.size < outline.size; ++polygon.size) {
    // The kernel's own arithmetic, so that a corner that was not cut lands where it does there.
    const ExactPoint& point = outline.points[polygon.size];
    const float depth = 1 / static_cast<float>(point[2]);
    const auto snap = [&](double value) {
      const float cells = static_cast<float>(value) * depth;
      return static_cast<std::int32_t>(
          std::lrint((std::abs(cells) <= kGuardBand + 1 ? cells : 0) * kSubcells));
    };
    polygon.points[polygon.size] = {snap(point[0]), snap(point[1]), depth};
  }
  return polygon;
}

}  // namespace sinew::raster
