#pragma once

#include <ATen/core/Tensor.h>

#include <cstdint>
#include <span>

#include "device/placement.h"

namespace sinew::kernels {

/// Adds `scale * x down^T up^T` to the columns of a product from `first` on.
struct LowRank {
  /// [rank, K] and [columns, rank], both float32.
  at::Tensor down;
  at::Tensor up;
  std::int64_t first = 0;
  double scale = 1;
};

/// As `linear` with a weight and a bias that get no gradient, plus any number of `updates`.
///
/// The weight may have 16 bits at any precision, and no wider copy of it is kept. The updates are
/// added in place, and on the CPU always in float32. Without one that trains, x is not saved for
/// the backward pass.
at::Tensor frozen_linear(const at::Tensor& x, const at::Tensor& weight, const at::Tensor& bias,
                         std::span<const LowRank> updates, Precision precision = Precision::kFp32);

namespace plain {

at::Tensor frozen_linear(const at::Tensor& x, const at::Tensor& weight, const at::Tensor& bias,
                         std::span<const LowRank> updates, Precision precision = Precision::kFp32);

/// y [T, N], which is any product of x, plus the updates.
at::Tensor add_low_ranks(at::Tensor y, const at::Tensor& x, std::span<const LowRank> updates);

}  // namespace plain
}  // namespace sinew::kernels
