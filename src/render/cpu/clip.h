#pragma once

#include <array>
#include <cstdint>

#include "render/cpu/geometry.h"

namespace sinew::raster {

/// Corners are snapped to this fraction of a cell, as OpenGL's are.
inline constexpr int kSubcells = 256;
/// Nothing is drawn from farther out than this many cells, which keeps edges within 32 bits.
inline constexpr float kGuardBand = 8192;

struct ScreenPoint {
  std::int32_t x;
  std::int32_t y;
  /// 1 / w.
  float depth;
};

struct Polygon {
  std::array<ScreenPoint, 12> points;
  int size = 0;
};

/// x w, y w, w, and a value that is negative where a mirror does not show.
using ClipPoint = std::array<float, 4>;

/// The part of a triangle that is past `near`, within the guard band, and shown by the mirror.
Polygon clip_triangle(const std::array<ClipPoint, 3>& corners, float near);

}  // namespace sinew::raster
