#pragma once

#include <ATen/core/Tensor.h>

#include <cstdint>
#include <variant>
#include <vector>

#include "layers/llama.h"

// T counts the action tokens of a batch, and W is the expert's width.
namespace sinew::smolvla {

struct ExpertSizes : LlamaSizes {
  /// Layer i reads the backbone's layer i * stride.
  std::int64_t stride = 1;
  /// Every so many layers attend to the prefix and the actions, and the others to the prefix alone.
  /// With 0 all do the latter.
  std::int64_t self_attention_period = 2;

  [[nodiscard]] bool attends_to_self(std::int64_t layer) const {
    return self_attention_period > 0 && layer % self_attention_period == 0;
  }
};

/// A Llama block whose keys and values are linear maps of the backbone's.
class CrossBlock : public NamedBlock {
 public:
  CrossBlock(const Scope& scope, const LlamaSizes& sizes);
  /// The backbone's keys are already rotated, and are not rotated again.
  [[nodiscard]] kernels::KeyValues project(const kernels::KeyValues& backbone) const;
  [[nodiscard]] at::Tensor forward(const at::Tensor& x, const TokenLayout& layout,
                                   const kernels::KeyValues& context) const;

 private:
  std::int64_t head_dim_;
  Linear query_;
  Linear key_;
  Linear value_;
  Linear out_;
  GatedMlp mlp_;
  RmsNorm attention_norm_;
  RmsNorm mlp_norm_;
};

/// The action expert: a narrow Llama that alternates causal self-attention with cross-attention.
class Expert {
 public:
  /// What the action tokens attend to. No part of it depends on them, so it is made once a call.
  struct Context {
    std::vector<kernels::KeyValues> layers;
    /// In self-attention the actions' positions go on from the prefix's; otherwise they start at 0.
    TokenLayout after_prefix;
    TokenLayout from_zero;
  };

  Expert(const Scope& scope, const ExpertSizes& sizes);

  /// For `count` chunks of `rows` tokens. `prefix` has one entry per layer of the expert, and
  /// `lengths` [B] counts its valid tokens. Consecutive chunks share a sample.
  [[nodiscard]] Context read(std::vector<kernels::KeyValues> prefix, const at::Tensor& lengths,
                             std::int64_t count, std::int64_t rows) const;
  /// x [T, W] to [T, W].
  at::Tensor operator()(at::Tensor x, Context& context) const;

 private:
  using Block = std::variant<LlamaBlock, CrossBlock>;

  std::int64_t head_dim_;
  std::vector<Block> blocks_;
  RmsNorm final_norm_;
};

}  // namespace sinew::smolvla
