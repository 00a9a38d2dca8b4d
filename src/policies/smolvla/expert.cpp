#include "policies/smolvla/expert.h"

#include <ATen/ATen.h>

namespace sinew::smolvla {

CrossBlock::CrossBlock(const Scope& scope, const LlamaSizes& sizes)
    : NamedBlock(scope),
      head_dim_(sizes.head_dim),
      query_(scope / "self_attn.q_proj", sizes.width, sizes.heads * head_dim_),
      key_(scope / "self_attn.k_proj", sizes.kv_heads * head_dim_, sizes.kv_heads * head_dim_,
           {.sensitive = true}),
      value_(scope / "self_attn.v_proj", sizes.kv_heads * head_dim_, sizes.kv_heads * head_dim_,
             {.sensitive = true}),
      out_(scope / "self_attn.o_proj", sizes.heads * head_dim_, sizes.width),
      mlp_(scope / "mlp", sizes, Gate::kSilu),
      attention_norm_(scope / "input_layernorm", sizes),
      mlp_norm_(scope / "post_attention_layernorm", sizes) {}

kernels::KeyValues CrossBlock::project(const kernels::KeyValues& backbone) const {
  const auto map = [](const Linear& linear, const at::Tensor& heads) {
    return linear(heads.flatten(1).to(at::kFloat)).view_as(heads).to(heads.scalar_type());
  };
  return {.keys = map(key_, backbone.keys),
          .values = map(value_, backbone.values),
          .sequences = backbone.sequences};
}

at::Tensor CrossBlock::forward(const at::Tensor& x, const TokenLayout& layout,
                               const kernels::KeyValues& context) const {
  const at::Tensor heads = query_(kernels::apply_norm(x, attention_norm_.before_products()))
                               .unflatten(1, {-1, head_dim_});
  const at::Tensor mixed =
      out_(kernels::cross_attention(layout.rotate(heads), layout.sequences(), context));
  const auto [attended, normed] = kernels::add_and_norm(x, mixed, {}, mlp_norm_.before_products());
  return attended + mlp_(normed);
}

Expert::Expert(const Scope& scope, const ExpertSizes& sizes)
    : head_dim_(sizes.head_dim),
      blocks_(make_blocks(scope / "layers", sizes.depth,
                          [&](const Scope& layer, std::int64_t index) -> Block {
                            if (!sizes.attends_to_self(index)) return CrossBlock(layer, sizes);
                            return LlamaBlock(layer, sizes, LayerUse::kOutput);
                          })),
      final_norm_(scope / "norm", sizes) {}

Expert::Context Expert::read(std::vector<kernels::KeyValues> prefix, const at::Tensor& lengths,
                             std::int64_t count, std::int64_t rows) const {
  for (std::size_t i = 0; i < blocks_.size(); ++i) {
    if (const auto* block = std::get_if<CrossBlock>(&blocks_[i])) {
      prefix[i] = block->project(prefix[i]);
    }
  }
  const auto chunks = kernels::Sequences::uniform(count, rows);
  const at::Tensor steps =
      at::arange(rows, lengths.options()).expand({lengths.size(0), count / lengths.size(0), rows});
  return {.layers = std::move(prefix),
          .after_prefix = {chunks, (lengths.view({-1, 1, 1}) + steps).flatten(), head_dim_,
                           Sight::kCausal},
          .from_zero = {chunks, steps.flatten(), head_dim_}};
}

at::Tensor Expert::operator()(at::Tensor x, Context& context) const {
  context.after_prefix.begin_pass();
  context.from_zero.begin_pass();
  for (std::size_t i = 0; i < blocks_.size(); ++i) {
    const kernels::KeyValues& prefix = context.layers[i];
    if (const auto* block = std::get_if<CrossBlock>(&blocks_[i])) {
      x = run_block(*block, x, context.from_zero, prefix);
    } else {
      x = run_block(std::get<LlamaBlock>(blocks_[i]), x, context.after_prefix, &prefix).output;
    }
  }
  return final_norm_(x);
}

}  // namespace sinew::smolvla
