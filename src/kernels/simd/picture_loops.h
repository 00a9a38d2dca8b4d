#pragma once

#include <array>
#include <cstdint>

#include "kernels/simd/loops.h"

/// The vector loops under convolutions. Vectors run along the channels.
namespace sinew::kernels::simd {

/// The channels of a `TileTransform` are a multiple of this, which every vector size divides.
inline constexpr std::int64_t kTileChannelUnit = 16;

/// Maps one square of cells to another. Cells are listed row by row, and each has `channels`
/// values.
struct TileTransform {
  const float* const* from = nullptr;
  float* const* to = nullptr;
  std::int64_t channels = 0;
  /// Only `WinogradLoops::output` reads these three. The pointers may be null.
  const float* bias = nullptr;
  const float* const* residual = nullptr;
  bool relu = false;
};

/// Winograd's F(m x m, 3 x 3), where n = m + 2 (Lavin and Gray, 2016).
struct WinogradLoops {
  using Transform = void (*)(const TileTransform& tile);

  /// m.
  std::int64_t tile;
  /// n x n pixels to n x n terms.
  Transform input;
  /// 3 x 3 taps to n x n terms, and its transpose.
  Transform filter;
  Transform filter_backward;
  /// n x n terms to m x m pixels, and its transpose.
  Transform output;
  Transform output_backward;
};

struct Finish {
  /// These two may be null.
  const float* bias = nullptr;
  Input residual;
  bool relu = false;
};

struct PictureLoops {
  /// For tiles of 2 and of 4.
  std::array<WinogradLoops, 2> winograd;
  void (*finish)(Extent extent, Input from, const Finish& finish, Output to);
  /// The greatest of `count` cells. NaN stays NaN.
  void (*maximum)(const float* const* from, std::int64_t count, std::int64_t channels, float* to);
};

/// As `loops()`, for the same instruction set.
const PictureLoops* picture_loops();

}  // namespace sinew::kernels::simd
