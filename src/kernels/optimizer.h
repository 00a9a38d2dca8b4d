#pragma once

#include <ATen/core/Tensor.h>

#include <cstdint>
#include <span>
#include <vector>

/// Unlike the other operators, these record no gradient.
namespace sinew::kernels {

struct AdamWStep {
  double lr = 0;
  double beta1 = 0;
  double beta2 = 0;
  double eps = 0;
  double weight_decay = 0;
  /// Multiplies the gradient first, which is how it is clipped.
  double grad_scale = 1;
  /// Counts from 1.
  std::int64_t step = 1;
  /// torch.optim.Adam's kind of decay: this multiple of the parameter joins the clipped gradient.
  double l2_decay = 0;
};

/// One step of torch.optim.AdamW, in place on all but `grad`. The four have one shape.
void adamw_update(const at::Tensor& parameter, const at::Tensor& grad, const at::Tensor& exp_avg,
                  const at::Tensor& exp_avg_sq, const AdamWStep& step);

/// The sum of the squares of all values. Undefined tensors count as zero.
double squared_norm(std::span<const at::Tensor> tensors);

/// Muon's five Newton-Schulz steps in float32: `matrix` with its singular values brought near 1.
/// Called from within at::parallel_for it uses one thread, which suits many small matrices best.
at::Tensor orthogonalize(const at::Tensor& matrix);
/// `orthogonalize` for float32 matrices on a card that `ascend::takes_grouped_products`, in as many
/// calls as one matrix needs.
std::vector<at::Tensor> orthogonalize_together(at::TensorList matrices);

/// Whether the card's multi-tensor Adam or AdamW divides the gradients and skips a step when told
/// to, as a probe finds. Ascend's accepts both arguments and ignores them.
bool has_fused_adam(c10::Device device, bool is_decoupled);

namespace plain {

void adamw_update(const at::Tensor& parameter, const at::Tensor& grad, const at::Tensor& exp_avg,
                  const at::Tensor& exp_avg_sq, const AdamWStep& step);
double squared_norm(std::span<const at::Tensor> tensors);
at::Tensor orthogonalize(const at::Tensor& matrix);

}  // namespace plain
}  // namespace sinew::kernels
