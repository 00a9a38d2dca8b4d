#include "layers/shared_batch_norm.h"

#include <ATen/ATen.h>
#include <torch/csrc/autograd/custom_function.h>

#include <memory>

#include "device/wide.h"
#include "layers/recomputation.h"

namespace sinew {
namespace {

using torch::autograd::AutogradContext;
using torch::autograd::variable_list;

struct KeptBatchNorm : torch::CustomClassHolder {
  explicit KeptBatchNorm(const SharedBatchNorm& shared) : norm(shared) {}
  SharedBatchNorm norm;
};

/// Of each channel over all ranks' rows, in float32.
struct SharedMoments {
  at::Tensor count;
  at::Tensor mean;
  at::Tensor variance;
};

/// In float64, the mean of squares less the square of the mean loses nothing that matters.
SharedMoments moments_by_one_sum(const at::Tensor& rows, const SharedBatchNorm& norm) {
  const auto [own_mean, own_variance] = at::batch_norm_update_stats(rows, {}, {}, 0);
  const at::Tensor wide = own_mean.to(at::kDouble);
  const at::Tensor sums =
      at::stack({at::ones_like(wide), wide, wide.square() + own_variance}) * rows.size(0);
  norm.peers->sum_over_batch(*norm.mean, sums);
  const at::Tensor mean = sums[1] / sums[0];
  return {.count = sums[0].to(at::kFloat),
          .mean = mean.to(at::kFloat),
          .variance = ((sums[2] / sums[0]) - mean.square()).clamp_min(0).to(at::kFloat)};
}

/// In float32 it would, so a card first learns the mean.
SharedMoments moments_by_two_sums(const at::Tensor& rows, const SharedBatchNorm& norm) {
  const auto [own_variance, own_mean] = at::var_mean(rows, 0, /*unbiased=*/false);
  const at::Tensor sums =
      at::stack({at::ones_like(own_mean), own_mean}).to(at::kFloat) * rows.size(0);
  norm.peers->sum_over_batch(*norm.mean, sums);
  const at::Tensor mean = sums[1] / sums[0];
  const at::Tensor squares = ((own_mean - mean).square() + own_variance) * rows.size(0);
  norm.peers->sum_over_batch(*norm.mean, squares);
  return {.count = sums[0], .mean = mean, .variance = squares / sums[0]};
}

struct NormalizeTogether : torch::autograd::Function<NormalizeTogether> {
  static at::Tensor forward(AutogradContext* context, const at::Tensor& rows,
                            const at::Tensor& gain, const at::Tensor& bias,
                            const SharedBatchNorm* norm) {
    const auto [count, mean, variance] =
        rows.is_cpu() ? moments_by_one_sum(rows, *norm) : moments_by_two_sums(rows, *norm);
    if (!is_recomputing()) {
      norm->mean->value.lerp_(mean, norm->momentum);
      norm->variance->value.lerp_(variance * count / (count - 1).clamp_min(1), norm->momentum);
    }
    context->save_for_backward({rows, gain, mean, (variance + norm->eps).rsqrt(), count});
    context->saved_data["norm"] =
        at::IValue::make_capsule(c10::make_intrusive<KeptBatchNorm>(*norm));
    return at::batch_norm(rows, gain, bias, mean, variance, /*training=*/false, 0, norm->eps,
                          /*cudnn_enabled=*/false);
  }

  static variable_list backward(AutogradContext* context, const variable_list& gradients) {
    const variable_list saved = context->get_saved_variables();
    const at::Tensor& rows = saved[0];
    const at::Tensor& mean = saved[2];
    const at::Tensor& inverse_deviation = saved[3];
    const auto kept = context->saved_data["norm"].toCapsule();
    const SharedBatchNorm& norm = static_cast<KeptBatchNorm&>(*kept).norm;
    const at::Tensor incoming = gradients[0].contiguous();
    const auto [unused, of_gain, of_bias] =
        at::native_batch_norm_backward(incoming, rows, saved[1], {}, {}, mean, inverse_deviation,
                                       /*train=*/true, norm.eps, {false, true, true});
    const at::Tensor sums = at::stack({of_gain, of_bias}).to(wide_type(rows.device()));
    norm.peers->sum_over_batch(*norm.variance, sums);
    const at::Tensor means = sums.to(at::kFloat) / saved[4];
    const at::Tensor of_rows = (rows - mean).mul_(-inverse_deviation * means[0]);
    return {of_rows.add_(incoming).sub_(means[1]).mul_(saved[1] * inverse_deviation), of_gain,
            of_bias, at::Tensor()};
  }
};

}  // namespace

at::Tensor SharedBatchNorm::operator()(const at::Tensor& x) const {
  const at::Tensor rows = x.contiguous().view({-1, x.size(-1)});
  return NormalizeTogether::apply(rows, gain->value, bias->value, this).view(x.sizes());
}

}  // namespace sinew
