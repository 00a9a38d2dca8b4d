#pragma once

#include <ATen/core/Tensor.h>

#include <cstdint>
#include <vector>

#include "kernels/attention.h"
#include "kernels/rope.h"
#include "layers/block.h"
#include "layers/linear.h"

// T counts the packed tokens of a batch, and W is a stack's width.
namespace sinew {

struct GemmaSizes {
  std::int64_t width = 0;
  std::int64_t depth = 0;
  std::int64_t mlp_width = 0;
  std::int64_t head_dim = 256;
  std::int64_t heads = 8;
  std::int64_t kv_heads = 1;
};

/// Where a batch's tokens stand: their sequences, and their positions within them.
class TokenLayout {
 public:
  /// `positions` is int64 [T].
  TokenLayout(kernels::Sequences sequences, at::Tensor positions, std::int64_t head_dim);

  [[nodiscard]] const kernels::Sequences& sequences() const { return sequences_; }
  /// Applies the rotary embedding to x [T, heads, head_dim].
  [[nodiscard]] at::Tensor rotate(const at::Tensor& x) const;
  /// The reference makes its tables anew for each pass through a stack; this does too, unless
  /// they are to be reused.
  void begin_pass();

 private:
  kernels::Sequences sequences_;
  at::Tensor positions_;
  std::int64_t head_dim_;
  kernels::RopeTable rope_;
};

/// What a layer is needed for. Nobody reads the output of a prefix's last layer.
enum class LayerUse : std::uint8_t { kOutput, kKeysOnly };

/// Multi-query attention with rotary positions and no causal mask.
class GemmaAttention {
 public:
  struct Result {
    at::Tensor output;
    kernels::KeyValues keys;
  };

  GemmaAttention(const Scope& scope, const GemmaSizes& sizes, LayerUse use);
  /// x [T, W] attends to itself, and to `context` if that is not null.
  Result operator()(const at::Tensor& x, const TokenLayout& layout,
                    const kernels::KeyValues* context) const;

 private:
  std::int64_t head_dim_;
  Linear qkv_;
  Linear out_;
};

class GatedMlp {
 public:
  GatedMlp(const Scope& scope, const GemmaSizes& sizes);
  at::Tensor operator()(const at::Tensor& x) const;

 private:
  Linear gate_up_;
  Linear down_;
};

class GemmaBlock : public NamedBlock {
 public:
  GemmaBlock(const Scope& scope, const GemmaSizes& sizes, LayerUse use);
  [[nodiscard]] GemmaAttention::Result forward(const at::Tensor& x,
                                               const TokenLayout& layout) const;

 private:
  GemmaAttention attention_;
  GatedMlp mlp_;
  const Parameter* attention_norm_;
  const Parameter* mlp_norm_;
};

/// Gemma as the encoder of a prefix, of which only each layer's keys and values are read.
class GemmaEncoder {
 public:
  GemmaEncoder(const Scope& scope, const GemmaSizes& sizes, std::int64_t vocabulary);

  /// Token ids [T] to [T, W].
  [[nodiscard]] at::Tensor embed(const at::Tensor& ids) const;
  /// x [T, W] to one entry per layer.
  [[nodiscard]] std::vector<kernels::KeyValues> encode(at::Tensor x, TokenLayout layout) const;

 private:
  const Parameter* embedding_;
  std::vector<GemmaBlock> blocks_;
};

/// What a condition does to one norm and its residual branch. Each is [S, W], and a row serves
/// T / S consecutive tokens.
struct Modulation {
  at::Tensor scale;
  at::Tensor shift;
  at::Tensor gate;
};

/// adaRMS: an RMS norm with no weight of its own, modulated by a linear map of a condition.
class AdaptiveNorm {
 public:
  AdaptiveNorm(const Scope& scope, std::int64_t width);
  [[nodiscard]] Modulation modulation(const at::Tensor& condition) const;

 private:
  Linear dense_;
};

class AdaptiveGemmaBlock : public NamedBlock {
 public:
  AdaptiveGemmaBlock(const Scope& scope, const GemmaSizes& sizes);
  /// Appends the two modulations that `forward` takes.
  void modulate(const at::Tensor& condition, std::vector<Modulation>& modulations) const;
  [[nodiscard]] at::Tensor forward(const at::Tensor& x, const TokenLayout& layout,
                                   const kernels::KeyValues& context, const Modulation& attention,
                                   const Modulation& mlp) const;

 private:
  GemmaAttention attention_;
  GatedMlp mlp_;
  AdaptiveNorm attention_norm_;
  AdaptiveNorm mlp_norm_;
};

/// Gemma with adaRMS, each of whose layers also attends to the same layer of an encoded prefix.
class AdaptiveGemma {
 public:
  AdaptiveGemma(const Scope& scope, const GemmaSizes& sizes);

  /// A condition [S, W] to the modulation of every norm. These do not depend on the tokens.
  [[nodiscard]] std::vector<Modulation> modulate(const at::Tensor& condition) const;
  /// x [T, W] to [T, W].
  at::Tensor operator()(at::Tensor x, TokenLayout& layout,
                        const std::vector<kernels::KeyValues>& prefix,
                        const std::vector<Modulation>& modulations) const;

 private:
  std::vector<AdaptiveGemmaBlock> blocks_;
  AdaptiveNorm final_norm_;
};

}  // namespace sinew
