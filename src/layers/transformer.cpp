#include "layers/transformer.h"

#include <ATen/ATen.h>

#include "base/speedups.h"
#include "kernels/activation.h"
#include "kernels/decoder_attention.h"

namespace sinew {

Scope output_scope(const Scope& scope, LayerUse use) {
  return scope.unread_if(use == LayerUse::kKeysOnly);
}

TokenLayout::TokenLayout(kernels::Sequences sequences, at::Tensor positions, std::int64_t head_dim,
                         Sight sight, double rope_base)
    : sequences_(std::move(sequences)),
      positions_(std::move(positions)),
      head_dim_(head_dim),
      sight_(sight),
      rope_base_(rope_base) {}

void TokenLayout::begin_pass() {
  if (rope_.cos.defined() && applies(Speedup::kReuseTables)) return;
  rope_ = kernels::make_rope_table(positions_, head_dim_, rope_base_);
}

at::Tensor TokenLayout::rotate(const at::Tensor& x) const { return kernels::apply_rope(x, rope_); }

RotaryAttention::RotaryAttention(const Scope& scope, const TransformerSizes& sizes, LayerUse use)
    : head_dim_(sizes.head_dim),
      qkv_({{.scope = output_scope(scope, use) / "q_proj", .size = sizes.heads * head_dim_},
            {.scope = scope / "k_proj", .size = sizes.kv_heads * head_dim_},
            {.scope = scope / "v_proj", .size = sizes.kv_heads * head_dim_}},
           {sizes.width}),
      out_(output_scope(scope, use) / "o_proj", sizes.heads * head_dim_, sizes.width) {}

RotaryAttention::Heads RotaryAttention::project(const at::Tensor& x,
                                                const TokenLayout& layout) const {
  const auto heads = [this](const at::Tensor& y) { return y.unflatten(1, {-1, head_dim_}); };
  const std::vector<at::Tensor> qkv = qkv_.separately(x);
  Heads result{.keys = {.keys = layout.rotate(heads(qkv[1])),
                        .values = heads(qkv[2]),
                        .sequences = layout.sequences()}};
  if (qkv[0].defined()) result.queries = layout.rotate(heads(qkv[0]));
  return result;
}

RotaryAttention::Result RotaryAttention::operator()(const at::Tensor& x, const TokenLayout& layout,
                                                    const kernels::KeyValues* context) const {
  auto [queries, keys] = project(x, layout);
  Result result{.keys = std::move(keys)};
  if (queries.defined()) {
    const auto attend =
        layout.sight() == Sight::kCausal ? kernels::decoder_attention : kernels::attention;
    result.output = combine(attend(queries, result.keys, context));
  }
  return result;
}

GatedMlp::GatedMlp(const Scope& scope, const TransformerSizes& sizes, Gate gate)
    : gate_(gate),
      gate_up_({{.scope = scope / "gate_proj", .size = sizes.mlp_width},
                {.scope = scope / "up_proj", .size = sizes.mlp_width}},
               {sizes.width}),
      down_(scope / "down_proj", sizes.mlp_width, sizes.width) {}

at::Tensor GatedMlp::operator()(const at::Tensor& x) const {
  const bool is_silu = gate_ == Gate::kSilu;
  if (gate_up_.is_one_product()) {
    return down_((is_silu ? kernels::gated_silu : kernels::gated_gelu_tanh)(gate_up_(x)));
  }
  const std::vector<at::Tensor> gate_up = gate_up_.separately(x);
  return down_((is_silu ? at::silu(gate_up[0]) : kernels::gelu_tanh(gate_up[0])) * gate_up[1]);
}

}  // namespace sinew
