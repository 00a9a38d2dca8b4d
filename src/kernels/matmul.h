#pragma once

#include <ATen/core/Tensor.h>

#include <memory>

#include "device/placement.h"

/// The operators of this folder share one contract:
///
/// - Each has a twin in `plain`, made of ATen calls. The twin runs on other devices and dtypes, in
///   a build without Highway, and when the operator's speed-up is off.
/// - The fast path takes float32 on the CPU. Rows may be strided, as column slices are.
/// - Each is differentiable once, and gives the same bits on every run with as many threads.
/// - T counts the tokens of a whole batch, packed without padding.
namespace sinew::kernels {

/// x [T, K] times the transpose of weight [N, K], plus bias [N], which may be undefined.
///
/// In bf16 and fp16, both operands of each product, forward and backward, are rounded and the sums
/// are float32. The result is float32 on the CPU, and elsewhere has the operands' type. A weight
/// that needs no gradient may come already rounded. In int8, which has no gradient, this is slow:
/// see `PackedMatrix`.
at::Tensor linear(const at::Tensor& x, const at::Tensor& weight, const at::Tensor& bias,
                  Precision precision = Precision::kFp32);

/// Whether this CPU and build multiply in bf16 with instructions made for it. Otherwise bf16 gives
/// the same numbers at float32's speed, as fp16 always does on a CPU.
bool cpu_has_bf16();

class PackedWeight;

inline constexpr std::int64_t kIndependentRows = 8;

/// A weight laid out once for this CPU's products. For inference: no gradient flows through it.
class PackedMatrix {
 public:
  /// Copies `weight` [N, K], which `supports` must accept.
  explicit PackedMatrix(const at::Tensor& weight, Precision precision = Precision::kFp32);

  /// As `linear`, for any T. Thread-safe. While T is at most `kIndependentRows`, no bit of a row's
  /// result depends on T or on the other rows.
  [[nodiscard]] at::Tensor multiply(const at::Tensor& x, const at::Tensor& bias) const;

  /// Whether it is a float32, bfloat16 or float16 matrix on the CPU, in a build with Highway.
  static bool supports(const at::Tensor& weight);

 private:
  std::shared_ptr<const PackedWeight> weight_;
  /// What x is rounded to before a product that does not round it itself.
  at::ScalarType rounding_ = at::kFloat;
};

namespace plain {

at::Tensor linear(const at::Tensor& x, const at::Tensor& weight, const at::Tensor& bias,
                  Precision precision = Precision::kFp32);

}  // namespace plain
}  // namespace sinew::kernels
