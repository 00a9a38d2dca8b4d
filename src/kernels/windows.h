#pragma once

#include <ATen/core/Tensor.h>

#include <cstdint>

/// What turns convolutions over time into products. Series are [B, T, C]: channels last.
namespace sinew::kernels {

/// Window i holds the steps from i * stride - padding on. Steps outside the series are zero.
struct Windowing {
  std::int64_t size = 1;
  std::int64_t stride = 1;
  std::int64_t padding = 0;

  [[nodiscard]] std::int64_t count(std::int64_t steps) const {
    return ((steps + (2 * padding) - size) / stride) + 1;
  }
};

/// [B, T, C] to [B, windows, C * size], each in the order of a Conv1d's flattened weight.
at::Tensor gather_windows(const at::Tensor& series, const Windowing& windowing);

/// Its adjoint: adds windows [B, windows, C * size] into a series [B, steps, C].
at::Tensor overlap_windows(const at::Tensor& windows, const Windowing& windowing,
                           std::int64_t steps);

namespace plain {

at::Tensor gather_windows(const at::Tensor& series, const Windowing& windowing);
at::Tensor overlap_windows(const at::Tensor& windows, const Windowing& windowing,
                           std::int64_t steps);

}  // namespace plain
}  // namespace sinew::kernels
