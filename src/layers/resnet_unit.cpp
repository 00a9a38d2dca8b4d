#include "layers/resnet_unit.h"

#include <ATen/ATen.h>

#include <cmath>
#include <utility>

#include "base/speedups.h"
#include "layers/recomputation.h"
#include "layers/shared_batch_norm.h"

namespace sinew {
namespace {

constexpr double kResNetNormEps = 1e-5;
constexpr double kStatisticsMomentum = 0.1;
constexpr std::int64_t kChannelsPerGroup = 16;

Parameter& declare_filter(const Scope& scope, const UnitShape& shape) {
  const auto fan_out = static_cast<double>(shape.outputs * shape.kernel * shape.kernel);
  return scope.declare("weight", {shape.outputs, shape.inputs, shape.kernel, shape.kernel},
                       spread(std::sqrt(2 / fan_out)));
}

}  // namespace

ResNetUnit::ResNetUnit(const Scope& convolution, const Scope& norm, const UnitShape& shape,
                       ResNetNorm kind)
    : set_(&convolution.set()),
      kind_(kind),
      stepping_{.stride = shape.stride,
                .padding = shape.dilation * (shape.kernel / 2),
                .dilation = shape.dilation},
      weight_(&declare_filter(convolution, shape)) {
  // A set loads in the order of joining, and packing the weight needs the norm's values.
  const auto declare = [&](std::string_view name, double value, bool is_buffer) {
    Parameter& parameter = is_buffer ? norm.declare_buffer(name, {shape.outputs}, constant(value))
                                     : norm.declare(name, {shape.outputs}, constant(value));
    norm.set().join({&parameter});
    return &parameter;
  };
  gain_ = declare("weight", 1, kind == ResNetNorm::kFrozenBatch);
  bias_ = declare("bias", 0, kind == ResNetNorm::kFrozenBatch);
  if (kind != ResNetNorm::kGroup) {
    mean_ = declare("running_mean", 0, true);
    variance_ = declare("running_var", 1, true);
  }
  if (kind == ResNetNorm::kBatch) {
    batches_ = &norm.unread_if(true).declare_buffer("num_batches_tracked", {}, constant(0));
    for (Parameter* buffer : {mean_, variance_, batches_}) buffer->follows_batches = true;
  }
  convolution.set().join({weight_}).take = [this](const at::Tensor& weight) {
    if (enabled(Speedup::kPackWeights)) pack(weight);
    return packed_.has_value();
  };
}

bool ResNetUnit::can_fold() const {
  return kind_ != ResNetNorm::kGroup && enabled(Speedup::kFoldBatchNorm);
}

ResNetUnit::Affine ResNetUnit::affine() const {
  const at::Tensor scale = gain_->value * (variance_->value + kResNetNormEps).rsqrt();
  return {.scale = scale, .shift = bias_->value - mean_->value * scale};
}

void ResNetUnit::pack(const at::Tensor& weight) const {
  note_applied(Speedup::kPackWeights);
  const Affine norm = can_fold() ? affine() : Affine{};
  packed_shift_ = norm.shift;
  packed_.emplace(kernels::Filter{.weight = weight.to(set_->placement().device),
                                  .stepping = stepping_,
                                  .scale = norm.scale,
                                  .precision = set_->placement().precision});
}

void ResNetUnit::pack_if_frozen(const at::Tensor& x, const at::Tensor& residual) const {
  if (kind_ != ResNetNorm::kFrozenBatch || !enabled(Speedup::kPackWeights)) return;
  if (weight_->value.requires_grad() || x.requires_grad() || residual.requires_grad()) {
    packed_.reset();
    return;
  }
  std::int64_t version = 0;
  for (const Parameter* part : {weight_, gain_, bias_, mean_, variance_}) {
    version += part->value._version();
  }
  if (!packed_ || version != packed_version_) pack(weight_->value);
  packed_version_ = version;
}

at::Tensor ResNetUnit::folded(const at::Tensor& x, kernels::Ending ending) const {
  note_applied(Speedup::kFoldBatchNorm);
  if (packed_) {
    ending.bias = packed_shift_;
    return (*packed_)(x, ending);
  }
  const Affine norm = affine();
  ending.bias = norm.shift;
  return kernels::convolution(
      x, {weight_->value, stepping_, norm.scale, set_->placement().precision}, ending);
}

at::Tensor ResNetUnit::normalized(const at::Tensor& x, bool training) const {
  if (kind_ == ResNetNorm::kFrozenBatch) {
    const Affine norm = affine();
    return x * norm.scale + norm.shift;
  }
  const at::Tensor planes = x.permute({0, 3, 1, 2});
  if (kind_ == ResNetNorm::kGroup) {
    return at::group_norm(planes, x.size(3) / kChannelsPerGroup, gain_->value, bias_->value,
                          kResNetNormEps)
        .permute({0, 2, 3, 1});
  }
  // The running statistics have already seen a batch that is being recomputed.
  const auto running = [](const Parameter* statistic) {
    return is_recomputing() ? statistic->value.clone() : statistic->value;
  };
  if (training && batches_->value.defined()) running(batches_).add_(1);
  if (Peers* peers = set_->peers(); training && peers != nullptr && peers->shares_batches()) {
    return SharedBatchNorm{peers,         gain_, bias_, mean_, variance_, kStatisticsMomentum,
                           kResNetNormEps}(x);
  }
  return at::batch_norm(planes, gain_->value, bias_->value, running(mean_), running(variance_),
                        training, kStatisticsMomentum, kResNetNormEps, /*cudnn_enabled=*/true)
      .permute({0, 2, 3, 1});
}

at::Tensor ResNetUnit::operator()(const at::Tensor& x, bool training,
                                  kernels::Ending ending) const {
  if (!set_->is_constant()) pack_if_frozen(x, ending.residual);
  const bool uses_batch = kind_ == ResNetNorm::kBatch && training && !set_->is_constant();
  const bool norm_learns = at::GradMode::is_enabled() && gain_->value.requires_grad();
  if (packed_ ? packed_shift_.defined() : can_fold() && !uses_batch && !norm_learns) {
    return folded(x, std::move(ending));
  }
  note_stepped_aside(Speedup::kFoldBatchNorm, kind_ == ResNetNorm::kGroup
                                                  ? "the ResNet has group norms"
                                                  : "its batch norms are learning");
  const at::Tensor y = packed_
                           ? (*packed_)(x)
                           : kernels::convolution(x, {.weight = weight_->value,
                                                      .stepping = stepping_,
                                                      .precision = set_->placement().precision});
  return kernels::plain::finish(normalized(y, uses_batch), ending);
}

}  // namespace sinew
