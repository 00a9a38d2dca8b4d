#pragma once

#include <ATen/core/Tensor.h>

#include <cstdint>

namespace sinew {

enum class Resampling : std::uint8_t {
  /// Pillow's `BILINEAR`, which rounds after each of its two passes.
  kTriangle,
  /// TensorFlow's `lanczos3` with `antialias`, rounded once.
  kLanczos3,
};

/// Scales a contiguous uint8 [height, width, 3] picture. The filter widens when it shrinks.
at::Tensor resample(const at::Tensor& picture, int height, int width, Resampling filter);

}  // namespace sinew
