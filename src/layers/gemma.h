#pragma once

#include <ATen/core/Tensor.h>

#include <cstdint>
#include <vector>

#include "layers/block.h"
#include "layers/transformer.h"

// T counts the packed tokens of a batch, and W is a stack's width.
namespace sinew {

using GemmaSizes = TransformerSizes;
using GemmaAttention = RotaryAttention;

class GemmaBlock : public NamedBlock {
 public:
  GemmaBlock(const Scope& scope, const GemmaSizes& sizes, LayerUse use);
  [[nodiscard]] GemmaAttention::Result forward(const at::Tensor& x,
                                               const TokenLayout& layout) const;

 private:
  const ParameterSet* parameters_;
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
  const ParameterSet* parameters_;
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
