#pragma once

#include <ATen/core/Tensor.h>

#include <utility>

#include "base/speedups.h"
#include "kernels/cuda/launch.h"
#include "kernels/fused_attention.h"
#include "kernels/rope.h"

/// The fast paths on a card. The operators in the folder above check their arguments, and come here
/// if `takes_kernels`. Types may be mixed; results have the types that the plain twins give.
namespace sinew::kernels::cuda {

/// Whether `speedup` is on, and the kernels can take every defined one of `tensors`.
bool takes_kernels(Speedup speedup, at::TensorList tensors);

/// Of x [S * R, W], with `gain` and `shift` [S, W] or [W]. `shift` may be undefined.
at::Tensor norm(const NormConstants& constants, const at::Tensor& x, const at::Tensor& gain,
                const at::Tensor& shift, at::ScalarType result_type);

/// x + gate * branch.
at::Tensor residual(const at::Tensor& x, const at::Tensor& branch, const at::Tensor& gate);

/// `residual` and `norm` of its result in one kernel, as {sum, normed}. `gate` may be
/// undefined. Records no gradient.
std::pair<at::Tensor, at::Tensor> residual_and_norm(const NormConstants& constants,
                                                    const at::Tensor& x, const at::Tensor& branch,
                                                    const at::Tensor& gate, const at::Tensor& gain,
                                                    const at::Tensor& shift,
                                                    at::ScalarType result_type);

/// As `takes_kernels`, for a tensor whose last axis is two halves, as in RoPE and gated
/// activations.
bool takes_halves(Speedup speedup, const at::Tensor& x);

at::Tensor activate(Activation activation, const at::Tensor& x);
at::Tensor activate_gated(Activation activation, const at::Tensor& gate_up);

at::Tensor rotate(const at::Tensor& x, const RopeTable& table);

/// Whether the queries lie on a card, and fused attention is on. `attend` then takes any shapes.
bool takes_attention(const at::Tensor& queries);
at::Tensor attend(const at::Tensor& queries, const AttentionKeys& keys);

}  // namespace sinew::kernels::cuda
