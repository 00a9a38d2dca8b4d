#pragma once

#include <cstdint>

#include "kernels/simd/loops.h"

/// The vector loops under small perceptrons, whose operands are in the cache and need no packing.
namespace sinew::kernels::simd {

enum class MlpActivation : std::uint8_t { kTanh, kElu, kRelu };

/// c = start + a b.
struct SmallProduct {
  /// Of c. The rows of `b`, `start` and `c` have room for whole vectors.
  Extent extent;
  std::int64_t depth = 0;
  Matrix a;
  Input b;
  /// Null for zeros. It may be `c`, or have a stride of 0.
  Input start;
  Output c;
};

/// Rows have room for whole vectors here too.
struct MlpLoops {
  void (*multiply)(const SmallProduct& product);
  void (*activate)(MlpActivation activation, Extent extent, Output values);
  /// Takes `gradients` back through the activation that gave `activated`.
  void (*activate_backward)(MlpActivation activation, Extent extent, Input activated,
                            Output gradients);
  void (*add_rows)(Extent extent, Input rows, float* sums);
};

/// As `loops()`, for the same instruction set.
const MlpLoops* mlp_loops();

}  // namespace sinew::kernels::simd
