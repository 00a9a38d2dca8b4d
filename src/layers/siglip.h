#pragma once

#include <ATen/core/Tensor.h>

#include <cstdint>
#include <vector>

#include "kernels/attention.h"
#include "kernels/residual_norm.h"
#include "layers/block.h"
#include "layers/linear.h"

namespace sinew {

/// The defaults are SigLIP So400m/14's.
struct SiglipSizes {
  std::int64_t image_size = 224;
  std::int64_t patch_size = 14;
  std::int64_t width = 1152;
  std::int64_t depth = 27;
  std::int64_t mlp_width = 4304;
  std::int64_t heads = 16;
  /// The side of the position table, where that differs from `grid()`. As in SmolVLM, each patch
  /// then takes the entry that lies over its first corner.
  std::int64_t position_grid = 0;
  /// SmolVLM declares each norm after its branch, and optimizer files follow that order.
  bool declares_norms_last = false;

  [[nodiscard]] std::int64_t grid() const { return image_size / patch_size; }
  [[nodiscard]] std::int64_t tokens() const { return grid() * grid(); }
};

class LayerNorm {
 public:
  /// A placeholder, to be assigned.
  LayerNorm() = default;
  LayerNorm(const Scope& scope, std::int64_t width, double eps = 1e-6);
  at::Tensor operator()(const at::Tensor& x) const;
  /// The same norm, where only the model's large products read its result.
  [[nodiscard]] kernels::Norm before_products() const;

 private:
  const ParameterSet* parameters_ = nullptr;
  const Parameter* weight_ = nullptr;
  const Parameter* bias_ = nullptr;
  double eps_ = 0;
};

class SiglipBlock : public NamedBlock {
 public:
  SiglipBlock(const Scope& scope, const SiglipSizes& sizes);
  /// x [T, width], which holds one sequence per picture.
  [[nodiscard]] at::Tensor forward(const at::Tensor& x, const kernels::Sequences& pictures) const;

 private:
  std::int64_t heads_;
  LayerNorm attention_norm_;
  Linear kvq_;
  Linear attention_out_;
  LayerNorm mlp_norm_;
  Linear mlp_in_;
  Linear mlp_out_;
};

/// A pre-norm vision transformer with no class token and no head (Zhai et al., 2023).
class Siglip {
 public:
  Siglip(const Scope& scope, const SiglipSizes& sizes);
  /// Pictures [N, image_size, image_size, 3] in -1..1 to tokens [N * tokens, width].
  at::Tensor operator()(const at::Tensor& pictures) const;

 private:
  SiglipSizes sizes_;
  Linear patch_embedding_;
  const Parameter* position_embedding_;
  std::vector<SiglipBlock> blocks_;
  LayerNorm final_norm_;
};

}  // namespace sinew
