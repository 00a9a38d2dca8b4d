#include "policies/mlp/moments.h"

#include <ATen/ATen.h>

#include "device/transfer.h"

namespace sinew::mlp {
namespace {

constexpr std::int64_t kDigitBase = std::int64_t{1} << 24;

}  // namespace

RunningMoments::RunningMoments(const Scope& scope, std::int64_t size)
    : mean_(&scope.declare_buffer("mean", {size}, constant(0))),
      variance_(&scope.declare_buffer("variance", {size}, constant(1))),
      count_(&scope.declare_buffer("count", {2}, constant(0))) {}

at::Tensor RunningMoments::divisor() const {
  constexpr double kEpsilon = 1e-2;
  return variance().sqrt().add_(kEpsilon);
}

at::Tensor RunningMoments::count() const {
  const at::Tensor digits = count_->value.to(at::kLong);
  return (digits[0] * kDigitBase) + digits[1];
}

at::Tensor RunningMoments::digits_of(const at::Tensor& count) {
  return at::stack({count.div(kDigitBase, "floor"), count.remainder(kDigitBase)}).to(at::kFloat);
}

void RunningMoments::absorb(const at::Tensor& mean, const at::Tensor& variance,
                            std::int64_t count) const {
  TORCH_CHECK(count > 0 && mean.sizes() == mean_->shape && variance.sizes() == mean_->shape,
              "moments need some observations, and one value for each input");
  const at::NoGradGuard no_gradients;
  const c10::Device device = mean_->value.device();
  const at::Tensor new_mean = to_device(mean.to(at::kFloat), device);
  const at::Tensor new_variance = to_device(variance.to(at::kFloat), device);
  const at::Tensor total = this->count() + count;
  const at::Tensor rate = at::full_like(total, count) / total;
  const at::Tensor shift = new_mean - mean_->value;
  mean_->value.add_(rate * shift);
  variance_->value.add_(rate *
                        (new_variance - variance_->value + (shift * (new_mean - mean_->value))));
  count_->value.copy_(digits_of(total));
}

}  // namespace sinew::mlp
