#pragma once

#include <ATen/core/Tensor.h>

#include <cstdint>

#include "device/placement.h"

/// The steps between a transformer's products. They compute what the operators of norm.h do, and on
/// the CPU they are those. On a card each is one kernel, whose result has the products' type.
namespace sinew::kernels {

enum class NormKind : std::uint8_t { kLayer, kRms, kScaledRms, kAdaptiveRms };

struct Norm {
  NormKind kind;
  /// The operator's weight or scale, and its bias or shift if it has one.
  at::Tensor gain;
  at::Tensor shift;
  double eps;
  /// Of the products that read the result.
  Precision precision;
};

at::Tensor apply_norm(const at::Tensor& x, const Norm& norm);

struct NormedSum {
  at::Tensor sum;
  at::Tensor normed;
};

/// x + gate * branch, and its norm. `gate` is as in `gated_residual`, or undefined.
NormedSum add_and_norm(const at::Tensor& x, const at::Tensor& branch, const at::Tensor& gate,
                       const Norm& norm);

}  // namespace sinew::kernels
