#include "layers/vit.h"

#include <ATen/ATen.h>

#include "kernels/activation.h"
#include "kernels/norm.h"
#include "layers/patches.h"

namespace sinew {
namespace {

const LinearOptions kBiased{.bias = true};
constexpr double kTokenDeviation = 0.02;

const Parameter* declare_scale(const Scope& scope, const VitSizes& sizes) {
  // OpenVLA's name: transformers would rename timm's `gamma` while loading.
  return sizes.has_layer_scale ? &scope.declare("scale_factor", {sizes.width}, constant(1))
                               : nullptr;
}

at::Tensor as_gate(const Parameter* scale) {
  return scale != nullptr ? scale->value.unsqueeze(0) : at::Tensor();
}

std::vector<const Parameter*> declare_leading_tokens(const Scope& scope, const VitSizes& sizes) {
  std::vector<const Parameter*> tokens;
  if (sizes.has_class_token) {
    tokens.push_back(&scope.declare("cls_token", {1, 1, sizes.width}, spread(kTokenDeviation)));
  }
  if (sizes.registers > 0) {
    tokens.push_back(
        &scope.declare("reg_token", {1, sizes.registers, sizes.width}, spread(kTokenDeviation)));
  }
  return tokens;
}

void declare_attention_pool(const Scope& scope, const VitSizes& sizes) {
  const std::int64_t width = sizes.width;
  static_cast<void>(scope.declare("latent", {1, 1, width}, spread(kTokenDeviation)));
  const Linear query(scope / "q", width, width, kBiased);
  const Linear key_value(scope / "kv", width, 2 * width, kBiased);
  const Linear out(scope / "proj", width, width, kBiased);
  const LayerNorm norm(scope / "norm", width);
  const Linear mlp_in(scope / "mlp.fc1", width, sizes.mlp_width, kBiased);
  const Linear mlp_out(scope / "mlp.fc2", sizes.mlp_width, width, kBiased);
}

/// What follows the second-to-last block. Checkpoints hold it, so it is saved again.
void declare_unused_end(const Scope& tower, const VitSizes& sizes) {
  const Scope scope = tower.unread_if(true);
  const VitBlock last(scope / "blocks" / (sizes.depth - 1), sizes);
  const LayerNorm norm(scope / "norm", sizes.width);
  if (sizes.has_attention_pool) declare_attention_pool(scope / "attn_pool", sizes);
  for (const std::string& prefix :
       {last.name(), (scope / "norm").prefix(), (scope / "attn_pool").prefix()}) {
    scope.set().cut_off(prefix);
  }
}

}  // namespace

VitBlock::VitBlock(const Scope& scope, const VitSizes& sizes)
    : NamedBlock(scope),
      heads_(sizes.heads),
      attention_norm_(scope / "norm1", sizes.width),
      qkv_(scope / "attn.qkv", sizes.width, 3 * sizes.width, kBiased),
      attention_out_(scope / "attn.proj", sizes.width, sizes.width, kBiased),
      attention_scale_(declare_scale(scope / "ls1", sizes)),
      mlp_norm_(scope / "norm2", sizes.width),
      mlp_in_(scope / "mlp.fc1", sizes.width, sizes.mlp_width, kBiased),
      mlp_out_(scope / "mlp.fc2", sizes.mlp_width, sizes.width, kBiased),
      mlp_scale_(declare_scale(scope / "ls2", sizes)) {}

at::Tensor VitBlock::forward(const at::Tensor& x, const kernels::Sequences& pictures) const {
  std::vector<at::Tensor> qkv =
      qkv_(kernels::apply_norm(x, attention_norm_.before_products())).chunk(3, 1);
  for (at::Tensor& part : qkv) part = part.unflatten(1, {heads_, -1});
  const at::Tensor mixed = attention_out_(
      kernels::attention(qkv[0], {.keys = qkv[1], .values = qkv[2], .sequences = pictures}));
  const auto [attended, normed] =
      kernels::add_and_norm(x, mixed, as_gate(attention_scale_), mlp_norm_.before_products());
  const at::Tensor branch = mlp_out_(kernels::gelu(mlp_in_(normed)));
  return mlp_scale_ != nullptr ? kernels::gated_residual(attended, branch, as_gate(mlp_scale_))
                               : attended + branch;
}

Vit::Vit(const Scope& scope, const VitSizes& sizes)
    : sizes_(sizes),
      leading_tokens_(declare_leading_tokens(scope, sizes)),
      positions_(&scope.declare("pos_embed", {1, sizes.patches(), sizes.width},
                                smooth_positions(sizes.grid()))),
      patch_embedding_({{.scope = scope / "patch_embed.proj", .size = sizes.width}},
                       {3, sizes.patch_size, sizes.patch_size},
                       {.bias = true, .hidden = false, .sensitive = true}),
      blocks_(make_blocks(
          scope / "blocks", sizes.depth - 1,
          [&](const Scope& block, std::int64_t /*index*/) { return VitBlock(block, sizes); })) {
  declare_unused_end(scope, sizes);
}

at::Tensor Vit::operator()(const at::Tensor& pictures) const {
  const std::int64_t count = pictures.size(0);
  const at::Tensor patches =
      patch_embedding_(cut_patches(pictures, sizes_.grid(), sizes_.patch_size));
  std::vector<at::Tensor> parts;
  parts.reserve(leading_tokens_.size() + 1);
  for (const Parameter* token : leading_tokens_) {
    parts.push_back(token->value.expand({count, -1, -1}));
  }
  parts.push_back(patches.unflatten(0, {count, -1}) + positions_->value);
  at::Tensor x = (parts.size() == 1 ? parts.front() : at::cat(parts, 1)).flatten(0, 1);

  const auto sequences = kernels::Sequences::uniform(count, x.size(0) / count);
  for (const VitBlock& block : blocks_) x = run_block(block, x, sequences);
  return x.unflatten(0, {count, -1}).slice(1, -sizes_.patches()).flatten(0, 1);
}

}  // namespace sinew
