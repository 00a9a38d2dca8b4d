#pragma once

#include <ATen/core/Tensor.h>

#include <cstdint>

#include "layers/parameters.h"

// How a vision transformer's pictures become a square grid of tokens.
namespace sinew {

/// [N, H, W, 3] to [N * grid * grid, 3 * patch * patch], in the order of a convolution's weight.
at::Tensor cut_patches(const at::Tensor& pictures, std::int64_t grid, std::int64_t patch);

/// For a position table [..., grid * grid, width]. Each channel starts as a slow wave across the
/// picture. With little data, a model learns where things are far sooner from these than from
/// independent draws.
Initializer smooth_positions(std::int64_t grid);

}  // namespace sinew
