#include "kernels/matmul.h"

#include <ATen/ATen.h>

#include <algorithm>
#include <atomic>
#include <bit>

#include "device/ranges.h"
#include "device/rehearsal.h"
#include "kernels/fast_path.h"
#include "kernels/onednn.h"
#include "kernels/product.h"
#include "kernels/work.h"

namespace sinew::kernels {
namespace {

void check_linear(const at::Tensor& x, std::int64_t outputs, std::int64_t inputs,
                  const at::Tensor& bias) {
  TORCH_CHECK(x.dim() == 2 && x.size(1) == inputs, "linear: x is ", x.sizes(),
              ", but the weight has ", inputs, " inputs");
  TORCH_CHECK(!bias.defined() || (bias.dim() == 1 && bias.size(0) == outputs),
              "linear: the bias is ", bias.sizes(), ", but the weight has ", outputs, " outputs");
}

/// oneDNN is tuned for AVX-512. On AVX2 our panels are faster (docs/performance.md), and a small
/// weight never repays the code that oneDNN generates for each number of tokens.
bool prefers_onednn(const at::Tensor& weight) {
  constexpr std::int64_t kAvx512Lanes = 16;
  constexpr std::int64_t kLargeWeight = std::int64_t{1} << 19U;
  return simd::loops()->lanes == kAvx512Lanes && weight.numel() >= kLargeWeight;
}

/// Whether rounding a contiguous float32 tensor to bfloat16 would change none of its values.
bool fits_bf16(const at::Tensor& tensor) {
  const simd::Input rows = input_rows(tensor);
  const std::int64_t columns = tensor.size(1);
  std::atomic<bool> fits = true;
  for_each_share({tensor.size(0), columns}, [&](Range share) {
    for (std::int64_t row = share.begin; row < share.end && fits; ++row) {
      std::uint32_t bits = 0;
      for (std::int64_t i = 0; i < columns; ++i) bits |= std::bit_cast<std::uint32_t>(rows[row][i]);
      if (static_cast<std::uint16_t>(bits) != 0) fits = false;
    }
  });
  return fits;
}

std::unique_ptr<PackedWeight> pack_exactly(const at::Tensor& weight) {
  const bool is_short = weight.scalar_type() != at::kFloat;
  // Compact or not, such a weight takes the same loops, so that the switch changes no bit.
  if (is_short || fits_bf16(weight)) {
    const at::ScalarType compact = is_short ? weight.scalar_type() : at::kBFloat16;
    return pack_into_panels(weight.to(applies(Speedup::kCompactWeights) ? compact : at::kFloat));
  }
  std::unique_ptr<PackedWeight> packed = prefers_onednn(weight) ? pack_for_onednn(weight) : nullptr;
  return packed != nullptr ? std::move(packed) : pack_into_panels(weight);
}

simd::Matrix matrix_of(const at::Tensor& tensor) { return simd::Matrix::of(input_rows(tensor)); }

at::Tensor product_of(simd::Extent extent, std::int64_t depth, simd::Matrix a, simd::Matrix b,
                      simd::Input start = {}) {
  at::Tensor c = allocate({extent.rows, extent.columns});
  multiply({extent, depth, a, b, output_rows(c), start});
  return c;
}

at::Tensor column_sums(const at::Tensor& x) {
  const std::int64_t parts = threads_for(x.numel() / 4);
  const at::Tensor sums = allocate_zeros({parts, x.size(1)});
  for_each_part(parts, [&](std::int64_t part) {
    const Range rows = share_of(x.size(0), part, parts);
    simd::loops()->add({rows.size(), x.size(1)}, input_rows(x).from(rows.begin),
                       {output_rows(sums)[part], 0});
  });
  return sum_of_parts(sums);
}

Tensors linear_backward(const at::Tensor& grad, const Tensors& inputs) {
  const at::Tensor& x = inputs[0];
  const at::Tensor& weight = inputs[1];
  const std::int64_t tokens = x.size(0);
  const simd::Extent shape{weight.size(0), weight.size(1)};
  Tensors gradients(3);
  if (weight.requires_grad()) {
    gradients[1] = product_of(shape, tokens, matrix_of(grad).transposed(), matrix_of(x));
  }
  if (inputs[2].requires_grad()) gradients[2] = column_sums(grad);
  if (x.requires_grad()) {
    gradients[0] =
        product_of({tokens, shape.columns}, shape.rows, matrix_of(grad), matrix_of(weight));
  }
  return gradients;
}

/// a b + bias in float32, of 16-bit matrices that are contiguous or the transpose of that.
at::Tensor rounded_product(const at::Tensor& a, const at::Tensor& b, const at::Tensor& bias,
                           bool is_native) {
  if (is_native) return multiply_with_onednn(a, b, bias);
  const auto strided = [](const at::Tensor& wide) {
    const simd::Matrix rows{wide.const_data_ptr<float>(), wide.size(1), 1};
    return wide.is_contiguous() ? rows : simd::Matrix{rows.data, 1, wide.size(0)};
  };
  const at::Tensor left = a.to(at::kFloat);
  const at::Tensor right = b.to(at::kFloat);
  return product_of({a.size(0), b.size(1)}, a.size(1), strided(left), strided(right),
                    input_rows(bias));
}

at::Tensor rounded_linear(const Tensors& inputs, at::ScalarType type) {
  const auto rounded = [type](const at::Tensor& x) { return x.detach().to(type).contiguous(); };
  const at::Tensor weight = rounded(inputs[1]);
  const bool is_native = prefers_native_bf16(weight);
  return with_gradient_first(
      {inputs[0].size(0), weight.size(0)},
      [&] { return rounded_product(rounded(inputs[0]), weight.t(), inputs[2], is_native); }, inputs,
      [rounded, is_native](const at::Tensor& grad, const Tensors& saved) {
        const at::Tensor incoming = rounded(grad);
        Tensors gradients(3);
        if (saved[0].requires_grad()) {
          // Rounded anew: a copy kept since the forward pass would be whole on every rank.
          gradients[0] = rounded_product(incoming, rounded(saved[1]), {}, is_native);
        }
        if (saved[1].requires_grad()) {
          gradients[1] = rounded_product(incoming.t(), rounded(saved[0]), {}, is_native);
        }
        if (saved[2].requires_grad()) gradients[2] = column_sums(grad);
        return gradients;
      });
}

/// What the int8 loops make of each row of a matrix: see simd/int8.h.
at::Tensor rounded_to_int8(const at::Tensor& matrix, bool is_weight) {
  const std::int64_t columns = matrix.size(1);
  // [rows, group, half, one of a pair, quad].
  const at::Tensor groups =
      at::constant_pad_nd(matrix.to(at::kFloat), {0, round_up(columns, simd::kInt8Group) - columns})
          .unflatten(1, {divide_up(columns, simd::kInt8Group), 2, 2, simd::kInt8Quads});
  at::Tensor peaks = groups.abs();
  if (is_weight) peaks = at::maximum(peaks, groups.sum(3, /*keepdim=*/true).abs());
  const at::Tensor norms = groups.square().sum({3, 4}, /*keepdim=*/true).sqrt();
  const at::Tensor scales = at::maximum(peaks / simd::kInt8Peak, norms / simd::kInt8Norm)
                                .amax({2, 3, 4}, /*keepdim=*/true)
                                .clamp_min(simd::kInt8LeastScale);
  return ((groups / scales).round() * scales).flatten(1);
}

/// What `pack_as_bytes` makes of a weight.
at::Tensor rounded_to_bytes(const at::Tensor& weight) {
  Tensors runs = weight.to(at::kFloat).split(depth_step(weight.size(1)), 1);
  for (at::Tensor& run : runs) {
    const at::Tensor scales =
        (run.abs().amax(1, /*keepdim=*/true) / simd::kInt8Peak).clamp_min(simd::kInt8LeastScale);
    run = (run / scales).round() * scales;
  }
  return at::cat(runs, 1);
}

}  // namespace

at::Tensor linear(const at::Tensor& x, const at::Tensor& weight, const at::Tensor& bias,
                  Precision precision) {
  const OperatorRange range("sinew::linear", {&x, &weight, &bias});
  TORCH_CHECK(weight.dim() == 2, "linear: the weight is ", weight.sizes());
  check_linear(x, weight.size(0), weight.size(1), bias);
  count_product(x.numel() * weight.size(0), x, weight);
  const at::ScalarType type = operand_type(precision);
  const bool comes_rounded =
      weight.scalar_type() == type && !weight.requires_grad() && PackedMatrix::supports(weight);
  if (is_quantized(precision) ||
      !takes_fast_path(Speedup::kFastMatmul, {x, comes_rounded ? at::Tensor() : weight, bias})) {
    return plain::linear(x, weight, bias, precision);
  }
  if (type != at::kFloat) return rounded_linear({x, weight, with_dense_rows(bias)}, type);
  const Tensors inputs{with_dense_rows(x), with_dense_rows(weight), with_dense_rows(bias)};
  const simd::Extent extent{x.size(0), weight.size(0)};
  const auto product = [&] {
    return product_of(extent, x.size(1), matrix_of(inputs[0]), matrix_of(inputs[1]).transposed(),
                      input_rows(inputs[2]));
  };
  return with_gradient_first(extent, product, inputs, linear_backward);
}

bool prefers_native_bf16(const at::Tensor& weight) {
  constexpr std::int64_t kLargeWeight = std::int64_t{1} << 16U;
  return weight.scalar_type() == at::kBFloat16 && weight.numel() >= kLargeWeight && cpu_has_bf16();
}

bool cpu_has_bf16() {
  static const bool has_bf16 = simd::loops() != nullptr && onednn_has_bf16();
  return has_bf16;
}

PackedMatrix::PackedMatrix(const at::Tensor& weight, Precision precision) {
  TORCH_CHECK(supports(weight), "only a matrix of 16- or 32-bit floats on the CPU can be packed");
  const at::Tensor dense = weight.detach().contiguous();
  if (precision == Precision::kFp32) {
    weight_ = pack_exactly(dense);
  } else if (precision == Precision::kInt8) {
    weight_ = pack_as_int8(dense, simd::int8_loops());
  } else if (precision == Precision::kInt8Weights) {
    weight_ = pack_as_bytes(dense);
  } else if (const at::Tensor rounded = dense.to(operand_type(precision));
             prefers_native_bf16(rounded)) {
    weight_ = pack_for_onednn(rounded);
  } else {
    weight_ = pack_into_panels(rounded);
    rounding_ = rounded.scalar_type();
  }
}

at::Tensor PackedMatrix::multiply(const at::Tensor& x, const at::Tensor& bias) const {
  const OperatorRange range("sinew::packed_linear", {&x});
  check_linear(x, weight_->outputs(), weight_->inputs(), bias);
  if (x.size(0) == 0) return allocate({0, weight_->outputs()});
  TORCH_CHECK(suits_loops(x) && (!bias.defined() || suits_loops(bias)),
              "a packed weight takes float32 on the CPU");
  count_product(x.numel() * weight_->outputs(), {}, {});
  const at::Tensor input = rounding_ == at::kFloat ? x : x.detach().to(rounding_).to(at::kFloat);
  return weight_->multiply(with_dense_rows(input), with_dense_rows(bias));
}

bool PackedMatrix::supports(const at::Tensor& weight) {
  const at::ScalarType type = weight.scalar_type();
  return simd::loops() != nullptr && weight.is_cpu() && weight.dim() == 2 && weight.numel() > 0 &&
         weight.layout() == at::kStrided &&
         (type == at::kFloat || type == at::kBFloat16 || type == at::kHalf);
}

at::Tensor plain::linear(const at::Tensor& x, const at::Tensor& weight, const at::Tensor& bias,
                         Precision precision) {
  if (precision == Precision::kFp32) return at::linear(x.to(weight.scalar_type()), weight, bias);
  if (is_quantized(precision)) {
    TORCH_CHECK(!at::GradMode::is_enabled() || !(x.requires_grad() || weight.requires_grad()),
                "linear: int8 has no gradient");
    if (precision == Precision::kInt8Weights) return at::linear(x, rounded_to_bytes(weight), bias);
    return at::linear(rounded_to_int8(x, /*is_weight=*/false),
                      rounded_to_int8(weight, /*is_weight=*/true), bias);
  }
  const at::ScalarType type = operand_type(precision);
  if (x.is_cpu() && !is_rehearsing_for_card())
    return at::linear(x.to(type).to(at::kFloat), weight.to(type).to(at::kFloat), bias);
  return at::linear(x.to(type), weight.to(type), bias.defined() ? bias.to(type) : bias);
}

}  // namespace sinew::kernels
