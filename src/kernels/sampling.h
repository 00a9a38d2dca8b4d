#pragma once

#include <ATen/core/Tensor.h>

#include <cstdint>
#include <span>

#include "base/random.h"

namespace sinew::kernels {

/// offset + scale * Beta(alpha, beta).
struct ScaledBeta {
  double alpha = 1;
  double beta = 1;
  double scale = 1;
  double offset = 0;
};

/// `draws` values from each stream, float32 [streams * draws]. They are drawn on `device` if it
/// can, and otherwise lie on the CPU. The values, and what the streams give afterwards, are the
/// same either way.
at::Tensor beta_draws(std::span<Random> streams, std::int64_t draws, const ScaledBeta& law,
                      c10::Device device);

}  // namespace sinew::kernels
