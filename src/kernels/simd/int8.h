#pragma once

#include <array>
#include <cstddef>
#include <cstdint>

#include "kernels/simd/loops.h"

/// The vector loops of int8 products. docs/precision.md explains the arithmetic.
namespace sinew::kernels::simd {

/// This many consecutive inputs share a scale, in a row of activations or of a weight.
inline constexpr std::int64_t kInt8Group = 64;
/// A group is multiplied in quads: quad i holds its values i, 16 + i, 32 + i and 48 + i.
inline constexpr std::int64_t kInt8Quads = kInt8Group / 4;
/// No value, and no sum of a weight's two that are multiplied together, is scaled beyond this.
inline constexpr float kInt8Peak = 127;
/// Nor is the Euclidean norm of either half of a group. Rounding adds at most sqrt(32) / 2, which
/// leaves it under 181, so the dot product of two halves fits in 16 bits.
inline constexpr float kInt8Norm = 178;
/// Keeps the scale of zeros positive, and a group whose squares underflow within the limits.
inline constexpr float kInt8LeastScale = 1e-15F;
inline constexpr std::int64_t kInt8TileRows = 6;

/// Of activations, which lie as [tile, group, row of the tile]. The bytes are offset by 128.
struct QuantizedGroup {
  std::array<std::uint32_t, kInt8Quads> quads;
  float scale;
};

/// A weight lies as [panel, group, word, column of the panel], with these words: the quads, the
/// sum that cancels the activations' offset, and the scale.
inline constexpr std::int64_t kInt8Words = kInt8Quads + 2;

/// c = start + a b, for a `b` that fits the cache.
struct Int8Block {
  Extent extent;
  std::int64_t groups = 0;
  /// A row of `a` is a tile.
  Rows<const QuantizedGroup> a;
  const std::uint32_t* b = nullptr;
  Output c;
  /// Null for zero, a stride of 0 for a bias, or `c` to accumulate.
  Input start;
  /// Memory of the size of `b` to bring into the cache meanwhile. It need not be readable.
  const std::uint32_t* upcoming = nullptr;
};

struct Int8Loops {
  std::int64_t panel_width;
  /// Whole tiles but the last. A last group that is short is filled with zeros.
  void (*quantize_rows)(Extent extent, Input x, Rows<QuantizedGroup> tiles);
  /// One panel, from at most its width in rows of a weight.
  void (*quantize_panel)(Extent extent, Input weight, std::uint32_t* panel);
  void (*multiply)(const Int8Block& block);
};

enum class Int8Sums : std::uint8_t {
  kQuickest,
  /// On AVX2, the code for VNNI with that instruction emulated, so that it can be tested there.
  kAsWithVnni,
};

/// For the best instruction set of this CPU, or null in a build without Highway.
const Int8Loops* int8_loops(Int8Sums sums = Int8Sums::kQuickest);

}  // namespace sinew::kernels::simd
