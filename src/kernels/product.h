#pragma once

#include <ATen/core/Tensor.h>

#include <cstdint>
#include <memory>

#include "kernels/fast_path.h"
#include "kernels/simd/int8.h"
#include "kernels/simd/loops.h"

/// Blocking and threading of matrix products. Not for use outside this folder.
namespace sinew::kernels {

/// c [rows, columns] = start + a [rows, depth] b [depth, columns]. One stride of each of a and b is
/// 1. `start` is null for zero and has a stride of 0 for a bias.
struct Product {
  simd::Extent extent;
  std::int64_t depth = 0;
  simd::Matrix a;
  simd::Matrix b;
  simd::Output c;
  simd::Input start;
  /// If not null, 16-bit values that are read in place of `b.data`, with b's strides.
  simd::ShortFloats short_b;
};

void multiply(const Product& product);

/// Whether a weight is bfloat16, and large enough to repay this CPU's instructions for that. A
/// small one is multiplied sooner in float32, which gives the same numbers.
bool prefers_native_bf16(const at::Tensor& weight);

/// Equal steps of at most `limit`, rounded up to `unit`, that cover `count`.
std::int64_t even_step(std::int64_t count, std::int64_t limit, std::int64_t unit);

/// The steps in which a packed weight is read along its inputs.
std::int64_t depth_step(std::int64_t depth);

/// Divides a product's result among threads, at multiples of `unit`, and runs `work` on each part.
void for_each_part_of_product(simd::Extent extent, std::int64_t depth, simd::Extent unit,
                              c10::function_ref<void(Range rows, Range columns)> work);

/// Of a contiguous bfloat16 or float16 tensor.
simd::ShortFloats short_floats_of(const at::Tensor& tensor);

/// A weight [N, K] in the layout of whatever multiplies by it.
class PackedWeight {
 public:
  explicit PackedWeight(const at::Tensor& weight)
      : outputs_(weight.size(0)), inputs_(weight.size(1)) {}
  PackedWeight(const PackedWeight&) = delete;
  PackedWeight& operator=(const PackedWeight&) = delete;
  virtual ~PackedWeight() = default;

  [[nodiscard]] std::int64_t outputs() const { return outputs_; }
  [[nodiscard]] std::int64_t inputs() const { return inputs_; }

  /// x [T, K] has dense rows; bias is contiguous or undefined.
  [[nodiscard]] virtual at::Tensor multiply(const at::Tensor& x, const at::Tensor& bias) const = 0;

 private:
  std::int64_t outputs_;
  std::int64_t inputs_;
};

/// Packs a contiguous float32, bfloat16 or float16 weight into the panels of the vector loops. It
/// keeps its type, which does not change the arithmetic: that is float32.
std::unique_ptr<PackedWeight> pack_into_panels(const at::Tensor& weight);

/// As `pack_into_panels`, but as signed bytes, with a scale for each output and `depth_step`.
std::unique_ptr<PackedWeight> pack_as_bytes(const at::Tensor& weight);

/// Quantises such a weight for `loops`, which must not be null.
std::unique_ptr<PackedWeight> pack_as_int8(const at::Tensor& weight, const simd::Int8Loops* loops);

}  // namespace sinew::kernels
