#include "policies/act/transformer.h"

#include <ATen/ATen.h>

#include <cmath>

#include "base/speedups.h"
#include "kernels/norm.h"

namespace sinew::act {
namespace {

constexpr double kNormEps = 1e-5;

double deviation_of(Start start, std::int64_t inputs, std::int64_t outputs) {
  return start == Start::kGlorot ? std::sqrt(2 / static_cast<double>(inputs + outputs))
                                 : 1 / std::sqrt(3 * static_cast<double>(inputs));
}

Linear hidden_linear(const Scope& scope, std::int64_t inputs, std::int64_t outputs, Start start) {
  return {scope,
          inputs,
          outputs,
          {.bias = true,
           .weight_initializer = spread(deviation_of(start, inputs, outputs)),
           .bias_initializer = default_linear(inputs).bias_initializer}};
}

Attention attention_of(const Scope& scope, const Architecture& sizes, Start start) {
  return {scope, sizes.dim_model, sizes.n_heads,
          deviation_of(start, sizes.dim_model, sizes.dim_model)};
}

at::Tensor first_rows(const at::Tensor& tokens, std::int64_t rows) {
  return rows < tokens.size(1) ? tokens.narrow(1, 0, rows) : tokens;
}

/// x plus `branch` of it, with the norm before the branch or after the sum. The branch may give
/// fewer rows than x has.
template <class Branch>
at::Tensor add_branch(const at::Tensor& x, const Norm& norm, bool pre_norm, const Dropout& dropout,
                      const Branch& branch) {
  const at::Tensor change = dropout(branch(pre_norm ? norm(x) : x));
  const at::Tensor sum = first_rows(x, change.size(1)) + change;
  return pre_norm ? sum : norm(sum);
}

at::Tensor attend_to_self(const Attention& attention, const at::Tensor& x,
                          const at::Tensor& positions, const at::Tensor& valid, std::int64_t rows,
                          const Dropout& dropout) {
  const at::Tensor placed = x + positions;
  return attention(first_rows(placed, rows), {.placed = placed, .tokens = x, .valid = valid},
                   dropout);
}

}  // namespace

LinearOptions default_linear(std::int64_t inputs) {
  const Initializer start = spread(deviation_of(Start::kDefault, inputs, 0));
  return {.bias = true,
          .hidden = false,
          .weight_initializer = start,
          .bias_initializer = start,
          .sensitive = true};
}

Norm::Norm(const Scope& scope, std::int64_t width)
    : weight_(&scope.declare("weight", {width}, constant(1))),
      bias_(&scope.declare("bias", {width}, constant(0))) {}

at::Tensor Norm::operator()(const at::Tensor& x) const {
  return kernels::layer_norm(x.flatten(0, 1), weight_->value, bias_->value, kNormEps)
      .view(x.sizes());
}

FeedForward::FeedForward(const Scope& scope, const Architecture& sizes, Start start)
    : uses_gelu_(sizes.feedforward_activation == "gelu"),
      widen_(hidden_linear(scope / "linear1", sizes.dim_model, sizes.dim_feedforward, start)),
      narrow_(hidden_linear(scope / "linear2", sizes.dim_feedforward, sizes.dim_model, start)) {}

at::Tensor FeedForward::operator()(const at::Tensor& x, const Dropout& dropout) const {
  const at::Tensor wide = widen_(x.flatten(0, 1));
  return narrow_(dropout(uses_gelu_ ? at::gelu(wide) : wide.relu_())).view(x.sizes());
}

EncoderLayer::EncoderLayer(const Scope& scope, const Architecture& sizes, Start start)
    : NamedBlock(scope),
      pre_norm_(sizes.pre_norm),
      attention_(attention_of(scope / "self_attn", sizes, start)),
      feed_forward_(scope, sizes, start),
      norm1_(scope / "norm1", sizes.dim_model),
      norm2_(scope / "norm2", sizes.dim_model) {}

at::Tensor EncoderLayer::forward(const at::Tensor& x, const at::Tensor& positions,
                                 const at::Tensor& valid, std::int64_t rows,
                                 const Dropout& dropout) const {
  const at::Tensor attended = add_branch(x, norm1_, pre_norm_, dropout, [&](const at::Tensor& y) {
    return attend_to_self(attention_, y, positions, valid, rows, dropout);
  });
  return add_branch(attended, norm2_, pre_norm_, dropout,
                    [&](const at::Tensor& y) { return feed_forward_(y, dropout); });
}

Encoder::Encoder(const Scope& scope, const Architecture& sizes, std::int64_t depth, Start start)
    : layers_(make_blocks(scope / "layers", depth, [&](const Scope& layer, std::int64_t /*index*/) {
        return EncoderLayer(layer, sizes, start);
      })) {
  if (sizes.pre_norm) norm_.emplace(scope / "norm", sizes.dim_model);
}

at::Tensor Encoder::operator()(at::Tensor x, const at::Tensor& positions, const at::Tensor& valid,
                               std::int64_t rows, const Dropout& dropout) const {
  for (const EncoderLayer& layer : layers_) {
    const bool skips =
        &layer == &layers_.back() && rows < x.size(1) && applies(Speedup::kSkipUnreadLayer);
    x = run_block(layer, x, positions, valid, skips ? rows : x.size(1), dropout);
  }
  return norm_ ? (*norm_)(first_rows(x, rows)) : first_rows(x, rows);
}

DecoderLayer::DecoderLayer(const Scope& scope, const Architecture& sizes)
    : NamedBlock(scope),
      pre_norm_(sizes.pre_norm),
      self_attention_(attention_of(scope / "self_attn", sizes, Start::kGlorot)),
      cross_attention_(attention_of(scope / "multihead_attn", sizes, Start::kGlorot)),
      feed_forward_(scope, sizes, Start::kGlorot),
      norm1_(scope / "norm1", sizes.dim_model),
      norm2_(scope / "norm2", sizes.dim_model),
      norm3_(scope / "norm3", sizes.dim_model) {}

at::Tensor DecoderLayer::forward(const at::Tensor& x, const at::Tensor& positions,
                                 const Memory& memory, std::int64_t rows,
                                 const Dropout& dropout) const {
  const bool is_one_token = x.size(0) * x.size(1) == 1 && !dropout.is_active();
  at::Tensor y = add_branch(x, norm1_, pre_norm_, dropout, [&](const at::Tensor& z) {
    return is_one_token ? self_attention_.of_equal_tokens(z)
                        : attend_to_self(self_attention_, z, positions, {}, rows, dropout);
  });
  y = add_branch(y, norm2_, pre_norm_, dropout, [&](const at::Tensor& z) {
    return cross_attention_(z + positions.narrow(0, 0, rows), memory, dropout);
  });
  return add_branch(y, norm3_, pre_norm_, dropout,
                    [&](const at::Tensor& z) { return feed_forward_(z, dropout); });
}

Decoder::Decoder(const Scope& scope, const Architecture& sizes)
    : layers_(make_blocks(
          scope / "layers", sizes.n_decoder_layers,
          [&](const Scope& layer, std::int64_t /*index*/) { return DecoderLayer(layer, sizes); })),
      norm_(scope / "norm", sizes.dim_model) {}

at::Tensor Decoder::operator()(const at::Tensor& positions, const Memory& memory, std::int64_t rows,
                               const Dropout& dropout) const {
  const std::int64_t chunk = positions.size(0);
  const bool skips = applies(Speedup::kSkipUnusedActions, rows < chunk || !dropout.is_active(),
                             "every row is read, and dropout makes them all differ");
  at::Tensor x = at::zeros({1, 1, positions.size(1)}, positions.options());
  if (!skips || dropout.is_active()) x = x.expand({memory.tokens.size(0), chunk, -1});
  for (const DecoderLayer& layer : layers_) {
    const bool is_last = &layer == &layers_.back();
    x = run_block(layer, x, positions, memory, skips && is_last ? rows : chunk, dropout);
  }
  return norm_(first_rows(x, rows));
}

}  // namespace sinew::act
