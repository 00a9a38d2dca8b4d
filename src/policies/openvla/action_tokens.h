#pragma once

#include <ATen/core/Tensor.h>

#include <cstdint>

namespace sinew::openvla {

/// Normalised action values as the last tokens of the text's vocabulary, in falling order.
struct ActionTokens {
  /// One past the highest action token.
  std::int64_t end = 32000;
  /// Evenly spaced edges from -1 to 1. There is one centre fewer.
  std::int64_t edges = 256;

  /// int64 of the same shape, on the CPU. Values beyond -1..1 are clipped.
  [[nodiscard]] at::Tensor encode(const at::Tensor& values) const;
  /// float64 centres, on the device of `ids`. Any other token stands for the nearer end.
  [[nodiscard]] at::Tensor decode(const at::Tensor& ids) const;
};

}  // namespace sinew::openvla
