#include "layers/llama.h"

#include <ATen/ATen.h>

#include <cmath>

#include "base/speedups.h"
#include "kernels/norm.h"

namespace sinew {
namespace {

Parameter* declare_token_table(const Scope& scope, std::int64_t vocabulary, std::int64_t width) {
  return &scope.declare_lookup("embed_tokens.weight", {vocabulary, width},
                               spread(1 / std::sqrt(static_cast<double>(width))));
}

at::Tensor look_up_tokens(const Parameter& embedding, const at::Tensor& ids) {
  return embedding.use([&](const at::Tensor& table) { return at::embedding(table, ids); })
      .to(at::kFloat);
}

}  // namespace

RmsNorm::RmsNorm(const Scope& scope, const LlamaSizes& sizes)
    : parameters_(&scope.set()),
      weight_(&scope.declare("weight", {sizes.width}, constant(1))),
      eps_(sizes.norm_eps) {}

at::Tensor RmsNorm::operator()(const at::Tensor& x) const {
  return kernels::scaled_rms_norm(x, weight_->value, eps_);
}

kernels::Norm RmsNorm::before_products() const {
  return {
      kernels::NormKind::kScaledRms, weight_->value, {}, eps_, parameters_->placement().precision};
}

LlamaBlock::LlamaBlock(const Scope& scope, const LlamaSizes& sizes, LayerUse use)
    : NamedBlock(scope),
      attention_(scope / "self_attn", sizes, use),
      mlp_(output_scope(scope, use) / "mlp", sizes, Gate::kSilu),
      attention_norm_(scope / "input_layernorm", sizes),
      mlp_norm_(output_scope(scope, use) / "post_attention_layernorm", sizes) {}

RotaryAttention::Result LlamaBlock::forward(const at::Tensor& x, const TokenLayout& layout,
                                            const kernels::KeyValues* context) const {
  RotaryAttention::Result result =
      attention_(kernels::apply_norm(x, attention_norm_.before_products()), layout, context);
  if (result.output.defined()) result.output = add_mlp(x, result.output);
  return result;
}

at::Tensor LlamaBlock::forward(const at::Tensor& x, const TokenLayout& layout, const Attend& attend,
                               const at::Tensor& rows) const {
  const auto [queries, keys] =
      attention_.project(kernels::apply_norm(x, attention_norm_.before_products()), layout);
  const auto kept = [&](const at::Tensor& all) {
    return rows.defined() ? all.index_select(0, rows) : all;
  };
  return add_mlp(kept(x), attention_.combine(kept(attend(queries, keys))));
}

at::Tensor LlamaBlock::add_mlp(const at::Tensor& x, const at::Tensor& attention) const {
  const auto [attended, normed] =
      kernels::add_and_norm(x, attention, {}, mlp_norm_.before_products());
  return attended + mlp_(normed);
}

LlamaEncoder::LlamaEncoder(const Scope& scope, const LlamaSizes& sizes, std::int64_t vocabulary,
                           std::int64_t read_depth)
    : embedding_(declare_token_table(scope, vocabulary, sizes.width)) {
  for (std::int64_t i = 0; i < sizes.depth; ++i) {
    const bool is_skipped = i + 1 == read_depth && applies(Speedup::kSkipUnreadLayer);
    LlamaBlock block((scope / "layers" / i).unread_if(i >= read_depth), sizes,
                     is_skipped ? LayerUse::kKeysOnly : LayerUse::kOutput);
    if (i < read_depth) {
      blocks_.push_back(std::move(block));
    } else {
      scope.set().cut_off(block.name());
    }
  }
  scope.set().cut_off(
      scope.unread_if(true).declare("norm.weight", {sizes.width}, constant(1)).name);
  for (const char* part :
       {"self_attn.q_proj.", "self_attn.o_proj.", "mlp.", "post_attention_layernorm."}) {
    scope.set().cut_off(blocks_.back().name() + part);
  }
}

at::Tensor LlamaEncoder::embed(const at::Tensor& ids) const {
  return look_up_tokens(*embedding_, ids);
}

std::vector<kernels::KeyValues> LlamaEncoder::encode(
    at::Tensor x, TokenLayout layout, const std::vector<kernels::KeyValues>& earlier) const {
  layout.begin_pass();
  std::vector<kernels::KeyValues> cache;
  for (std::size_t i = 0; i < blocks_.size(); ++i) {
    auto [output, keys] = run_block(blocks_[i], x, layout, earlier.empty() ? nullptr : &earlier[i]);
    x = std::move(output);
    // As a slice, the values would keep the queries in memory with them.
    keys.values = keys.values.contiguous();
    cache.push_back(std::move(keys));
  }
  return cache;
}

LlamaDecoder::LlamaDecoder(const Scope& scope, const LlamaSizes& sizes, std::int64_t vocabulary,
                           double rope_base)
    : head_dim_(sizes.head_dim),
      rope_base_(rope_base),
      embedding_(declare_token_table(scope, vocabulary, sizes.width)),
      blocks_(make_blocks(scope / "layers", sizes.depth,
                          [&](const Scope& layer, std::int64_t /*index*/) {
                            return LlamaBlock(layer, sizes, LayerUse::kOutput);
                          })),
      final_norm_(scope / "norm", sizes) {}

at::Tensor LlamaDecoder::embed(const at::Tensor& ids) const {
  return look_up_tokens(*embedding_, ids);
}

at::Tensor LlamaDecoder::operator()(at::Tensor x, const Tokens& tokens,
                                    const Attend& attend) const {
  TokenLayout layout(tokens.sequences, tokens.positions, head_dim_, Sight::kAll, rope_base_);
  layout.begin_pass();
  const bool has_unread = tokens.read_rows.defined();
  const bool skips_unread = has_unread && applies(Speedup::kSkipUnreadLayer);
  for (std::size_t i = 0; i < blocks_.size(); ++i) {
    const bool is_narrowed = skips_unread && i + 1 == blocks_.size();
    x = run_block(blocks_[i], x, layout, LlamaBlock::Attend(std::bind_front(attend, i)),
                  is_narrowed ? tokens.read_rows : at::Tensor());
  }
  return final_norm_(has_unread && !skips_unread ? x.index_select(0, tokens.read_rows) : x);
}

}  // namespace sinew
