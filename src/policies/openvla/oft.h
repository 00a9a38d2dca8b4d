#pragma once

#include <ATen/core/Tensor.h>

#include <cstdint>
#include <vector>

#include "layers/siglip.h"

// The two modules that OpenVLA-OFT adds (Kim, Finn and Liang, 2025). W is Llama's width.
namespace sinew::openvla {

/// Makes one token of the robot's state.
class StateProjector {
 public:
  StateProjector(const Scope& scope, std::int64_t state_size, std::int64_t width);
  /// [B, S] to [B, W].
  at::Tensor operator()(const at::Tensor& state) const;

 private:
  Linear in_;
  Linear out_;
};

/// A residual MLP from the states of one step's A tokens to its action.
class ActionHead {
 public:
  ActionHead(const Scope& scope, std::int64_t action_size, std::int64_t width);
  /// [N * A, W] to normalised actions [N, A].
  at::Tensor operator()(const at::Tensor& states) const;

 private:
  struct Residual {
    LayerNorm norm;
    Linear linear;
  };

  std::int64_t input_width_;
  LayerNorm in_norm_;
  Linear in_;
  std::vector<Residual> residuals_;
  LayerNorm out_norm_;
  Linear out_;
};

}  // namespace sinew::openvla
