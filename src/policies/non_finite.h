#pragma once

#include <ATen/core/Tensor.h>

#include <utility>

#include "base/error.h"

namespace sinew {

/// What `Policy::predict` throws if any action is NaN or infinite. It holds the whole result, for a
/// caller whose other samples go on.
class NonFiniteActions : public Error {
 public:
  explicit NonFiniteActions(at::Tensor actions)
      : Error(
            "The policy's actions are NaN or infinite, so its weights in model.safetensors are "
            "damaged or have diverged. Use an earlier checkpoint."),
        actions_(std::move(actions)) {}

  [[nodiscard]] const at::Tensor& actions() const { return actions_; }

 private:
  at::Tensor actions_;
};

}  // namespace sinew
