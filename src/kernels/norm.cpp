#include "kernels/norm.h"

#include <ATen/ATen.h>

#include <algorithm>

#include "device/ranges.h"
#include "kernels/cuda/operators.h"
#include "kernels/fast_path.h"

namespace sinew::kernels {
namespace {

/// The rows of x [S * R, W] in pieces that each use one row of a modulation, [S, W] or [W]. Where
/// threads outnumber those rows, each has several pieces, whose gradients are added afterwards.
class Pieces {
 public:
  Pieces(const at::Tensor& x, const at::Tensor& modulation)
      : width_(x.size(1)),
        groups_(modulation.numel() / width_),
        group_rows_(x.size(0) / groups_),
        splits_(divide_up(threads_for(x.numel()), groups_)) {}

  struct Piece {
    std::int64_t group;
    std::int64_t first_row;
    simd::Extent extent;
    /// Where this piece's sums lie in `new_sums`.
    std::int64_t sums_offset;
  };

  template <class Visit>
  void for_each(const Visit& visit) const {
    for_each_share({groups_ * splits_, divide_up(group_rows_, splits_) * width_}, [&](Range share) {
      for (std::int64_t index = share.begin; index < share.end; ++index) {
        const std::int64_t group = index % groups_;
        const Range rows = share_of(group_rows_, index / groups_, splits_);
        visit(Piece{
            group, (group * group_rows_) + rows.begin, {rows.size(), width_}, index * width_});
      }
    });
  }

  /// For `sum_of_parts` to turn into the gradient of `modulation`.
  [[nodiscard]] at::Tensor new_sums(const at::Tensor& modulation) const {
    return modulation.dim() == 1 ? allocate_zeros({splits_, width_})
                                 : allocate_zeros({splits_, groups_, width_});
  }

 private:
  std::int64_t width_;
  std::int64_t groups_;
  std::int64_t group_rows_;
  std::int64_t splits_;
};

void check_weight(const char* name, const at::Tensor& x, const at::Tensor& weight) {
  TORCH_CHECK(x.dim() == 2 && weight.dim() == 1 && weight.size(0) == x.size(1), name, ": x ",
              x.sizes(), " does not fit a weight or bias ", weight.sizes());
}

void check_modulation(const char* name, const at::Tensor& x, const at::Tensor& modulation) {
  TORCH_CHECK(x.dim() == 2 && modulation.dim() == 2 && modulation.size(1) == x.size(1) &&
                  modulation.size(0) > 0 && x.size(0) % modulation.size(0) == 0,
              name, ": x ", x.sizes(), " does not fit a modulation ", modulation.sizes());
}

/// Completes the constants in `norm` for one piece.
simd::Norm norm_of_piece(simd::Norm norm, simd::Input x, simd::Input gain,
                         const Pieces::Piece& piece) {
  norm.extent = piece.extent;
  norm.x = x.from(piece.first_row);
  norm.gain = gain[piece.group];
  return norm;
}

Tensors fused_norm_backward(const simd::Norm& norm, const at::Tensor& grad, const Tensors& inputs) {
  const simd::Loops& loops = *simd::loops();
  const Pieces pieces(inputs[0], inputs[1]);
  const at::Tensor grad_x = allocate(grad.sizes());
  const at::Tensor gain_sums = pieces.new_sums(inputs[1]);
  const at::Tensor shift_sums = pieces.new_sums(inputs[1]);
  const simd::Input x = input_rows(inputs[0]);
  const simd::Input gain = input_rows(inputs[1]);
  const simd::Input incoming = input_rows(grad);
  const simd::NormGradients all{output_rows(grad_x), output_rows(gain_sums).data,
                                output_rows(shift_sums).data};
  pieces.for_each([&](const Pieces::Piece& piece) {
    loops.norm_backward(
        norm_of_piece(norm, x, gain, piece), incoming.from(piece.first_row),
        {all.x.from(piece.first_row), all.gain + piece.sums_offset, all.shift + piece.sums_offset});
  });
  return {grad_x, sum_of_parts(gain_sums),
          inputs[2].defined() ? sum_of_parts(shift_sums) : at::Tensor()};
}

/// `norm` gives the constants. `shift` may be undefined.
at::Tensor fused_norm(const simd::Norm& norm, const at::Tensor& x, const at::Tensor& gain,
                      const at::Tensor& shift) {
  const simd::Loops& loops = *simd::loops();
  const Tensors inputs{with_dense_rows(x), with_dense_rows(gain), with_dense_rows(shift)};
  at::Tensor y = allocate(x.sizes());
  const simd::Input x_rows = input_rows(inputs[0]);
  const simd::Input gains = input_rows(inputs[1]);
  const simd::Input shifts = input_rows(inputs[2]);
  const simd::Output y_rows = output_rows(y);
  Pieces(x, gain).for_each([&](const Pieces::Piece& piece) {
    loops.norm(norm_of_piece(norm, x_rows, gains, piece), shifts.from(piece.group).data,
               y_rows.from(piece.first_row));
  });
  return with_gradient(std::move(y), inputs, [norm](const at::Tensor& grad, const Tensors& saved) {
    return fused_norm_backward(norm, grad, saved);
  });
}

Tensors gated_residual_backward(const at::Tensor& grad, const Tensors& inputs) {
  const simd::Loops& loops = *simd::loops();
  const Pieces pieces(grad, inputs[2]);
  const at::Tensor grad_branch = allocate(grad.sizes());
  const at::Tensor gate_sums = pieces.new_sums(inputs[2]);
  const simd::Input incoming = input_rows(grad);
  const simd::Input branch = input_rows(inputs[1]);
  const simd::Input gate = input_rows(inputs[2]);
  const simd::Output outgoing = output_rows(grad_branch);
  float* sums = output_rows(gate_sums).data;
  pieces.for_each([&](const Pieces::Piece& piece) {
    const std::int64_t row = piece.first_row;
    loops.gated_residual_backward(piece.extent, incoming.from(row), branch.from(row),
                                  gate[piece.group], outgoing.from(row), sums + piece.sums_offset);
  });
  return {grad, grad_branch, sum_of_parts(gate_sums)};
}

at::Tensor over_root_mean_square(const at::Tensor& x, double eps) {
  const at::Tensor wide = x.to(at::promote_types(x.scalar_type(), at::kFloat));
  return wide * at::rsqrt(wide.square().mean(-1, /*keepdim=*/true) + eps);
}

at::Tensor grouped_like(const at::Tensor& x, const at::Tensor& modulation) {
  return x.unflatten(0, {modulation.size(0), x.size(0) / modulation.size(0)});
}

}  // namespace

at::Tensor layer_norm(const at::Tensor& x, const at::Tensor& weight, const at::Tensor& bias,
                      double eps) {
  const OperatorRange range("sinew::layer_norm", {&x, &weight});
  check_weight("layer_norm", x, weight);
  if (bias.defined()) check_weight("layer_norm", x, bias);
  if (cuda::takes_kernels(Speedup::kFusedNorm, {x, weight, bias})) {
    return cuda::norm({.eps = static_cast<float>(eps), .centered = true}, x, weight, bias,
                      x.scalar_type());
  }
  if (!takes_fast_path(Speedup::kFusedNorm, {x, weight, bias})) {
    return plain::layer_norm(x, weight, bias, eps);
  }
  return fused_norm({.eps = static_cast<float>(eps), .centered = true}, x, weight, bias);
}

at::Tensor rms_norm(const at::Tensor& x, const at::Tensor& weight, double eps) {
  const OperatorRange range("sinew::rms_norm", {&x, &weight});
  check_weight("rms_norm", x, weight);
  if (cuda::takes_kernels(Speedup::kFusedNorm, {x, weight})) {
    return cuda::norm({.gain_offset = 1, .eps = static_cast<float>(eps)}, x, weight, {},
                      x.scalar_type());
  }
  if (!takes_fast_path(Speedup::kFusedNorm, {x, weight})) return plain::rms_norm(x, weight, eps);
  return fused_norm({.gain_offset = 1, .eps = static_cast<float>(eps)}, x, weight, {});
}

at::Tensor scaled_rms_norm(const at::Tensor& x, const at::Tensor& weight, double eps) {
  const OperatorRange range("sinew::scaled_rms_norm", {&x, &weight});
  check_weight("scaled_rms_norm", x, weight);
  if (cuda::takes_kernels(Speedup::kFusedNorm, {x, weight})) {
    return cuda::norm({.eps = static_cast<float>(eps)}, x, weight, {}, x.scalar_type());
  }
  if (!takes_fast_path(Speedup::kFusedNorm, {x, weight})) {
    return plain::scaled_rms_norm(x, weight, eps);
  }
  return fused_norm({.eps = static_cast<float>(eps)}, x, weight, {});
}

at::Tensor adaptive_rms_norm(const at::Tensor& x, const at::Tensor& scale, const at::Tensor& shift,
                             double eps) {
  const OperatorRange range("sinew::adaptive_rms_norm", {&x, &scale, &shift});
  check_modulation("adaptive_rms_norm", x, scale);
  TORCH_CHECK(shift.sizes() == scale.sizes(), "adaptive_rms_norm: scale and shift differ in shape");
  if (cuda::takes_kernels(Speedup::kFusedNorm, {x, scale, shift})) {
    return cuda::norm({.gain_offset = 1, .eps = static_cast<float>(eps)}, x, scale, shift,
                      x.scalar_type());
  }
  if (!takes_fast_path(Speedup::kFusedNorm, {x, scale, shift})) {
    return plain::adaptive_rms_norm(x, scale, shift, eps);
  }
  return fused_norm({.gain_offset = 1, .eps = static_cast<float>(eps)}, x, scale, shift);
}

at::Tensor gated_residual(const at::Tensor& x, const at::Tensor& branch, const at::Tensor& gate) {
  const OperatorRange range("sinew::gated_residual", {&x, &branch, &gate});
  check_modulation("gated_residual", x, gate);
  TORCH_CHECK(branch.sizes() == x.sizes(), "gated_residual: x and branch differ in shape");
  if (cuda::takes_kernels(Speedup::kFusedNorm, {x, branch, gate})) {
    return cuda::residual(x, branch, gate);
  }
  if (!takes_fast_path(Speedup::kFusedNorm, {x, branch, gate})) {
    return plain::gated_residual(x, branch, gate);
  }
  const simd::Loops& loops = *simd::loops();
  const Tensors inputs{with_dense_rows(x), with_dense_rows(branch), with_dense_rows(gate)};
  at::Tensor y = allocate(x.sizes());
  const simd::Input x_rows = input_rows(inputs[0]);
  const simd::Input branch_rows = input_rows(inputs[1]);
  const simd::Input gates = input_rows(inputs[2]);
  const simd::Output y_rows = output_rows(y);
  Pieces(x, gate).for_each([&](const Pieces::Piece& piece) {
    const std::int64_t row = piece.first_row;
    loops.gated_residual(piece.extent, x_rows.from(row), branch_rows.from(row), gates[piece.group],
                         y_rows.from(row));
  });
  return with_gradient(std::move(y), inputs, gated_residual_backward);
}

at::Tensor plain::layer_norm(const at::Tensor& x, const at::Tensor& weight, const at::Tensor& bias,
                             double eps) {
  return at::layer_norm(x, {x.size(-1)}, weight, bias, eps);
}

at::Tensor plain::rms_norm(const at::Tensor& x, const at::Tensor& weight, double eps) {
  const at::Tensor normed = over_root_mean_square(x, eps);
  return (normed * (1 + weight.type_as(normed))).type_as(x);
}

at::Tensor plain::scaled_rms_norm(const at::Tensor& x, const at::Tensor& weight, double eps) {
  const at::Tensor normed = over_root_mean_square(x, eps);
  return (normed * weight.type_as(normed)).type_as(x);
}

at::Tensor plain::adaptive_rms_norm(const at::Tensor& x, const at::Tensor& scale,
                                    const at::Tensor& shift, double eps) {
  const at::Tensor normed = grouped_like(over_root_mean_square(x, eps), scale);
  const at::Tensor gain = 1 + scale.unsqueeze(1).type_as(normed);
  return (normed * gain + shift.unsqueeze(1).type_as(normed)).flatten(0, 1).type_as(x);
}

at::Tensor plain::gated_residual(const at::Tensor& x, const at::Tensor& branch,
                                 const at::Tensor& gate) {
  return x + (grouped_like(branch, gate) * gate.unsqueeze(1)).flatten(0, 1);
}

}  // namespace sinew::kernels
