#pragma once

#include <ATen/core/Tensor.h>

namespace sinew::kernels {

/// GELU itself, x times the normal distribution function, of x [T, M].
at::Tensor gelu(const at::Tensor& x);

/// GELU in its tanh form, of x [T, M].
at::Tensor gelu_tanh(const at::Tensor& x);

/// gelu_tanh(gate) * up [T, M], from gate_up [T, 2 M], whose first M columns are the gate.
at::Tensor gated_gelu_tanh(const at::Tensor& gate_up);

/// silu(gate) * up [T, M], from gate_up [T, 2 M], whose first M columns are the gate.
at::Tensor gated_silu(const at::Tensor& gate_up);

namespace plain {

at::Tensor gelu(const at::Tensor& x);
at::Tensor gelu_tanh(const at::Tensor& x);
at::Tensor gated_gelu_tanh(const at::Tensor& gate_up);
at::Tensor gated_silu(const at::Tensor& gate_up);

}  // namespace plain
}  // namespace sinew::kernels
