#include "policies/diffusion/convolution.h"

#include <ATen/ATen.h>

#include <cmath>

#include "base/speedups.h"

namespace sinew::diffusion {
namespace {

constexpr kernels::Windowing kDoubling{.size = 4, .stride = 2, .padding = 1};

Initializer torch_spread(std::int64_t fan_in) {
  return spread(1 / std::sqrt(3 * static_cast<double>(fan_in)));
}

/// A ConvTranspose1d's weight [inputs, outputs, kernel] as a product's.
at::Tensor transposed_matrix(const at::Tensor& weight) { return weight.flatten(1).t(); }

}  // namespace

LinearOptions torch_layer(std::int64_t fan_in, bool sensitive) {
  return {.bias = true,
          .hidden = false,
          .weight_initializer = torch_spread(fan_in),
          .bias_initializer = torch_spread(fan_in),
          .sensitive = sensitive};
}

Convolution::Convolution(const Scope& scope, const ConvolutionShape& shape)
    : windowing_{.size = shape.kernel, .stride = shape.stride, .padding = shape.kernel / 2},
      product_({{.scope = scope, .size = shape.outputs}}, {shape.inputs, shape.kernel},
               torch_layer(shape.inputs * shape.kernel, shape.sensitive)) {}

at::Tensor Convolution::operator()(const at::Tensor& x) const {
  const bool is_pointwise = windowing_.size == 1 && windowing_.stride == 1;
  const at::Tensor windows = is_pointwise ? x : kernels::gather_windows(x, windowing_);
  return product_(windows.flatten(0, 1)).unflatten(0, {x.size(0), -1});
}

NormedConvolution::NormedConvolution(const Scope& scope, const ConvolutionShape& shape,
                                     std::int64_t groups)
    : convolution_(scope / "block" / 0, shape),
      groups_(groups),
      gain_(&(scope / "block" / 1).declare("weight", {shape.outputs}, constant(1))),
      bias_(&(scope / "block" / 1).declare("bias", {shape.outputs}, constant(0))) {}

at::Tensor NormedConvolution::operator()(const at::Tensor& x, const kernels::Film& film) const {
  return kernels::group_norm_mish(convolution_(x), {groups_, gain_->value, bias_->value}, film);
}

Upsampling::Upsampling(const Scope& scope, std::int64_t width)
    : set_(&scope.set()),
      weight_(&scope.declare("weight", {width, width, kDoubling.size},
                             torch_spread(width * kDoubling.size))),
      bias_(&scope.declare("bias", {width}, torch_spread(width * kDoubling.size))),
      packed_(std::make_shared<std::optional<kernels::PackedMatrix>>()) {
  JoinedParameters& joined = scope.set().join({weight_});
  joined.role = WeightRole::kProduct;
  joined.is_lendable = true;
  joined.take = [set = set_, packed = packed_](const at::Tensor& weight) {
    const at::Tensor matrix = transposed_matrix(weight);
    if (applies(Speedup::kPackWeights,
                set->placement().device.is_cpu() && kernels::PackedMatrix::supports(matrix),
                "only tuned products on the CPU take packed matrices")) {
      packed->emplace(matrix, set->placement().precision);
    }
    return packed->has_value();
  };
}

at::Tensor Upsampling::operator()(const at::Tensor& x) const {
  const at::Tensor rows = x.flatten(0, 1);
  const auto multiply = [&](const at::Tensor& weight) {
    return kernels::linear(rows, transposed_matrix(weight), {}, set_->placement().precision);
  };
  const at::Tensor windows =
      packed_->has_value() ? (*packed_)->multiply(rows, {}) : weight_->use(multiply);
  return kernels::overlap_windows(windows.to(at::kFloat).unflatten(0, {x.size(0), -1}), kDoubling,
                                  kDoubling.stride * x.size(1)) +
         bias_->value;
}

}  // namespace sinew::diffusion
