#include "kernels/matmul.h"

#include <ATen/ATen.h>

#include <algorithm>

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

}  // namespace

at::Tensor linear(const at::Tensor& x, const at::Tensor& weight, const at::Tensor& bias) {
  TORCH_CHECK(weight.dim() == 2, "linear: the weight is ", weight.sizes());
  check_linear(x, weight.size(0), weight.size(1), bias);
  count_product(x.numel() * weight.size(0), x, weight);
  if (!takes_fast_path(Speedup::kFastMatmul, {x, weight, bias})) {
    return plain::linear(x, weight, bias);
  }
  const Tensors inputs{with_dense_rows(x), with_dense_rows(weight), with_dense_rows(bias)};
  return with_gradient(product_of({x.size(0), weight.size(0)}, x.size(1), matrix_of(inputs[0]),
                                  matrix_of(inputs[1]).transposed(), input_rows(inputs[2])),
                       inputs, linear_backward);
}

PackedMatrix::PackedMatrix(const at::Tensor& weight) {
  TORCH_CHECK(supports(weight), "only a float32 matrix on the CPU can be packed");
  const at::Tensor dense = weight.detach().contiguous();
  if (prefers_onednn(weight)) weight_ = pack_for_onednn(dense);
  if (weight_ == nullptr) weight_ = pack_into_panels(dense);
}

at::Tensor PackedMatrix::multiply(const at::Tensor& x, const at::Tensor& bias) const {
  check_linear(x, weight_->outputs(), weight_->inputs(), bias);
  if (x.size(0) == 0) return allocate({0, weight_->outputs()});
  TORCH_CHECK(suits_loops(x) && (!bias.defined() || suits_loops(bias)),
              "a packed weight takes float32 on the CPU");
  count_product(x.numel() * weight_->outputs(), {}, {});
  return weight_->multiply(with_dense_rows(x), with_dense_rows(bias));
}

bool PackedMatrix::supports(const at::Tensor& weight) {
  return weight.dim() == 2 && suits_loops(weight);
}

at::Tensor plain::linear(const at::Tensor& x, const at::Tensor& weight, const at::Tensor& bias) {
  return at::linear(x, weight, bias);
}

}  // namespace sinew::kernels
