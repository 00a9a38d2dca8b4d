#include "layers/gemma.h"

#include <ATen/ATen.h>

#include <cmath>

#include "base/speedups.h"
#include "kernels/activation.h"
#include "kernels/norm.h"

namespace sinew {
namespace {

constexpr double kRmsEps = 1e-6;
constexpr double kRopeBase = 10000;
constexpr std::int64_t kPaddingId = 0;

Scope output_scope(const Scope& scope, LayerUse use) {
  return scope.unread_if(use == LayerUse::kKeysOnly);
}

/// No scale or shift, and open gates: with closed ones a small model is slow to start learning.
void open_gates(const at::Tensor& bias, Random& /*random*/) {
  bias.zero_().chunk(3).back().fill_(1);
}

at::Tensor modulated_norm(const at::Tensor& x, const Modulation& modulation) {
  return kernels::adaptive_rms_norm(x, modulation.scale, modulation.shift, kRmsEps);
}

}  // namespace

TokenLayout::TokenLayout(kernels::Sequences sequences, at::Tensor positions, std::int64_t head_dim)
    : sequences_(std::move(sequences)), positions_(std::move(positions)), head_dim_(head_dim) {}

void TokenLayout::begin_pass() {
  if (rope_.cos.defined() && enabled(Speedup::kReuseTables)) return;
  rope_ = kernels::make_rope_table(positions_, head_dim_, kRopeBase);
}

at::Tensor TokenLayout::rotate(const at::Tensor& x) const { return kernels::apply_rope(x, rope_); }

GemmaAttention::GemmaAttention(const Scope& scope, const GemmaSizes& sizes, LayerUse use)
    : head_dim_(sizes.head_dim),
      qkv_({{.scope = output_scope(scope, use) / "q_proj", .size = sizes.heads * head_dim_},
            {.scope = scope / "k_proj", .size = sizes.kv_heads * head_dim_},
            {.scope = scope / "v_proj", .size = sizes.kv_heads * head_dim_}},
           {sizes.width}),
      out_(output_scope(scope, use) / "o_proj", sizes.heads * head_dim_, sizes.width) {}

GemmaAttention::Result GemmaAttention::operator()(const at::Tensor& x, const TokenLayout& layout,
                                                  const kernels::KeyValues* context) const {
  const auto heads = [this](const at::Tensor& y) { return y.unflatten(1, {-1, head_dim_}); };
  const std::vector<at::Tensor> qkv = qkv_.separately(x);
  Result result{.keys = {.keys = layout.rotate(heads(qkv[1])),
                         .values = heads(qkv[2]),
                         .sequences = layout.sequences()}};
  if (qkv[0].defined()) {
    result.output = out_(kernels::attention(layout.rotate(heads(qkv[0])), result.keys, context));
  }
  return result;
}

GatedMlp::GatedMlp(const Scope& scope, const GemmaSizes& sizes)
    : gate_up_({{.scope = scope / "gate_proj", .size = sizes.mlp_width},
                {.scope = scope / "up_proj", .size = sizes.mlp_width}},
               {sizes.width}),
      down_(scope / "down_proj", sizes.mlp_width, sizes.width) {}

at::Tensor GatedMlp::operator()(const at::Tensor& x) const {
  if (gate_up_.is_one_product()) return down_(kernels::gated_gelu_tanh(gate_up_(x)));
  const std::vector<at::Tensor> gate_up = gate_up_.separately(x);
  return down_(kernels::gelu_tanh(gate_up[0]) * gate_up[1]);
}

GemmaBlock::GemmaBlock(const Scope& scope, const GemmaSizes& sizes, LayerUse use)
    : NamedBlock(scope),
      attention_(scope / "self_attn", sizes, use),
      mlp_(output_scope(scope, use) / "mlp", sizes),
      attention_norm_(&scope.declare("input_layernorm.weight", {sizes.width}, constant(0))),
      mlp_norm_(&output_scope(scope, use)
                     .declare("post_attention_layernorm.weight", {sizes.width}, constant(0))) {}

GemmaAttention::Result GemmaBlock::forward(const at::Tensor& x, const TokenLayout& layout) const {
  GemmaAttention::Result result =
      attention_(kernels::rms_norm(x, attention_norm_->value, kRmsEps), layout, nullptr);
  if (!result.output.defined()) return result;
  const at::Tensor attended = x + result.output;
  result.output = attended + mlp_(kernels::rms_norm(attended, mlp_norm_->value, kRmsEps));
  return result;
}

GemmaEncoder::GemmaEncoder(const Scope& scope, const GemmaSizes& sizes, std::int64_t vocabulary)
    : embedding_(&scope.declare("embed_tokens.weight", {vocabulary, sizes.width},
                                spread(1 / std::sqrt(static_cast<double>(sizes.width))))),
      blocks_(make_blocks(scope / "layers", sizes.depth, [&](const Scope& layer, std::int64_t i) {
        const bool is_skipped = i + 1 == sizes.depth && enabled(Speedup::kSkipUnreadLayer);
        return GemmaBlock(layer, sizes, is_skipped ? LayerUse::kKeysOnly : LayerUse::kOutput);
      })) {
  scope.unread_if(true).declare("norm.weight", {sizes.width}, constant(0)).trainable = false;
  // In the reference these get no gradient, and so no weight decay. The last query projection gets
  // a gradient of zero instead, and does decay.
  for (const char* part : {"self_attn.o_proj.", "mlp.", "post_attention_layernorm."}) {
    scope.set().freeze(blocks_.back().name() + part);
  }
}

at::Tensor GemmaEncoder::embed(const at::Tensor& ids) const {
  const double scale = std::sqrt(static_cast<double>(embedding_->shape[1]));
  return at::embedding(embedding_->value, ids, kPaddingId) * scale;
}

std::vector<kernels::KeyValues> GemmaEncoder::encode(at::Tensor x, TokenLayout layout) const {
  layout.begin_pass();
  std::vector<kernels::KeyValues> cache;
  for (const GemmaBlock& block : blocks_) {
    auto [output, keys] = run_block(block, x, layout);
    x = std::move(output);
    // As a slice, the values would keep the queries in memory with them.
    keys.values = keys.values.contiguous();
    cache.push_back(std::move(keys));
  }
  return cache;
}

AdaptiveNorm::AdaptiveNorm(const Scope& scope, std::int64_t width)
    : dense_(scope / "dense", width, 3 * width,
             {.bias = true,
              .hidden = false,
              .weight_initializer = constant(0),
              .bias_initializer = open_gates}) {}

Modulation AdaptiveNorm::modulation(const at::Tensor& condition) const {
  const std::vector<at::Tensor> parts = dense_(condition).chunk(3, 1);
  return {.scale = parts[0], .shift = parts[1], .gate = parts[2]};
}

AdaptiveGemmaBlock::AdaptiveGemmaBlock(const Scope& scope, const GemmaSizes& sizes)
    : NamedBlock(scope),
      attention_(scope / "self_attn", sizes, LayerUse::kOutput),
      mlp_(scope / "mlp", sizes),
      attention_norm_(scope / "input_layernorm", sizes.width),
      mlp_norm_(scope / "post_attention_layernorm", sizes.width) {}

void AdaptiveGemmaBlock::modulate(const at::Tensor& condition,
                                  std::vector<Modulation>& modulations) const {
  modulations.push_back(attention_norm_.modulation(condition));
  modulations.push_back(mlp_norm_.modulation(condition));
}

at::Tensor AdaptiveGemmaBlock::forward(const at::Tensor& x, const TokenLayout& layout,
                                       const kernels::KeyValues& context,
                                       const Modulation& attention, const Modulation& mlp) const {
  const at::Tensor attended = kernels::gated_residual(
      x, attention_(modulated_norm(x, attention), layout, &context).output, attention.gate);
  return kernels::gated_residual(attended, mlp_(modulated_norm(attended, mlp)), mlp.gate);
}

AdaptiveGemma::AdaptiveGemma(const Scope& scope, const GemmaSizes& sizes)
    : blocks_(make_blocks(scope / "layers", sizes.depth,
                          [&](const Scope& layer, std::int64_t /*index*/) {
                            return AdaptiveGemmaBlock(layer, sizes);
                          })),
      final_norm_(scope / "norm", sizes.width) {}

std::vector<Modulation> AdaptiveGemma::modulate(const at::Tensor& condition) const {
  std::vector<Modulation> modulations;
  for (const AdaptiveGemmaBlock& block : blocks_) block.modulate(condition, modulations);
  modulations.push_back(final_norm_.modulation(condition));
  return modulations;
}

at::Tensor AdaptiveGemma::operator()(at::Tensor x, TokenLayout& layout,
                                     const std::vector<kernels::KeyValues>& prefix,
                                     const std::vector<Modulation>& modulations) const {
  layout.begin_pass();
  for (std::size_t i = 0; i < blocks_.size(); ++i) {
    x = run_block(blocks_[i], x, layout, prefix[i], modulations[2 * i], modulations[(2 * i) + 1]);
  }
  return modulated_norm(x, modulations.back());
}

}  // namespace sinew
