#pragma once

#include <ATen/core/Tensor.h>

#include <cstdint>
#include <vector>

#include "layers/siglip.h"

// timm's VisionTransformer, under its names, as a source of patch features.
namespace sinew {

struct VitSizes {
  std::int64_t image_size = 224;
  std::int64_t patch_size = 14;
  std::int64_t width = 0;
  /// All the stored blocks, of which the last is never run.
  std::int64_t depth = 0;
  std::int64_t mlp_width = 0;
  std::int64_t heads = 16;
  /// DINOv2 has a class token, registers (Darcet et al., 2023) and LayerScale.
  bool has_class_token = false;
  std::int64_t registers = 0;
  bool has_layer_scale = false;
  /// SigLIP's head, which is only carried along.
  bool has_attention_pool = false;

  [[nodiscard]] std::int64_t grid() const { return image_size / patch_size; }
  [[nodiscard]] std::int64_t patches() const { return grid() * grid(); }
};

class VitBlock : public NamedBlock {
 public:
  VitBlock(const Scope& scope, const VitSizes& sizes);
  /// x [T, width], which holds one sequence per picture.
  [[nodiscard]] at::Tensor forward(const at::Tensor& x, const kernels::Sequences& pictures) const;

 private:
  std::int64_t heads_;
  LayerNorm attention_norm_;
  Linear qkv_;
  Linear attention_out_;
  /// Both scales are null without LayerScale.
  const Parameter* attention_scale_;
  LayerNorm mlp_norm_;
  Linear mlp_in_;
  Linear mlp_out_;
  const Parameter* mlp_scale_;
};

class Vit {
 public:
  Vit(const Scope& scope, const VitSizes& sizes);
  /// Normalised pictures [N, image_size, image_size, 3] to the patches' states after the
  /// second-to-last block, [N * patches, width].
  at::Tensor operator()(const at::Tensor& pictures) const;

 private:
  VitSizes sizes_;
  /// Those that stand before the patches, each [1, count, width].
  std::vector<const Parameter*> leading_tokens_;
  const Parameter* positions_;
  Linear patch_embedding_;
  std::vector<VitBlock> blocks_;
};

}  // namespace sinew
