#pragma once

#include <ATen/core/Tensor.h>

#include <cstdint>

namespace sinew::kernels {

struct GroupNorm {
  std::int64_t groups = 1;
  /// [C].
  at::Tensor gain;
  at::Tensor bias;
  double eps = 1e-5;
};

/// Feature-wise linear modulation: scale * x + shift. Each is [B, C], or undefined.
struct Film {
  at::Tensor scale;
  at::Tensor shift;
};

/// Of x [B, T, C]: a norm over each sample's steps and each group's channels, Mish, and `film`.
at::Tensor group_norm_mish(const at::Tensor& x, const GroupNorm& norm, const Film& film = {});

namespace plain {

at::Tensor group_norm_mish(const at::Tensor& x, const GroupNorm& norm, const Film& film = {});

}  // namespace plain
}  // namespace sinew::kernels
