#include "kernels/activation.h"

#include <ATen/ATen.h>

#include "device/ranges.h"
#include "kernels/cuda/operators.h"
#include "kernels/fast_path.h"

namespace sinew::kernels {
namespace {

/// Runs an activation's loops over x, giving `columns` values a row.
at::Tensor activate(const at::Tensor& x, std::int64_t columns, decltype(simd::Loops::gelu) forward,
                    decltype(simd::Loops::gelu_backward) backward) {
  const at::Tensor dense = with_dense_rows(x);
  const simd::Extent extent{x.size(0), columns};
  at::Tensor y = allocate({extent.rows, columns});
  for_each_share(extent, [&](Range rows) {
    forward({rows.size(), columns}, input_rows(dense).from(rows.begin),
            output_rows(y).from(rows.begin));
  });
  return with_gradient(std::move(y), dense, [=](const at::Tensor& grad, const Tensors& inputs) {
    const at::Tensor grad_x = allocate(inputs[0].sizes());
    for_each_share(extent, [&](Range rows) {
      backward({rows.size(), columns}, input_rows(grad).from(rows.begin),
               input_rows(inputs[0]).from(rows.begin), output_rows(grad_x).from(rows.begin));
    });
    return Tensors{grad_x};
  });
}

}  // namespace

at::Tensor gelu(const at::Tensor& x) {
  const OperatorRange range("sinew::gelu", {&x});
  TORCH_CHECK(x.dim() == 2, "gelu: x is ", x.sizes());
  if (cuda::takes_kernels(Speedup::kFusedActivation, x)) {
    return cuda::activate(cuda::Activation::kGelu, x);
  }
  if (!takes_fast_path(Speedup::kFusedActivation, x)) return plain::gelu(x);
  return activate(x, x.size(1), simd::loops()->gelu, simd::loops()->gelu_backward);
}

at::Tensor gelu_tanh(const at::Tensor& x) {
  const OperatorRange range("sinew::gelu_tanh", {&x});
  TORCH_CHECK(x.dim() == 2, "gelu_tanh: x is ", x.sizes());
  if (cuda::takes_kernels(Speedup::kFusedActivation, x)) {
    return cuda::activate(cuda::Activation::kGeluTanh, x);
  }
  if (!takes_fast_path(Speedup::kFusedActivation, x)) return plain::gelu_tanh(x);
  return activate(x, x.size(1), simd::loops()->gelu_tanh, simd::loops()->gelu_tanh_backward);
}

at::Tensor gated_gelu_tanh(const at::Tensor& gate_up) {
  const OperatorRange range("sinew::gated_gelu_tanh", {&gate_up});
  TORCH_CHECK(gate_up.dim() == 2 && gate_up.size(1) % 2 == 0, "gated_gelu_tanh: gate_up is ",
              gate_up.sizes());
  if (cuda::takes_halves(Speedup::kFusedActivation, gate_up)) {
    return cuda::activate_gated(cuda::Activation::kGeluTanh, gate_up);
  }
  if (!takes_fast_path(Speedup::kFusedActivation, gate_up)) return plain::gated_gelu_tanh(gate_up);
  return activate(gate_up, gate_up.size(1) / 2, simd::loops()->gated_gelu,
                  simd::loops()->gated_gelu_backward);
}

at::Tensor gated_silu(const at::Tensor& gate_up) {
  const OperatorRange range("sinew::gated_silu", {&gate_up});
  TORCH_CHECK(gate_up.dim() == 2 && gate_up.size(1) % 2 == 0, "gated_silu: gate_up is ",
              gate_up.sizes());
  if (cuda::takes_halves(Speedup::kFusedActivation, gate_up)) {
    return cuda::activate_gated(cuda::Activation::kSilu, gate_up);
  }
  if (!takes_fast_path(Speedup::kFusedActivation, gate_up)) return plain::gated_silu(gate_up);
  return activate(gate_up, gate_up.size(1) / 2, simd::loops()->gated_silu,
                  simd::loops()->gated_silu_backward);
}

at::Tensor plain::gelu(const at::Tensor& x) { return at::gelu(x); }

at::Tensor plain::gelu_tanh(const at::Tensor& x) { return at::gelu(x, "tanh"); }

at::Tensor plain::gated_gelu_tanh(const at::Tensor& gate_up) {
  const Tensors halves = gate_up.chunk(2, -1);
  return at::gelu(halves[0], "tanh") * halves[1];
}

at::Tensor plain::gated_silu(const at::Tensor& gate_up) {
  const Tensors halves = gate_up.chunk(2, -1);
  return at::silu(halves[0]) * halves[1];
}

}  // namespace sinew::kernels
