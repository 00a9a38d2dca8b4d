#pragma once

#include <ATen/core/Tensor.h>

#include <cstdint>

namespace sinew::kernels {

/// Of each token's angles: float32 [T, D], whose two halves are equal.
struct RopeTable {
  at::Tensor cos;
  at::Tensor sin;
};

/// For positions int64 [T], on their device. The arithmetic is float32, as in transformers' Gemma.
RopeTable make_rope_table(const at::Tensor& positions, std::int64_t head_dim, double base);

/// Rotates dimension i of every head of x [T, H, D] with dimension i + D / 2.
at::Tensor apply_rope(const at::Tensor& x, const RopeTable& table);

namespace plain {

at::Tensor apply_rope(const at::Tensor& x, const RopeTable& table);

}  // namespace plain
}  // namespace sinew::kernels
