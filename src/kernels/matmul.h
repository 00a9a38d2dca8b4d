#pragma once

#include <ATen/core/Tensor.h>

#include <memory>

/// The operators of this folder share one contract:
///
/// - Each has a twin in `plain`, made of ATen calls. The twin runs on other devices and dtypes, in
///   a build without Highway, and when the operator's speed-up is off.
/// - The fast path takes float32 on the CPU. Rows may be strided, as column slices are.
/// - Each is differentiable once, and gives the same bits on every run with as many threads.
/// - T counts the tokens of a whole batch, packed without padding.
namespace sinew::kernels {

/// x [T, K] times the transpose of weight [N, K], plus bias [N], which may be undefined.
at::Tensor linear(const at::Tensor& x, const at::Tensor& weight, const at::Tensor& bias);

class PackedWeight;

/// A weight laid out once for this CPU's products. For inference: no gradient flows through it.
class PackedMatrix {
 public:
  /// Copies `weight` [N, K], which `supports` must accept.
  explicit PackedMatrix(const at::Tensor& weight);

  /// As `linear`, for any T. Thread-safe.
  [[nodiscard]] at::Tensor multiply(const at::Tensor& x, const at::Tensor& bias) const;

  static bool supports(const at::Tensor& weight);

 private:
  std::shared_ptr<const PackedWeight> weight_;
};

namespace plain {

at::Tensor linear(const at::Tensor& x, const at::Tensor& weight, const at::Tensor& bias);

}  // namespace plain
}  // namespace sinew::kernels
