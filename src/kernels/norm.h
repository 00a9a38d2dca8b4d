#pragma once

#include <ATen/core/Tensor.h>

namespace sinew::kernels {

/// Normalises each row of x [T, W] to mean 0 and variance 1, then applies weight and bias [W].
at::Tensor layer_norm(const at::Tensor& x, const at::Tensor& weight, const at::Tensor& bias,
                      double eps);

/// Gemma's norm: each row of x [T, W] over its root mean square, times 1 + weight [W].
at::Tensor rms_norm(const at::Tensor& x, const at::Tensor& weight, double eps);

/// Llama's norm: each row of x [T, W] over its root mean square, times weight [W].
at::Tensor scaled_rms_norm(const at::Tensor& x, const at::Tensor& weight, double eps);

/// Each row of x [S * R, W] over its root mean square, times 1 + scale, plus shift. Every row of
/// scale and shift [S, W] serves R consecutive rows of x.
at::Tensor adaptive_rms_norm(const at::Tensor& x, const at::Tensor& scale, const at::Tensor& shift,
                             double eps);

/// x + gate * branch. Every row of gate [S, W] serves R consecutive rows of the others [S * R, W].
at::Tensor gated_residual(const at::Tensor& x, const at::Tensor& branch, const at::Tensor& gate);

namespace plain {

at::Tensor layer_norm(const at::Tensor& x, const at::Tensor& weight, const at::Tensor& bias,
                      double eps);
at::Tensor rms_norm(const at::Tensor& x, const at::Tensor& weight, double eps);
at::Tensor scaled_rms_norm(const at::Tensor& x, const at::Tensor& weight, double eps);
at::Tensor adaptive_rms_norm(const at::Tensor& x, const at::Tensor& scale, const at::Tensor& shift,
                             double eps);
at::Tensor gated_residual(const at::Tensor& x, const at::Tensor& branch, const at::Tensor& gate);

}  // namespace plain
}  // namespace sinew::kernels
