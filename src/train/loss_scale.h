#pragma once

#include <ATen/core/Tensor.h>

#include "base/files.h"

namespace sinew {

/// The factor on a float16 model's loss that keeps small gradients from becoming zero. As in
/// torch.amp.GradScaler, it halves when a gradient overflows, and doubles after 2000 steps without.
/// It lives on the model's device, so that the host need not learn of an overflow.
class LossScale {
 public:
  explicit LossScale(c10::Device device);

  /// A float32 scalar.
  [[nodiscard]] const at::Tensor& value() const { return value_; }
  /// A bool scalar: whether it is so low that an overflow is the model's own.
  [[nodiscard]] at::Tensor is_exhausted() const;
  /// Once a step, with a bool scalar.
  void update(const at::Tensor& has_overflowed);

  void save(const fs::path& path) const;
  void load(const fs::path& path);

 private:
  at::Tensor value_;
  /// Since the value last changed.
  at::Tensor good_steps_;
};

}  // namespace sinew
