#pragma once

#include <ATen/core/Tensor.h>

#include <cstdint>
#include <vector>

/// Ascend's own operators, which libtorch_npu registers with LibTorch's dispatcher. They are called
/// by name, so no build needs the vendor's headers for them.
namespace sinew::kernels::ascend {

/// Whether `device` is of the kind that has them, and they are registered.
bool has_attention(c10::Device device);
bool has_grouped_products(c10::Device device);

/// Queries [S, L, H, D] attend to keys and values [S, K, Hkv, D], giving [S, L, H, D]. `visible` is
/// bool [S, L or 1, K], or undefined if all are.
at::Tensor attention(const at::Tensor& queries, const at::Tensor& keys, const at::Tensor& values,
                     const at::Tensor& visible);

inline constexpr std::int64_t kMostGroups = 128;

/// The product of each pair of matrices, whose shapes may differ. It records no gradient.
std::vector<at::Tensor> grouped_products(at::TensorList left, at::TensorList right);

/// Whether `--opt.npu_grouped_matmul` is on and a probe has matched plain products in float32,
/// which is noted for the run's record.
bool takes_grouped_products(c10::Device device);

}  // namespace sinew::kernels::ascend
