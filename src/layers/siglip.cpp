#include "layers/siglip.h"

#include <ATen/ATen.h>

#include <cmath>
#include <numbers>

#include "kernels/activation.h"
#include "kernels/norm.h"

namespace sinew {
namespace {

constexpr double kLayerNormEps = 1e-6;
const LinearOptions kWithBias{.bias = true};

/// Each channel starts as a slow wave across the picture. With little data, a model learns where
/// things are far sooner from these than from independent draws.
Initializer smooth_positions(std::int64_t grid) {
  return [grid](const at::Tensor& table, Random& random) {
    auto values = table.accessor<float, 2>();
    for (std::int64_t channel = 0; channel < table.size(1); ++channel) {
      const double per_row = random.normal() * std::numbers::pi / static_cast<double>(grid);
      const double per_column = random.normal() * std::numbers::pi / static_cast<double>(grid);
      const double phase = random.uniform(0, 2 * std::numbers::pi);
      for (std::int64_t token = 0; token < table.size(0); ++token) {
        const auto [row, column] = std::div(token, grid);
        values[token][channel] =
            static_cast<float>(0.5 * std::sin(phase + (per_row * static_cast<double>(row)) +
                                              (per_column * static_cast<double>(column))));
      }
    }
  };
}

/// [N, H, W, 3] to [N * tokens, 3 * patch * patch], in the order of a convolution's weight.
at::Tensor cut_patches(const at::Tensor& pictures, const SiglipSizes& sizes) {
  const std::int64_t grid = sizes.grid();
  const std::int64_t patch = sizes.patch_size;
  return pictures.narrow(1, 0, grid * patch)
      .narrow(2, 0, grid * patch)
      .reshape({-1, grid, patch, grid, patch, 3})
      .permute({0, 1, 3, 5, 2, 4})
      .reshape({-1, 3 * patch * patch});
}

}  // namespace

LayerNorm::LayerNorm(const Scope& scope, std::int64_t width)
    : weight_(&scope.declare("weight", {width}, constant(1))),
      bias_(&scope.declare("bias", {width}, constant(0))) {}

at::Tensor LayerNorm::operator()(const at::Tensor& x) const {
  return kernels::layer_norm(x, weight_->value, bias_->value, kLayerNormEps);
}

SiglipBlock::SiglipBlock(const Scope& scope, const SiglipSizes& sizes)
    : NamedBlock(scope),
      heads_(sizes.heads),
      attention_norm_(scope / "layer_norm1", sizes.width),
      kvq_({{.scope = scope / "self_attn.k_proj", .size = sizes.width},
            {.scope = scope / "self_attn.v_proj", .size = sizes.width},
            {.scope = scope / "self_attn.q_proj", .size = sizes.width}},
           {sizes.width}, kWithBias),
      attention_out_(scope / "self_attn.out_proj", sizes.width, sizes.width, kWithBias),
      mlp_norm_(scope / "layer_norm2", sizes.width),
      mlp_in_(scope / "mlp.fc1", sizes.width, sizes.mlp_width, kWithBias),
      mlp_out_(scope / "mlp.fc2", sizes.mlp_width, sizes.width, kWithBias) {}

at::Tensor SiglipBlock::forward(const at::Tensor& x, const kernels::Sequences& pictures) const {
  std::vector<at::Tensor> kvq = kvq_.separately(attention_norm_(x));
  for (at::Tensor& part : kvq) part = part.unflatten(1, {heads_, -1});
  const at::Tensor attended =
      x + attention_out_(kernels::attention(
              kvq[2], {.keys = kvq[0], .values = kvq[1], .sequences = pictures}));
  return attended + mlp_out_(kernels::gelu_tanh(mlp_in_(mlp_norm_(attended))));
}

Siglip::Siglip(const Scope& scope, const SiglipSizes& sizes)
    : sizes_(sizes),
      patch_embedding_({{.scope = scope / "embeddings.patch_embedding", .size = sizes.width}},
                       {3, sizes.patch_size, sizes.patch_size}, {.bias = true, .hidden = false}),
      position_embedding_(&scope.declare("embeddings.position_embedding.weight",
                                         {sizes.tokens(), sizes.width},
                                         smooth_positions(sizes.grid()))),
      blocks_(make_blocks(
          scope / "encoder.layers", sizes.depth,
          [&](const Scope& layer, std::int64_t /*index*/) { return SiglipBlock(layer, sizes); })),
      final_norm_(scope / "post_layernorm", sizes.width) {}

at::Tensor Siglip::operator()(const at::Tensor& pictures) const {
  const std::int64_t count = pictures.size(0);
  const at::Tensor patches = patch_embedding_(cut_patches(pictures, sizes_));
  at::Tensor x = (patches.unflatten(0, {count, -1}) + position_embedding_->value).flatten(0, 1);
  const auto sequences = kernels::Sequences::uniform(count, sizes_.tokens());
  for (const SiglipBlock& block : blocks_) x = run_block(block, x, sequences);
  return final_norm_(x);
}

}  // namespace sinew
