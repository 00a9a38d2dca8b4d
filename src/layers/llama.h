#pragma once

#include <ATen/core/Tensor.h>

#include <cstdint>
#include <functional>
#include <vector>

#include "kernels/residual_norm.h"
#include "layers/block.h"
#include "layers/transformer.h"

// T counts the packed tokens of a batch, and W is a stack's width.
namespace sinew {

struct LlamaSizes : TransformerSizes {
  double norm_eps = 1e-5;
};

class RmsNorm {
 public:
  RmsNorm(const Scope& scope, const LlamaSizes& sizes);
  at::Tensor operator()(const at::Tensor& x) const;
  /// The same norm, where only the model's large products read its result.
  [[nodiscard]] kernels::Norm before_products() const;

 private:
  const ParameterSet* parameters_;
  const Parameter* weight_;
  double eps_;
};

class LlamaBlock : public NamedBlock {
 public:
  LlamaBlock(const Scope& scope, const LlamaSizes& sizes, LayerUse use);
  /// x [T, W] attends to itself, and to `context` if that is not null.
  [[nodiscard]] RotaryAttention::Result forward(const at::Tensor& x, const TokenLayout& layout,
                                                const kernels::KeyValues* context) const;

  /// From queries [T, H, D] and the same tokens' keys to [T, H * D].
  using Attend = std::function<at::Tensor(const at::Tensor&, const kernels::KeyValues&)>;
  /// With the caller's attention. If `rows` is defined, the output is computed only for those.
  [[nodiscard]] at::Tensor forward(const at::Tensor& x, const TokenLayout& layout,
                                   const Attend& attend, const at::Tensor& rows) const;

 private:
  [[nodiscard]] at::Tensor add_mlp(const at::Tensor& x, const at::Tensor& attention) const;

  RotaryAttention attention_;
  GatedMlp mlp_;
  RmsNorm attention_norm_;
  RmsNorm mlp_norm_;
};

/// Llama as the encoder of a prefix, of which only the keys and values of the first `read_depth`
/// layers are read. The parameters that those do not depend on are frozen.
class LlamaEncoder {
 public:
  LlamaEncoder(const Scope& scope, const LlamaSizes& sizes, std::int64_t vocabulary,
               std::int64_t read_depth);

  /// Token ids [T] to [T, W].
  [[nodiscard]] at::Tensor embed(const at::Tensor& ids) const;
  /// x [T, W] to one entry per layer that is read. It also attends to `earlier`, the result for the
  /// tokens before it, unless that is empty.
  [[nodiscard]] std::vector<kernels::KeyValues> encode(
      at::Tensor x, TokenLayout layout, const std::vector<kernels::KeyValues>& earlier = {}) const;

 private:
  Parameter* embedding_;
  std::vector<LlamaBlock> blocks_;
};

/// All of Llama but its head. The caller's attention decides what a token sees, and may cache keys.
class LlamaDecoder {
 public:
  /// As `LlamaBlock::Attend`, after the layer's number. Where gradients are recorded, it may be
  /// copied and called again during the backward pass.
  using Attend =
      std::function<at::Tensor(std::size_t, const at::Tensor&, const kernels::KeyValues&)>;

  struct Tokens {
    /// Only handed on, with the keys.
    kernels::Sequences sequences;
    /// int64 [T].
    at::Tensor positions;
    /// int64 [R], or undefined for all.
    at::Tensor read_rows;
  };

  LlamaDecoder(const Scope& scope, const LlamaSizes& sizes, std::int64_t vocabulary,
               double rope_base);

  /// Token ids [T] to [T, W].
  [[nodiscard]] at::Tensor embed(const at::Tensor& ids) const;
  /// x [T, W] to the final states of the rows that are read, [R, W].
  at::Tensor operator()(at::Tensor x, const Tokens& tokens, const Attend& attend) const;

 private:
  std::int64_t head_dim_;
  double rope_base_;
  Parameter* embedding_;
  std::vector<LlamaBlock> blocks_;
  RmsNorm final_norm_;
};

}  // namespace sinew
