#pragma once

#include <ATen/core/Tensor.h>

#include <cstdint>
#include <memory>

#include "layers/dropout.h"
#include "layers/linear.h"

namespace sinew::act {

/// What queries may look at, as [B, T, width].
struct Memory {
  /// The tokens plus their positions, from which the keys are made.
  at::Tensor placed;
  /// The tokens alone, from which the values are made.
  at::Tensor tokens;
  /// bool [B, T], or undefined if all are.
  at::Tensor valid;
};

/// PyTorch's `nn.MultiheadAttention`. Queries, keys and values have one weight but different
/// inputs, so they cannot be one `Linear`.
class Attention {
 public:
  Attention(const Scope& scope, std::int64_t width, std::int64_t heads, double output_deviation);

  /// Queries [B or 1, R, width] to [B, R, width].
  at::Tensor operator()(const at::Tensor& queries, const Memory& memory,
                        const Dropout& dropout) const;
  /// What any query gets from a memory that only repeats `token` [1, 1, width], without dropout.
  [[nodiscard]] at::Tensor of_equal_tokens(const at::Tensor& token) const;

 private:
  class InputProjection;

  std::int64_t heads_;
  std::shared_ptr<InputProjection> input_;
  Linear output_;
};

/// `layer` along the last axis of x [B, T, inputs].
inline at::Tensor project(const Linear& layer, const at::Tensor& x) {
  return layer(x.flatten(0, 1)).unflatten(0, {x.size(0), x.size(1)});
}

}  // namespace sinew::act
