#include "policies/act/attention.h"

#include <ATen/ATen.h>

#include <cmath>
#include <limits>
#include <vector>

#include "base/speedups.h"
#include "kernels/attention.h"
#include "kernels/matmul.h"
#include "kernels/work.h"
#include "layers/low_rank.h"

namespace sinew::act {
namespace {

enum class Third : std::uint8_t { kQueries, kKeys, kValues };

/// From [B, T, heads, D] each to [B, R, heads, D]. The fused kernels drop no weights.
at::Tensor attend_with_dropout(const at::Tensor& queries, const at::Tensor& keys,
                               const at::Tensor& values, const at::Tensor& valid,
                               const Dropout& dropout) {
  const at::Tensor scaled = queries * (1 / std::sqrt(static_cast<double>(queries.size(3))));
  kernels::count_product(2 * queries.numel() * keys.size(1), queries, keys);
  at::Tensor scores = scaled.transpose(1, 2).matmul(keys.permute({0, 2, 3, 1}));
  if (valid.defined()) {
    scores = scores.masked_fill(valid.logical_not().view({valid.size(0), 1, 1, -1}),
                                -std::numeric_limits<float>::infinity());
  }
  // With the heads innermost, a query's mask does not depend on how many queries follow it.
  const at::Tensor weights = dropout(scores.softmax(3, at::kFloat).transpose(1, 2));
  return weights.transpose(1, 2)
      .to(values.scalar_type())
      .matmul(values.transpose(1, 2))
      .transpose(1, 2);
}

}  // namespace

class Attention::InputProjection {
 public:
  InputProjection(const Scope& scope, std::int64_t width)
      : set_(&scope.set()),
        width_(width),
        weight_(&scope.declare("in_proj_weight", {3 * width, width},
                               spread(std::sqrt(0.5 / static_cast<double>(width))))),
        bias_(&scope.declare("in_proj_bias", {3 * width}, constant(0))) {
    weight_->hidden = true;
    weight_->adaptable = Adaptable::kAttention;
    JoinedParameters& joined = scope.set().join({weight_});
    joined.role = WeightRole::kProduct;
    joined.is_lendable = true;
    joined.take = [this](const at::Tensor& value) {
      const Placement& placement = set_->placement();
      if (!enabled(Speedup::kPackWeights) || !placement.device.is_cpu() ||
          !kernels::PackedMatrix::supports(value)) {
        return false;
      }
      note_applied(Speedup::kPackWeights);
      for (const at::Tensor& third : value.chunk(3))
        packed_.emplace_back(third, placement.precision);
      return true;
    };
  }

  /// x [B, T, width] to [B * T, width].
  [[nodiscard]] at::Tensor apply(Third third, const at::Tensor& x) const {
    const auto index = static_cast<std::int64_t>(third);
    const at::Tensor bias = bias_->value.narrow(0, index * width_, width_);
    const at::Tensor tokens = x.flatten(0, 1);
    // The thirds share one `down`, as PEFT adapts the weight as a whole.
    std::vector<kernels::LowRank> updates;
    if (weight_->update.down != nullptr) {
      kernels::LowRank& update = updates.emplace_back(low_rank_of(*weight_));
      update.up = update.up.narrow(0, index * width_, width_);
    }
    if (!packed_.empty()) {
      return kernels::plain::add_low_ranks(packed_[index].multiply(tokens, bias), tokens, updates);
    }
    return weight_->use([&](const at::Tensor& weight) {
      return adapted_linear(*set_, tokens, weight.narrow(0, index * width_, width_), bias, updates,
                            set_->placement().precision);
    });
  }

 private:
  const ParameterSet* set_;
  std::int64_t width_;
  Parameter* weight_;
  Parameter* bias_;
  std::vector<kernels::PackedMatrix> packed_;
};

Attention::Attention(const Scope& scope, std::int64_t width, std::int64_t heads,
                     double output_deviation)
    : heads_(heads),
      input_(std::make_shared<InputProjection>(scope, width)),
      output_(scope / "out_proj", width, width,
              {.bias = true, .weight_initializer = spread(output_deviation)}) {}

at::Tensor Attention::operator()(const at::Tensor& queries, const Memory& memory,
                                 const Dropout& dropout) const {
  const std::int64_t samples = memory.tokens.size(0);
  const std::int64_t rows = queries.size(1);
  const auto heads_of = [&](Third third, const at::Tensor& x) {
    return input_->apply(third, x).view({x.size(0), x.size(1), heads_, -1});
  };
  // Queries that all samples share are projected once.
  const at::Tensor q = heads_of(Third::kQueries, queries).expand({samples, -1, -1, -1});
  const at::Tensor k = heads_of(Third::kKeys, memory.placed);
  const at::Tensor v = heads_of(Third::kValues, memory.tokens);
  if (dropout.is_active()) {
    return project(output_, attend_with_dropout(q, k, v, memory.valid, dropout).flatten(2));
  }
  kernels::KeyValues seen{k.flatten(0, 1), v.flatten(0, 1),
                          kernels::Sequences::uniform(samples, k.size(1))};
  if (memory.valid.defined()) seen.sequences.valid = memory.valid.flatten();
  const at::Tensor mixed =
      kernels::cross_attention(q.flatten(0, 1), kernels::Sequences::uniform(samples, rows), seen);
  return output_(mixed).unflatten(0, {samples, rows});
}

at::Tensor Attention::of_equal_tokens(const at::Tensor& token) const {
  return output_(input_->apply(Third::kValues, token)).unsqueeze(0);
}

}  // namespace sinew::act
