#include "kernels/cuda/operators.h"

#include <ATen/ATen.h>

#include "kernels/cuda/tensors.h"
#include "kernels/fast_path.h"

namespace sinew::kernels::cuda {
namespace {

int row_count(const at::Tensor& x) { return static_cast<int>(x.size(0)); }

/// The rows of x that each row of `modulation` serves.
int group_rows(const at::Tensor& x, const at::Tensor& modulation) {
  return modulation.defined() ? static_cast<int>(x.numel() / modulation.numel()) : 1;
}

at::Tensor new_like(const at::Tensor& x, at::ScalarType type) {
  return at::empty(x.sizes(), x.options().dtype(type));
}

RowStatistics* statistics_in(const at::Tensor& tensor) {
  return tensor.defined() ? static_cast<RowStatistics*>(tensor.data_ptr()) : nullptr;
}

at::ScalarType type_of_sum(const at::Tensor& x, const at::Tensor& branch, const at::Tensor& gate) {
  const at::ScalarType type = at::promote_types(x.scalar_type(), branch.scalar_type());
  return gate.defined() ? at::promote_types(type, gate.scalar_type()) : type;
}

/// Of tensors with aligned rows.
GatedSum gated_sum(const at::Tensor& x, const at::Tensor& branch, const at::Tensor& gate) {
  return {rows_of(x), rows_of(branch), rows_of(gate), group_rows(branch, gate)};
}

at::Tensor add_gated(const at::Tensor& x, const at::Tensor& branch, const at::Tensor& gate,
                     at::ScalarType type) {
  at::Tensor sum = new_like(branch, type);
  launch(ResidualKernel{row_count(sum), packs_in(sum.size(1)), gated_sum(x, branch, gate),
                        rows_of(sum)},
         sum.device());
  return sum;
}

/// In the shape of `modulation`: the sums of grad * factor over the rows that each of its rows
/// serves, and those of grad if `with_plain_sums`.
std::pair<at::Tensor, at::Tensor> column_sums(const at::Tensor& grad, const at::Tensor& factor,
                                              const at::Tensor& statistics,
                                              const at::Tensor& modulation, bool with_plain_sums) {
  const std::int64_t width = grad.size(1);
  ColumnSumsKernel kernel{.groups = static_cast<int>(modulation.numel() / width),
                          .group_rows = group_rows(grad, modulation),
                          .packs = packs_in(width),
                          .grad = rows_of(grad),
                          .factor = rows_of(factor),
                          .statistics = statistics_in(statistics)};
  const std::int64_t kinds = with_plain_sums ? 2 : 1;
  const at::Tensor pieces =
      at::empty({kinds, kernel.groups * kernel.pieces(), width}, grad.options().dtype(at::kFloat));
  kernel.product_sums = rows_of(pieces[0]);
  if (with_plain_sums) kernel.grad_sums = rows_of(pieces[1]);
  launch(kernel, grad.device());
  const at::Tensor sums = pieces.unflatten(1, {kernel.groups, -1}).sum(2);
  return {sums[0].view_as(modulation),
          with_plain_sums ? sums[1].view_as(modulation) : at::Tensor()};
}

/// `inputs` are x, gain and shift.
Tensors norm_backward(const NormConstants& constants, const at::Tensor& statistics,
                      const at::Tensor& grad, const Tensors& inputs) {
  const at::Tensor& x = inputs[0];
  const at::Tensor& gain = inputs[1];
  Tensors gradients(3);
  if (x.requires_grad()) {
    gradients[0] = new_like(x, x.scalar_type());
    launch(NormBackwardKernel{row_count(x), packs_in(x.size(1)), group_rows(x, gain), constants,
                              rows_of(x), rows_of(gain), rows_of(grad), statistics_in(statistics),
                              rows_of(gradients[0])},
           x.device());
  }
  if (gain.requires_grad() || inputs[2].requires_grad()) {
    std::tie(gradients[1], gradients[2]) =
        column_sums(grad, x, statistics, gain, inputs[2].defined());
  }
  return gradients;
}

at::Tensor apply_activation(Activation activation, bool is_gated, const at::Tensor& input) {
  const at::Tensor x = with_aligned_rows(input);
  at::Tensor y = at::empty({x.size(0), x.size(1) / (is_gated ? 2 : 1)}, x.options());
  const int rows = row_count(y);
  const int packs = packs_in(y.size(1));
  launch(ActivationKernel{rows, packs, activation, is_gated, rows_of(x), rows_of(y)}, x.device());
  return with_gradient(std::move(y), x, [=](const at::Tensor& grad, const Tensors& inputs) {
    const at::Tensor incoming = with_aligned_rows(grad);
    const at::Tensor grad_x = new_like(inputs[0], inputs[0].scalar_type());
    launch(ActivationBackwardKernel{rows, packs, activation, is_gated, rows_of(inputs[0]),
                                    rows_of(incoming), rows_of(grad_x)},
           grad.device());
    return Tensors{grad_x};
  });
}

at::Tensor turn(const at::Tensor& input, const RopeTable& table, float direction) {
  const at::Tensor x = with_aligned_rows(input);
  at::Tensor y = new_like(x, x.scalar_type());
  launch(RopeKernel{row_count(x), static_cast<int>(x.size(1)), packs_in(x.size(2) / 2), direction,
                    rows_of(x), rows_of(table.cos), rows_of(table.sin), rows_of(y)},
         x.device());
  return y;
}

constexpr const char* kUnsuitedRows =
    "the card's kernels take only rows of floats whose length is a multiple of 8";

}  // namespace

bool takes_kernels(Speedup speedup, at::TensorList tensors) {
  return launcher_of(tensors.front().device()) != nullptr &&
         applies(speedup, suits_kernels(tensors), kUnsuitedRows);
}

bool takes_halves(Speedup speedup, const at::Tensor& x) {
  return launcher_of(x.device()) != nullptr &&
         applies(speedup, suits_kernels(x) && x.size(-1) / 2 % kPackSize == 0, kUnsuitedRows);
}

at::Tensor norm(const NormConstants& constants, const at::Tensor& x, const at::Tensor& gain,
                const at::Tensor& shift, at::ScalarType result_type) {
  const Tensors inputs{with_aligned_rows(x), with_aligned_rows(gain), with_aligned_rows(shift)};
  at::Tensor normed = new_like(x, result_type);
  const at::Tensor statistics = at::GradMode::is_enabled()
                                    ? at::empty({x.size(0), 2}, x.options().dtype(at::kFloat))
                                    : at::Tensor();
  launch(NormKernel{.rows = row_count(x),
                    .packs = packs_in(x.size(1)),
                    .group_rows = group_rows(x, gain),
                    .constants = constants,
                    .input = {.x = rows_of(inputs[0])},
                    .gain = rows_of(inputs[1]),
                    .shift = rows_of(inputs[2]),
                    .normed = rows_of(normed),
                    .statistics = statistics_in(statistics)},
         x.device());
  return with_gradient(
      std::move(normed), inputs, [=](const at::Tensor& grad, const Tensors& saved) {
        return norm_backward(constants, statistics, with_aligned_rows(grad), saved);
      });
}

at::Tensor residual(const at::Tensor& x, const at::Tensor& branch, const at::Tensor& gate) {
  const Tensors inputs{with_aligned_rows(x), with_aligned_rows(branch), with_aligned_rows(gate)};
  at::Tensor sum = add_gated(inputs[0], inputs[1], inputs[2], type_of_sum(x, branch, gate));
  return with_gradient(std::move(sum), inputs, [](const at::Tensor& grad, const Tensors& saved) {
    const at::Tensor incoming = with_aligned_rows(grad);
    Tensors gradients{grad, add_gated({}, incoming, saved[2], saved[1].scalar_type()), {}};
    if (saved[2].requires_grad()) {
      gradients[2] = column_sums(incoming, saved[1], {}, saved[2], false).first;
    }
    return gradients;
  });
}

std::pair<at::Tensor, at::Tensor> residual_and_norm(const NormConstants& constants,
                                                    const at::Tensor& x, const at::Tensor& branch,
                                                    const at::Tensor& gate, const at::Tensor& gain,
                                                    const at::Tensor& shift,
                                                    at::ScalarType result_type) {
  const Tensors inputs{with_aligned_rows(x), with_aligned_rows(branch), with_aligned_rows(gate),
                       with_aligned_rows(gain), with_aligned_rows(shift)};
  const at::Tensor sum = new_like(x, type_of_sum(x, branch, gate));
  const at::Tensor normed = new_like(x, result_type);
  launch(NormKernel{.rows = row_count(x),
                    .packs = packs_in(x.size(1)),
                    .group_rows = group_rows(x, gain),
                    .constants = constants,
                    .input = gated_sum(inputs[0], inputs[1], inputs[2]),
                    .gain = rows_of(inputs[3]),
                    .shift = rows_of(inputs[4]),
                    .normed = rows_of(normed),
                    .kept_input = rows_of(sum)},
         x.device());
  return {sum, normed};
}

at::Tensor activate(Activation activation, const at::Tensor& x) {
  return apply_activation(activation, /*is_gated=*/false, x);
}

at::Tensor activate_gated(Activation activation, const at::Tensor& gate_up) {
  return apply_activation(activation, /*is_gated=*/true, gate_up);
}

at::Tensor rotate(const at::Tensor& x, const RopeTable& table) {
  const RopeTable rows{with_aligned_rows(table.cos), with_aligned_rows(table.sin)};
  return with_gradient(turn(x, rows, 1), x,
                       [rows](const at::Tensor& grad, const Tensors& /*inputs*/) {
                         return Tensors{turn(grad, rows, -1)};
                       });
}

}  // namespace sinew::kernels::cuda
