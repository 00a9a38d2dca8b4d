#pragma once

#include <ATen/core/Tensor.h>

#include <memory>

#include "kernels/product.h"

namespace sinew::kernels {

/// Whether this build has oneDNN, and it finds instructions for bfloat16 products on this CPU.
bool onednn_has_bf16();

/// Packs a contiguous weight for oneDNN's products in its type, float32 or bfloat16, or gives null
/// in a build without oneDNN.
std::unique_ptr<PackedWeight> pack_for_onednn(const at::Tensor& weight);

/// a [M, K] b [K, N] + bias, in float32; undefined in a build without oneDNN. Both have one of
/// those types, and are contiguous or the transpose of that. The bias is float32 or undefined.
at::Tensor multiply_with_onednn(const at::Tensor& a, const at::Tensor& b, const at::Tensor& bias);

}  // namespace sinew::kernels
