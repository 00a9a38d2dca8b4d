#include "layers/gemma.h"

#include <ATen/ATen.h>

#include <cmath>

#include "base/speedups.h"
#include "kernels/norm.h"
#include "kernels/residual_norm.h"

namespace sinew {
namespace {

constexpr double kRmsEps = 1e-6;
constexpr std::int64_t kPaddingId = 0;

/// No scale or shift, and open gates: with closed ones a small model is slow to start learning.
void open_gates(const at::Tensor& bias, Random& /*random*/) {
  bias.zero_().chunk(3).back().fill_(1);
}

kernels::Norm weighted_norm(const Parameter& weight, const ParameterSet& parameters) {
  return {kernels::NormKind::kRms, weight.value, {}, kRmsEps, parameters.placement().precision};
}

kernels::Norm modulated_norm(const Modulation& modulation, Precision precision) {
  return {kernels::NormKind::kAdaptiveRms, modulation.scale, modulation.shift, kRmsEps, precision};
}

}  // namespace

GemmaBlock::GemmaBlock(const Scope& scope, const GemmaSizes& sizes, LayerUse use)
    : NamedBlock(scope),
      parameters_(&scope.set()),
      attention_(scope / "self_attn", sizes, use),
      mlp_(output_scope(scope, use) / "mlp", sizes),
      attention_norm_(&scope.declare("input_layernorm.weight", {sizes.width}, constant(0))),
      mlp_norm_(&output_scope(scope, use)
                     .declare("post_attention_layernorm.weight", {sizes.width}, constant(0))) {}

GemmaAttention::Result GemmaBlock::forward(const at::Tensor& x, const TokenLayout& layout) const {
  GemmaAttention::Result result = attention_(
      kernels::apply_norm(x, weighted_norm(*attention_norm_, *parameters_)), layout, nullptr);
  if (!result.output.defined()) return result;
  const auto [attended, normed] =
      kernels::add_and_norm(x, result.output, {}, weighted_norm(*mlp_norm_, *parameters_));
  result.output = attended + mlp_(normed);
  return result;
}

GemmaEncoder::GemmaEncoder(const Scope& scope, const GemmaSizes& sizes, std::int64_t vocabulary)
    : embedding_(&scope.declare_lookup("embed_tokens.weight", {vocabulary, sizes.width},
                                       spread(1 / std::sqrt(static_cast<double>(sizes.width))))),
      blocks_(make_blocks(scope / "layers", sizes.depth, [&](const Scope& layer, std::int64_t i) {
        const bool is_skipped = i + 1 == sizes.depth && applies(Speedup::kSkipUnreadLayer);
        return GemmaBlock(layer, sizes, is_skipped ? LayerUse::kKeysOnly : LayerUse::kOutput);
      })) {
  scope.set().cut_off(
      scope.unread_if(true).declare("norm.weight", {sizes.width}, constant(0)).name);
  // In the reference these get no gradient, and so no weight decay. The last query projection gets
  // a gradient of zero instead, and does decay.
  for (const char* part : {"self_attn.o_proj.", "mlp.", "post_attention_layernorm."}) {
    scope.set().cut_off(blocks_.back().name() + part);
  }
}

at::Tensor GemmaEncoder::embed(const at::Tensor& ids) const {
  const double scale = std::sqrt(static_cast<double>(embedding_->shape[1]));
  const auto look_up = [&](const at::Tensor& table) {
    return at::embedding(table, ids, kPaddingId);
  };
  return embedding_->use(look_up).to(at::kFloat) * scale;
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
              .bias_initializer = open_gates,
              .sensitive = true}) {}

Modulation AdaptiveNorm::modulation(const at::Tensor& condition) const {
  const std::vector<at::Tensor> parts = dense_(condition).chunk(3, 1);
  return {.scale = parts[0], .shift = parts[1], .gate = parts[2]};
}

AdaptiveGemmaBlock::AdaptiveGemmaBlock(const Scope& scope, const GemmaSizes& sizes)
    : NamedBlock(scope),
      parameters_(&scope.set()),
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
  const Precision precision = parameters_->placement().precision;
  const at::Tensor mixed =
      attention_(kernels::apply_norm(x, modulated_norm(attention, precision)), layout, &context)
          .output;
  const auto [attended, normed] =
      kernels::add_and_norm(x, mixed, attention.gate, modulated_norm(mlp, precision));
  return kernels::gated_residual(attended, mlp_(normed), mlp.gate);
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
  return kernels::apply_norm(x, modulated_norm(modulations.back(), Precision::kFp32));
}

}  // namespace sinew
