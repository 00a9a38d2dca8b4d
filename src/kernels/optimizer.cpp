#include "kernels/optimizer.h"

#include <ATen/ATen.h>

#include <algorithm>
#include <cmath>
#include <numeric>
#include <utility>

#include "device/probes.h"
#include "device/ranges.h"
#include "kernels/ascend.h"
#include "kernels/fast_path.h"
#include "kernels/product.h"

namespace sinew::kernels {
namespace {

// Muon's iteration: x becomes (kLinear + kCubic g + kQuintic g g) x, where g = x x^T.
constexpr int kNewtonSchulzSteps = 5;
constexpr float kNewtonSchulzLinear = 3.4445F;
constexpr float kNewtonSchulzCubic = -4.7750F;
constexpr float kNewtonSchulzQuintic = 2.0315F;
constexpr double kSmallestNorm = 1e-7;

double bias_correction(double beta, std::int64_t step) {
  return 1 - std::pow(beta, static_cast<double>(step));
}

/// A step with gradients that are four times too large, and then one that must be left out.
at::Tensor probed_adam_steps(Operands& operands, bool is_decoupled) {
  constexpr AdamWStep kStep{
      .lr = 0.5, .beta1 = 0.5, .beta2 = 0.75, .eps = 0.25, .grad_scale = 0.25};
  const at::Tensor value = operands({32});
  const at::Tensor gradient = operands({32});
  const at::Tensor mean = at::zeros_like(value);
  const at::Tensor mean_square = at::zeros_like(value);
  if (operands.is_reference()) {
    plain::adamw_update(value, gradient, mean, mean_square, kStep);
    return at::cat({value, mean, mean_square});
  }
  const auto scalar = [&](double number) { return at::full({}, number, value.options()); };
  for (const double skips : {0, 1}) {
    if (is_decoupled) {
      at::_fused_adamw_({value}, {gradient}, {mean}, {mean_square}, {}, {scalar(1)}, kStep.lr,
                        kStep.beta1, kStep.beta2, 0, kStep.eps, /*amsgrad=*/false,
                        /*maximize=*/false, scalar(1 / kStep.grad_scale), scalar(skips));
    } else {
      at::_fused_adam_({value}, {gradient}, {mean}, {mean_square}, {}, {scalar(1)}, kStep.lr,
                       kStep.beta1, kStep.beta2, 0, kStep.eps, /*amsgrad=*/false,
                       /*maximize=*/false, scalar(1 / kStep.grad_scale), scalar(skips));
    }
  }
  return at::cat({value, mean, mean_square});
}

/// For x [M, N] with M <= N, contiguous and of norm 1. It is overwritten.
at::Tensor newton_schulz(at::Tensor x) {
  const std::int64_t side = x.size(0);
  const std::int64_t length = x.size(1);
  at::Tensor next = allocate(x.sizes());
  const at::Tensor squares = allocate({2, side * side});
  const simd::Output gram{output_rows(squares)[0], side};
  const simd::Output factor{output_rows(squares)[1], side};
  for (int step = 0; step < kNewtonSchulzSteps; ++step) {
    const simd::Matrix current = simd::Matrix::of({x.const_data_ptr<float>(), length});
    multiply({{side, side}, length, current, current.transposed(), gram});
    multiply({{side, side}, side, simd::Matrix::of(gram), simd::Matrix::of(gram), factor});
#pragma omp simd
    for (std::int64_t i = 0; i < side * side; ++i) {
      factor.data[i] =
          (kNewtonSchulzCubic * gram.data[i]) + (kNewtonSchulzQuintic * factor.data[i]);
    }
    for (std::int64_t i = 0; i < side; ++i) factor[i][i] += kNewtonSchulzLinear;
    multiply({{side, length}, side, simd::Matrix::of(factor), current, output_rows(next)});
    std::swap(x, next);
  }
  return x;
}

at::Tensor transposed_copy(const at::Tensor& matrix) {
  at::Tensor copy = allocate({matrix.size(1), matrix.size(0)});
  simd::loops()->transpose({matrix.size(0), matrix.size(1)}, input_rows(matrix), output_rows(copy));
  return copy;
}

}  // namespace

void adamw_update(const at::Tensor& parameter, const at::Tensor& grad, const at::Tensor& exp_avg,
                  const at::Tensor& exp_avg_sq, const AdamWStep& step) {
  const OperatorRange range("sinew::adamw_update", {&parameter});
  TORCH_CHECK(grad.sizes() == parameter.sizes() && exp_avg.sizes() == parameter.sizes() &&
                  exp_avg_sq.sizes() == parameter.sizes() && step.step >= 1,
              "adamw_update: the shapes differ, or the step is below 1");
  if (!takes_fast_path(Speedup::kFusedOptimizer, {parameter, grad, exp_avg, exp_avg_sq}) ||
      !parameter.is_contiguous() || !exp_avg.is_contiguous() || !exp_avg_sq.is_contiguous()) {
    plain::adamw_update(parameter, grad, exp_avg, exp_avg_sq, step);
    return;
  }
  const at::Tensor dense_grad = grad.contiguous();
  const simd::AdamW update{
      .parameter = parameter.mutable_data_ptr<float>(),
      .grad = dense_grad.const_data_ptr<float>(),
      .exp_avg = exp_avg.mutable_data_ptr<float>(),
      .exp_avg_sq = exp_avg_sq.mutable_data_ptr<float>(),
      .grad_scale = static_cast<float>(step.grad_scale),
      .l2_decay = static_cast<float>(step.l2_decay),
      .decay = static_cast<float>(1 - (step.lr * step.weight_decay)),
      .one_minus_beta1 = static_cast<float>(1 - step.beta1),
      .beta2 = static_cast<float>(step.beta2),
      .one_minus_beta2 = static_cast<float>(1 - step.beta2),
      .step_size = static_cast<float>(step.lr / bias_correction(step.beta1, step.step)),
      .correction = static_cast<float>(1 / std::sqrt(bias_correction(step.beta2, step.step))),
      .eps = static_cast<float>(step.eps)};
  for_each_share({parameter.numel(), 1},
                 [&](Range values) { simd::loops()->adamw(update, values.begin, values.end); });
  // As after any change in place, a graph that saved the old values must refuse to run.
  if (!parameter.is_inference()) parameter.unsafeGetTensorImpl()->bump_version();
}

double squared_norm(std::span<const at::Tensor> tensors) {
  const OperatorRange range("sinew::squared_norm", {});
  if (!takes_fast_path(Speedup::kFusedOptimizer, {tensors.data(), tensors.size()})) {
    return plain::squared_norm(tensors);
  }
  double total = 0;
  for (const at::Tensor& tensor : tensors) {
    if (!tensor.defined()) continue;
    const at::Tensor dense = tensor.contiguous();
    const std::int64_t parts = threads_for(dense.numel() / 4);
    std::vector<double> sums(parts);
    for_each_part(parts, [&](std::int64_t part) {
      const Range values = share_of(dense.numel(), part, parts);
      sums[part] = simd::loops()->sum_of_squares(dense.const_data_ptr<float>() + values.begin,
                                                 values.size());
    });
    total = std::accumulate(sums.begin(), sums.end(), total);
  }
  return total;
}

at::Tensor orthogonalize(const at::Tensor& matrix) {
  const OperatorRange range("sinew::orthogonalize", {&matrix});
  TORCH_CHECK(matrix.dim() == 2, "orthogonalize: the matrix is ", matrix.sizes());
  if (!takes_fast_path(Speedup::kFusedOptimizer, matrix)) return plain::orthogonalize(matrix);
  const at::NoGradGuard no_grad;
  const at::Tensor dense = matrix.contiguous();
  const double norm =
      std::sqrt(simd::loops()->sum_of_squares(dense.const_data_ptr<float>(), dense.numel()));
  const at::Tensor unit = dense * (1 / std::max(norm, kSmallestNorm));
  if (matrix.size(0) <= matrix.size(1)) return newton_schulz(unit);
  return transposed_copy(newton_schulz(transposed_copy(unit)));
}

Tensors orthogonalize_together(at::TensorList matrices) {
  const at::NoGradGuard no_grad;
  const auto is_tall = [](const at::Tensor& matrix) { return matrix.size(0) > matrix.size(1); };
  Tensors x;
  for (const at::Tensor& matrix : matrices) {
    const at::Tensor wide = (is_tall(matrix) ? matrix.t() : matrix).contiguous();
    x.push_back(wide / wide.norm().clamp_min(kSmallestNorm));
  }
  for (int step = 0; step < kNewtonSchulzSteps; ++step) {
    Tensors transposed;
    for (const at::Tensor& each : x) transposed.push_back(each.t());
    const Tensors grams = ascend::grouped_products(x, transposed);
    const Tensors factors = ascend::grouped_products(grams, grams);
    at::_foreach_mul_(factors, kNewtonSchulzQuintic);
    at::_foreach_add_(factors, grams, kNewtonSchulzCubic);
    Tensors next = ascend::grouped_products(factors, x);
    at::_foreach_add_(next, x, kNewtonSchulzLinear);
    x = std::move(next);
  }
  for (std::size_t i = 0; i < x.size(); ++i) {
    if (is_tall(matrices[i])) x[i] = x[i].t().contiguous();
  }
  return x;
}

bool has_fused_adam(c10::Device device, bool is_decoupled) {
  static RememberedProbes of_adam("LibTorch's fused Adam");
  static RememberedProbes of_adamw("LibTorch's fused AdamW");
  return (is_decoupled ? of_adamw : of_adam).passes(device, at::kFloat, Pass::kForward, [&] {
    return probe(device, at::kFloat, Pass::kForward,
                 [&](Operands& operands) { return probed_adam_steps(operands, is_decoupled); });
  });
}

void plain::adamw_update(const at::Tensor& parameter, const at::Tensor& grad,
                         const at::Tensor& exp_avg, const at::Tensor& exp_avg_sq,
                         const AdamWStep& step) {
  const at::NoGradGuard no_grad;
  const at::Tensor scaled = grad * step.grad_scale;
  if (step.l2_decay != 0) scaled.add_(parameter, step.l2_decay);
  parameter.mul_(1 - (step.lr * step.weight_decay));
  exp_avg.lerp_(scaled, 1 - step.beta1);
  exp_avg_sq.mul_(step.beta2).addcmul_(scaled, scaled, 1 - step.beta2);
  const at::Tensor divisor =
      (exp_avg_sq.sqrt() / std::sqrt(bias_correction(step.beta2, step.step))).add_(step.eps);
  parameter.addcdiv_(exp_avg, divisor, -step.lr / bias_correction(step.beta1, step.step));
}

double plain::squared_norm(std::span<const at::Tensor> tensors) {
  const at::NoGradGuard no_grad;
  Tensors norms;
  for (const at::Tensor& tensor : tensors) {
    if (tensor.defined()) norms.push_back(at::linalg_vector_norm(tensor).to(at::kFloat));
  }
  return norms.empty() ? 0 : at::stack(norms).cpu().to(at::kDouble).square().sum().item<double>();
}

at::Tensor plain::orthogonalize(const at::Tensor& matrix) {
  const at::NoGradGuard no_grad;
  const bool tall = matrix.size(0) > matrix.size(1);
  at::Tensor x = (tall ? matrix.t() : matrix).to(at::kFloat);
  x = x / x.norm().clamp_min(kSmallestNorm);
  for (int step = 0; step < kNewtonSchulzSteps; ++step) {
    const at::Tensor gram = x.mm(x.t());
    const at::Tensor factor = at::addmm(gram, gram, gram, kNewtonSchulzCubic, kNewtonSchulzQuintic);
    x = at::addmm(x, factor, x, kNewtonSchulzLinear);
  }
  return (tall ? x.t() : x).type_as(matrix).contiguous();
}

}  // namespace sinew::kernels
