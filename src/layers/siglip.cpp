#include "layers/siglip.h"

#include <ATen/ATen.h>

#include "device/transfer.h"
#include "kernels/activation.h"
#include "kernels/norm.h"
#include "layers/patches.h"

namespace sinew {
namespace {

const LinearOptions kWithBias{.bias = true};

std::int64_t table_side(const SiglipSizes& sizes) {
  return sizes.position_grid > 0 ? sizes.position_grid : sizes.grid();
}

/// The rows of the position table for a picture's patches. The arithmetic is transformers', since
/// its rounding decides the patches that start exactly on an entry's edge.
at::Tensor fit_positions(const at::Tensor& table, const SiglipSizes& sizes) {
  const std::int64_t side = table_side(sizes);
  if (side == sizes.grid()) return table;
  const double entry = 1 / static_cast<double>(side);
  const at::Tensor corners =
      at::arange(sizes.grid(), at::kFloat) * (1 / static_cast<float>(sizes.grid()));
  const at::Tensor cells = at::bucketize(corners, at::arange(entry, 1.0, entry, at::kFloat),
                                         /*out_int32=*/false, /*right=*/true)
                               .clamp_max(side - 1);
  const at::Tensor rows = ((cells.unsqueeze(1) * side) + cells).flatten();
  return table.index_select(0, to_device(rows, table.device()));
}

}  // namespace

LayerNorm::LayerNorm(const Scope& scope, std::int64_t width, double eps)
    : parameters_(&scope.set()),
      weight_(&scope.declare("weight", {width}, constant(1))),
      bias_(&scope.declare("bias", {width}, constant(0))),
      eps_(eps) {}

at::Tensor LayerNorm::operator()(const at::Tensor& x) const {
  return kernels::layer_norm(x, weight_->value, bias_->value, eps_);
}

kernels::Norm LayerNorm::before_products() const {
  return {kernels::NormKind::kLayer, weight_->value, bias_->value, eps_,
          parameters_->placement().precision};
}

SiglipBlock::SiglipBlock(const Scope& scope, const SiglipSizes& sizes)
    : NamedBlock(scope),
      heads_(sizes.heads),
      attention_norm_(sizes.declares_norms_last ? LayerNorm()
                                                : LayerNorm(scope / "layer_norm1", sizes.width)),
      kvq_({{.scope = scope / "self_attn.k_proj", .size = sizes.width},
            {.scope = scope / "self_attn.v_proj", .size = sizes.width},
            {.scope = scope / "self_attn.q_proj", .size = sizes.width}},
           {sizes.width}, kWithBias),
      attention_out_(scope / "self_attn.out_proj", sizes.width, sizes.width, kWithBias),
      mlp_norm_(scope / (sizes.declares_norms_last ? "layer_norm1" : "layer_norm2"), sizes.width),
      mlp_in_(scope / "mlp.fc1", sizes.width, sizes.mlp_width, kWithBias),
      mlp_out_(scope / "mlp.fc2", sizes.mlp_width, sizes.width, kWithBias) {
  if (sizes.declares_norms_last) {
    attention_norm_ = std::exchange(mlp_norm_, LayerNorm(scope / "layer_norm2", sizes.width));
  }
}

at::Tensor SiglipBlock::forward(const at::Tensor& x, const kernels::Sequences& pictures) const {
  std::vector<at::Tensor> kvq =
      kvq_.separately(kernels::apply_norm(x, attention_norm_.before_products()));
  for (at::Tensor& part : kvq) part = part.unflatten(1, {heads_, -1});
  const at::Tensor mixed = attention_out_(
      kernels::attention(kvq[2], {.keys = kvq[0], .values = kvq[1], .sequences = pictures}));
  const auto [attended, normed] = kernels::add_and_norm(x, mixed, {}, mlp_norm_.before_products());
  return attended + mlp_out_(kernels::gelu_tanh(mlp_in_(normed)));
}

Siglip::Siglip(const Scope& scope, const SiglipSizes& sizes)
    : sizes_(sizes),
      patch_embedding_({{.scope = scope / "embeddings.patch_embedding", .size = sizes.width}},
                       {3, sizes.patch_size, sizes.patch_size},
                       {.bias = true, .hidden = false, .sensitive = true}),
      position_embedding_(&scope.declare("embeddings.position_embedding.weight",
                                         {table_side(sizes) * table_side(sizes), sizes.width},
                                         smooth_positions(table_side(sizes)))),
      blocks_(make_blocks(
          scope / "encoder.layers", sizes.depth,
          [&](const Scope& layer, std::int64_t /*index*/) { return SiglipBlock(layer, sizes); })),
      final_norm_(scope / "post_layernorm", sizes.width) {}

at::Tensor Siglip::operator()(const at::Tensor& pictures) const {
  const std::int64_t count = pictures.size(0);
  const at::Tensor patches =
      patch_embedding_(cut_patches(pictures, sizes_.grid(), sizes_.patch_size));
  const at::Tensor positions = fit_positions(position_embedding_->value, sizes_);
  at::Tensor x = (patches.unflatten(0, {count, -1}) + positions).flatten(0, 1);
  const auto sequences = kernels::Sequences::uniform(count, sizes_.tokens());
  for (const SiglipBlock& block : blocks_) x = run_block(block, x, sequences);
  return final_norm_(x);
}

}  // namespace sinew
