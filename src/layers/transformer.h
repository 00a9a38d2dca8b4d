#pragma once

#include <ATen/core/Tensor.h>

#include <cstdint>
#include <vector>

#include "kernels/attention.h"
#include "kernels/rope.h"
#include "layers/linear.h"

// What Gemma and Llama share. T counts the packed tokens of a batch, and W is a stack's width.
namespace sinew {

struct TransformerSizes {
  std::int64_t width = 0;
  std::int64_t depth = 0;
  std::int64_t mlp_width = 0;
  std::int64_t head_dim = 256;
  std::int64_t heads = 8;
  std::int64_t kv_heads = 1;
};

/// Which tokens of its own sequence a token attends to.
enum class Sight : std::uint8_t { kAll, kCausal };

/// Where a batch's tokens stand: their sequences, and their positions within them.
class TokenLayout {
 public:
  /// `positions` is int64 [T].
  TokenLayout(kernels::Sequences sequences, at::Tensor positions, std::int64_t head_dim,
              Sight sight = Sight::kAll, double rope_base = 10000);

  [[nodiscard]] const kernels::Sequences& sequences() const { return sequences_; }
  [[nodiscard]] Sight sight() const { return sight_; }
  /// Applies the rotary embedding to x [T, heads, head_dim].
  [[nodiscard]] at::Tensor rotate(const at::Tensor& x) const;
  /// The reference makes its tables anew for each pass through a stack; this does too, unless
  /// they are to be reused.
  void begin_pass();

 private:
  kernels::Sequences sequences_;
  at::Tensor positions_;
  std::int64_t head_dim_;
  Sight sight_;
  double rope_base_;
  kernels::RopeTable rope_;
};

/// What a layer is needed for. Nobody reads the output of a prefix's last layer.
enum class LayerUse : std::uint8_t { kOutput, kKeysOnly };

/// The place for the parameters that only a layer's output depends on.
Scope output_scope(const Scope& scope, LayerUse use);

/// Grouped-query attention with rotary positions.
class RotaryAttention {
 public:
  struct Result {
    at::Tensor output;
    kernels::KeyValues keys;

    [[nodiscard]] std::vector<at::Tensor> tensors() const {
      return {output, keys.keys, keys.values};
    }
  };

  RotaryAttention(const Scope& scope, const TransformerSizes& sizes, LayerUse use);
  /// x [T, W] attends to itself, and to `context` if that is not null.
  Result operator()(const at::Tensor& x, const TokenLayout& layout,
                    const kernels::KeyValues* context) const;

  /// The steps before and after the attention itself, for a caller that has its own.
  struct Heads {
    /// Undefined in a layer that gives only keys.
    at::Tensor queries;
    kernels::KeyValues keys;
  };
  [[nodiscard]] Heads project(const at::Tensor& x, const TokenLayout& layout) const;
  [[nodiscard]] at::Tensor combine(const at::Tensor& mixed) const { return out_(mixed); }

 private:
  std::int64_t head_dim_;
  Linear qkv_;
  Linear out_;
};

enum class Gate : std::uint8_t { kGeluTanh, kSilu };

class GatedMlp {
 public:
  GatedMlp(const Scope& scope, const TransformerSizes& sizes, Gate gate = Gate::kGeluTanh);
  at::Tensor operator()(const at::Tensor& x) const;

 private:
  Gate gate_;
  Linear gate_up_;
  Linear down_;
};

}  // namespace sinew
