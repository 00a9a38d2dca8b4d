#include "kernels/convolution.h"

#include <ATen/ATen.h>

#include <algorithm>
#include <array>
#include <map>
#include <mutex>

#include "device/ranges.h"
#include "kernels/convolution_methods.h"
#include "kernels/matmul.h"
#include "kernels/work.h"

namespace sinew::kernels {
namespace {

// What it costs to come by a weight, in rows multiplied by it: laying it out anew for one call, and
// fetching a packed one from memory.
constexpr double kRowsPerLayout = 48;
constexpr double kRowsPerFetch = 12;

void check_filter(const Filter& filter) {
  const at::Tensor& weight = filter.weight;
  TORCH_CHECK(weight.dim() == 4 && weight.size(2) == weight.size(3), "convolution: the weight is ",
              weight.sizes());
  TORCH_CHECK(!filter.scale.defined() || filter.scale.sizes() == weight.sizes().slice(0, 1),
              "convolution: the scale does not fit the weight");
  const auto [stride, padding, dilation] = filter.stepping;
  TORCH_CHECK(stride > 0 && padding >= 0 && dilation > 0, "convolution: impossible stepping");
}

/// The shape of the result.
std::array<std::int64_t, 4> check_convolution(const at::Tensor& x, at::IntArrayRef weight,
                                              const Stepping& stepping, const Ending& ending) {
  TORCH_CHECK(x.dim() == 4 && x.size(3) == weight[1] &&
                  std::min(x.size(1), x.size(2)) + (2 * stepping.padding) >
                      stepping.dilation * (weight[2] - 1),
              "convolution: x is ", x.sizes(), ", but the weight is ", weight);
  const std::array shape{x.size(0), convolved_size(x.size(1), weight[2], stepping),
                         convolved_size(x.size(2), weight[2], stepping), weight[0]};
  TORCH_CHECK(!ending.bias.defined() || ending.bias.sizes() == weight.slice(0, 1),
              "convolution: the bias does not fit the weight");
  TORCH_CHECK(!ending.residual.defined() || ending.residual.sizes() == at::IntArrayRef(shape),
              "convolution: the residual does not fit the result");
  return shape;
}

at::Tensor contiguous_if_any(const at::Tensor& tensor) {
  return tensor.defined() ? tensor.contiguous() : tensor;
}

Ending contiguous_ending(const Ending& ending) {
  return {contiguous_if_any(ending.bias), contiguous_if_any(ending.residual), ending.relu};
}

KernelPart whole_kernel(const Filter& filter) {
  const std::int64_t size = filter.weight.size(2);
  return {size, filter.stepping, {0, size}, {0, size}};
}

/// The taps along an axis that can meet a pixel.
Range taps_in_reach(std::int64_t pixels, std::int64_t size, const Stepping& stepping) {
  const std::int64_t last = (convolved_size(pixels, size, stepping) - 1) * stepping.stride;
  const Range taps{divide_up(std::max<std::int64_t>(stepping.padding - last, 0), stepping.dilation),
                   std::min(size, divide_up(pixels + stepping.padding, stepping.dilation))};
  return taps.size() > 0 ? taps : Range{0, size};
}

bool suits_winograd(const Filter& filter) {
  const auto [stride, padding, dilation] = filter.stepping;
  return filter.weight.size(2) == 3 && stride == 1 && padding == 1 && dilation == 1 &&
         filter.weight.size(0) % simd::kTileChannelUnit == 0 &&
         filter.weight.size(1) % simd::kTileChannelUnit == 0;
}

/// A `tile` of 0 stands for patches.
struct ConvolutionMethod {
  KernelPart part;
  std::int64_t tile = 0;
};

/// How many times faster than in float32 a product is.
double rate_of(Precision precision) {
  if (precision == Precision::kInt8) return 2.5;
  return precision == Precision::kBf16 && cpu_has_bf16() ? 2 : 1;
}

ConvolutionMethod cheapest_method(const at::Tensor& x, const Filter& filter, double weight_cost,
                                  Precision of_patches) {
  ConvolutionMethod best{whole_kernel(filter)};
  best.part.rows = taps_in_reach(x.size(1), best.part.size, filter.stepping);
  best.part.columns = taps_in_reach(x.size(2), best.part.size, filter.stepping);
  if (!suits_winograd(filter)) return best;
  const auto cost = [&](std::int64_t terms, std::int64_t tile) {
    const std::int64_t tiles = x.size(0) * divide_up(x.size(1), tile) * divide_up(x.size(2), tile);
    return static_cast<double>(terms) * (static_cast<double>(tiles) + weight_cost);
  };
  double least = cost(best.part.rows.size() * best.part.columns.size(), 1) / rate_of(of_patches);
  for (const std::int64_t tile : {2, 4}) {
    if (const double own = cost((tile + 2) * (tile + 2), tile); own < least) {
      least = own;
      best = {whole_kernel(filter), tile};
    }
  }
  return best;
}

std::unique_ptr<PreparedFilter> prepare_filter(const at::Tensor& taps,
                                               const ConvolutionMethod& method,
                                               Precision of_patches) {
  return method.tile == 0 ? prepare_for_patches(taps, method.part, of_patches)
                          : prepare_for_winograd(taps, method.tile);
}

/// Calls `visit(value in the weight, value in the taps, factor)` with the places of every tap.
template <class Visit>
void for_each_tap(at::IntArrayRef weight, const at::Tensor& scale, const KernelPart& part,
                  const Visit& visit) {
  const std::int64_t inputs = weight[1];
  const std::int64_t area = part.size * part.size;
  const std::int64_t depth = part.rows.size() * part.columns.size() * inputs;
  const float* factors = input_rows(scale).data;
  for_each_share({weight[0], depth}, [&](Range share) {
    for (std::int64_t output = share.begin; output < share.end; ++output) {
      const float factor = factors == nullptr ? 1 : factors[output];
      std::int64_t place = output * depth;
      for (std::int64_t row = part.rows.begin; row < part.rows.end; ++row) {
        for (std::int64_t column = part.columns.begin; column < part.columns.end; ++column) {
          const std::int64_t first = (output * inputs * area) + (row * part.size) + column;
          for (std::int64_t i = 0; i < inputs; ++i) visit(first + (i * area), place++, factor);
        }
      }
    }
  });
}

at::Tensor taps_of(const at::Tensor& weight, const at::Tensor& scale, const KernelPart& part) {
  at::Tensor taps =
      allocate({weight.size(0), part.rows.size(), part.columns.size(), weight.size(1)});
  for_each_tap(weight.sizes(), scale, part,
               [from = weight.const_data_ptr<float>(), to = taps.mutable_data_ptr<float>()](
                   std::int64_t in_weight, std::int64_t in_taps, float factor) {
                 to[in_taps] = from[in_weight] * factor;
               });
  return taps;
}

at::Tensor weight_gradient(const at::Tensor& grad_taps, const at::Tensor& weight,
                           const at::Tensor& scale, const KernelPart& part) {
  at::Tensor grad = grad_taps.numel() == weight.numel() ? allocate(weight.sizes())
                                                        : allocate_zeros(weight.sizes());
  for_each_tap(weight.sizes(), scale, part,
               [from = grad_taps.const_data_ptr<float>(), to = grad.mutable_data_ptr<float>()](
                   std::int64_t in_weight, std::int64_t in_taps, float factor) {
                 to[in_weight] = from[in_taps] * factor;
               });
  return grad;
}

/// What the backward pass reads, in the order in which it is saved.
enum ConvolutionInput : std::uint8_t {
  kX,
  kWeight,
  kBias,
  kResidual,
  kScale,
  kLaidOut,
  kRectified
};

Tensors convolution_backward(const at::Tensor& given, const Tensors& inputs,
                             const ConvolutionMethod& method) {
  const at::Tensor grad = inputs[kRectified].defined()
                              ? at::threshold_backward(given, inputs[kRectified], 0).contiguous()
                              : given.contiguous();
  const at::Tensor& x = inputs[kX];
  const auto [part, tile] = method;
  Tensors gradients(inputs.size());
  if (x.requires_grad()) {
    gradients[kX] = tile == 0 ? patches_input_gradient(grad, x, inputs[kLaidOut], part)
                              : winograd_input_gradient(grad, inputs[kLaidOut], tile);
  }
  if (inputs[kWeight].requires_grad()) {
    gradients[kWeight] = weight_gradient(
        tile == 0 ? patches_taps_gradient(grad, x, part) : winograd_taps_gradient(grad, x, tile),
        inputs[kWeight], inputs[kScale], part);
  }
  if (inputs[kBias].requires_grad()) gradients[kBias] = sum_of_parts(grad.flatten(0, 2));
  if (inputs[kResidual].requires_grad()) gradients[kResidual] = grad;
  return gradients;
}

at::Tensor scaled_weight(const Filter& filter) {
  at::Tensor weight = filter.scale.defined()
                          ? filter.weight * filter.scale.detach().view({-1, 1, 1, 1})
                          : filter.weight;
  if (filter.precision == Precision::kBf16) return weight.to(at::kBFloat16);
  return filter.precision == Precision::kFp16 ? weight.to(at::kHalf) : weight;
}

}  // namespace

void for_each_block(std::int64_t count, std::int64_t limit, c10::function_ref<void(Range)> work) {
  const std::int64_t threads = at::in_parallel_region() ? 1 : at::get_num_threads();
  const std::int64_t blocks = divide_up(count, limit);
  if (blocks < 2 * threads) {
    for (std::int64_t block = 0; block < blocks; ++block) work(share_of(count, block, blocks));
    return;
  }
  const std::int64_t parts = round_up(blocks, threads);
  for_each_part(parts, [&](std::int64_t part) { work(share_of(count, part, parts)); });
}

at::Tensor convolution(const at::Tensor& x, const Filter& filter, const Ending& ending) {
  const OperatorRange range("sinew::convolution", {&x, &filter.weight});
  check_filter(filter);
  const auto shape = check_convolution(x, filter.weight.sizes(), filter.stepping, ending);
  const std::int64_t products = shape[0] * shape[1] * shape[2] * filter.weight.numel();
  if (!takes_fast_path(Speedup::kFastConvolution,
                       {x, filter.weight, filter.scale, ending.bias, ending.residual})) {
    count_product(products, x, filter.weight);
    return plain::convolution(x, filter, ending);
  }
  const Ending dense = contiguous_ending(ending);
  const at::Tensor scale =
      filter.scale.defined() ? filter.scale.detach().contiguous() : at::Tensor();
  Tensors inputs{x.contiguous(), filter.weight.contiguous(), dense.bias, dense.residual, scale};
  const ConvolutionMethod method = cheapest_method(x, filter, kRowsPerLayout, Precision::kFp32);
  const at::Tensor taps = taps_of(inputs[kWeight], scale, method.part);
  at::Tensor y = prepare_filter(taps, method, Precision::kFp32)->apply(inputs[kX].detach(), dense);
  for (const at::Tensor& operand : {x, filter.weight}) {
    if (at::GradMode::is_enabled() && operand.requires_grad()) count_product(products, {}, {});
  }
  inputs.push_back(taps);
  inputs.push_back(ending.relu ? y.detach() : at::Tensor());
  return with_gradient(std::move(y), inputs,
                       [method](const at::Tensor& grad, const Tensors& saved) {
                         return convolution_backward(grad, saved, method);
                       });
}

at::Tensor max_pool(const at::Tensor& x) {
  const OperatorRange range("sinew::max_pool", {&x});
  TORCH_CHECK(x.dim() == 4, "max_pool: x is ", x.sizes());
  const bool needs_gradient = at::GradMode::is_enabled() && x.requires_grad();
  if (needs_gradient || !takes_fast_path(Speedup::kFastConvolution, {x})) return plain::max_pool(x);
  const at::Tensor dense = x.contiguous();
  const std::int64_t height = x.size(1);
  const std::int64_t width = x.size(2);
  const std::int64_t rows = divide_up(height, 2);
  const std::int64_t columns = divide_up(width, 2);
  at::Tensor y = allocate({x.size(0), rows, columns, x.size(3)});
  const simd::Input from{dense.const_data_ptr<float>(), x.size(3)};
  const simd::Output to{y.mutable_data_ptr<float>(), x.size(3)};
  for_each_share({x.size(0) * rows, columns * to.stride}, [&](Range share) {
    for (std::int64_t pixel = share.begin * columns; pixel < share.end * columns; ++pixel) {
      const std::int64_t line = pixel / columns;
      // A window that reaches past the edge repeats its last cells, which changes no maximum.
      std::array<const float*, 9> cells{};
      for (std::int64_t i = 0; i < std::ssize(cells); ++i) {
        const auto row = std::clamp<std::int64_t>((line % rows * 2) + (i / 3) - 1, 0, height - 1);
        const auto column =
            std::clamp<std::int64_t>((pixel % columns * 2) + (i % 3) - 1, 0, width - 1);
        cells[i] = from[(((line / rows * height) + row) * width) + column];
      }
      simd::picture_loops()->maximum(cells.data(), std::ssize(cells), to.stride, to[pixel]);
    }
  });
  return y;
}

/// The layouts that have been asked for, by tile and by the part of the kernel that they hold.
struct PackedConvolution::Layouts {
  std::mutex mutex;
  std::map<std::array<std::int64_t, 5>, std::unique_ptr<PreparedFilter>> filters;
};

PackedConvolution::PackedConvolution(const Filter& filter) : filter_(filter) {
  check_filter(filter);
  const at::NoGradGuard no_gradients;
  if (!takes_fast_path(Speedup::kFastConvolution, {filter.weight, filter.scale})) {
    filter_.weight = scaled_weight(filter).clone(at::MemoryFormat::ChannelsLast);
    filter_.scale.reset();
    return;
  }
  filter_.weight = filter.weight.clone(at::MemoryFormat::Contiguous);
  if (filter.scale.defined()) filter_.scale = filter.scale.clone(at::MemoryFormat::Contiguous);
  // A picture's own three channels are too few to gain from rounding, and suffer most.
  if (filter.weight.size(1) < simd::kTileChannelUnit) filter_.precision = Precision::kFp32;
  layouts_ = std::make_shared<Layouts>();
}

const PreparedFilter& PackedConvolution::prepared_for(const at::Tensor& x) const {
  const ConvolutionMethod method = cheapest_method(x, filter_, kRowsPerFetch, filter_.precision);
  const KernelPart& part = method.part;
  const std::scoped_lock lock(layouts_->mutex);
  auto& prepared = layouts_->filters[{method.tile, part.rows.begin, part.rows.end,
                                      part.columns.begin, part.columns.end}];
  if (!prepared) {
    prepared =
        prepare_filter(taps_of(filter_.weight, filter_.scale, part), method, filter_.precision);
  }
  return *prepared;
}

at::Tensor PackedConvolution::operator()(const at::Tensor& x, const Ending& ending) const {
  const OperatorRange range("sinew::packed_convolution", {&x, &filter_.weight});
  const auto shape = check_convolution(x, filter_.weight.sizes(), filter_.stepping, ending);
  if (layouts_ == nullptr || !suits_loops(x)) {
    count_product(shape[0] * shape[1] * shape[2] * filter_.weight.numel(), {}, {});
    return plain::convolution(x, filter_, ending);
  }
  return prepared_for(x).apply(x.contiguous(), contiguous_ending(ending));
}

at::Tensor plain::convolution(const at::Tensor& x, const Filter& filter, const Ending& ending) {
  const at::Tensor weight = scaled_weight(filter);
  const auto [stride, padding, dilation] = filter.stepping;
  const at::Tensor planes = at::conv2d(x.permute({0, 3, 1, 2}).to(weight.scalar_type()), weight, {},
                                       stride, padding, dilation);
  return finish(planes.permute({0, 2, 3, 1}).to(x.scalar_type()), ending);
}

at::Tensor plain::max_pool(const at::Tensor& x) {
  return at::max_pool2d(x.permute({0, 3, 1, 2}), 3, 2, 1).permute({0, 2, 3, 1});
}

at::Tensor plain::finish(const at::Tensor& y, const Ending& ending) {
  at::Tensor sum = ending.bias.defined() ? y + ending.bias : y;
  if (ending.residual.defined()) sum = sum + ending.residual;
  return ending.relu ? sum.relu() : sum;
}

}  // namespace sinew::kernels
