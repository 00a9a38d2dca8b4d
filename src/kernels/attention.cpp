#include "kernels/attention.h"

#include <ATen/ATen.h>

#include <algorithm>
#include <cmath>

#include "kernels/fast_path.h"
#include "kernels/fused_attention.h"
#include "kernels/work.h"

namespace sinew::kernels {
namespace {

void check_key_values(const at::Tensor& queries, const KeyValues& source) {
  const at::Tensor& keys = source.keys;
  TORCH_CHECK(queries.dim() == 3 && keys.dim() == 3 && keys.sizes() == source.values.sizes() &&
                  keys.size(2) == queries.size(2) && keys.size(1) > 0 &&
                  queries.size(1) % keys.size(1) == 0,
              "attention: queries ", queries.sizes(), ", keys ", keys.sizes(), " and values ",
              source.values.sizes(), " do not fit");
  const auto& [starts, valid] = source.sequences;
  TORCH_CHECK(starts.size() > 1 && starts.front() == 0 && starts.back() == keys.size(0) &&
                  std::ranges::is_sorted(starts),
              "attention: the sequences must rise from 0 to ", keys.size(0));
  TORCH_CHECK(!valid.defined() || (valid.scalar_type() == at::kBool && valid.dim() == 1 &&
                                   valid.size(0) == keys.size(0)),
              "attention: valid must be bool [", keys.size(0), "]");
}

/// Of a query and a key, valid or not.
std::int64_t count_pairs(const Sequences& own, const Sequences* context) {
  const auto length = [](const Sequences& sequences, std::int64_t i) {
    return sequences.starts[i + 1] - sequences.starts[i];
  };
  std::int64_t pairs = 0;
  for (std::int64_t i = 0; i < own.count(); ++i) {
    const std::int64_t before =
        context == nullptr ? 0 : length(*context, i * context->count() / own.count());
    pairs += length(own, i) * (before + length(own, i));
  }
  return pairs;
}

/// Between packed rows and the rectangle [S, longest] that eager attention works on.
class Padding {
 public:
  Padding(const Sequences& sequences, at::Device device) : count_(sequences.count()) {
    const std::vector<std::int64_t>& starts = sequences.starts;
    for (std::int64_t i = 0; i < count_; ++i) {
      longest_ = std::max(longest_, starts[i + 1] - starts[i]);
    }
    const at::Tensor offsets = at::tensor(starts).to(device);
    const at::Tensor rows = offsets.slice(0, 0, -1).unsqueeze(1) + at::arange(longest_, device);
    present_ = rows < offsets.slice(0, 1).unsqueeze(1);
    if (count_ * longest_ != starts.back()) rows_ = rows.clamp_max(starts.back() - 1).flatten();
    visible_ = sequences.valid.defined() ? present_ & pad(sequences.valid.to(device)) : present_;
  }

  [[nodiscard]] at::Tensor pad(const at::Tensor& packed) const {
    return (rows_.defined() ? packed.index_select(0, rows_) : packed)
        .unflatten(0, {count_, longest_});
  }

  /// [T, H, D] to [S, H, longest, D].
  [[nodiscard]] at::Tensor pad_heads(const at::Tensor& packed) const {
    return pad(packed).transpose(1, 2);
  }

  /// [S, H, longest, D] to [T, H * D].
  [[nodiscard]] at::Tensor pack_heads(const at::Tensor& padded) const {
    const at::Tensor rows = padded.transpose(1, 2).flatten(2).flatten(0, 1);
    return rows_.defined() ? rows.index_select(0, present_.flatten().nonzero().squeeze(1)) : rows;
  }

  [[nodiscard]] const at::Tensor& visible() const { return visible_; }
  [[nodiscard]] bool is_ragged() const { return rows_.defined(); }

 private:
  std::int64_t count_;
  std::int64_t longest_ = 0;
  at::Tensor rows_;
  at::Tensor present_;
  at::Tensor visible_;
};

/// Each entry along `axis`, `times` over.
at::Tensor repeat_each(const at::Tensor& tensor, std::int64_t times, std::int64_t axis) {
  if (times == 1) return tensor;
  std::vector<std::int64_t> sizes(tensor.dim() + 1, -1);
  sizes[axis + 1] = times;
  return tensor.unsqueeze(axis + 1).expand(sizes).flatten(axis, axis + 1);
}

}  // namespace

Sequences Sequences::uniform(std::int64_t count, std::int64_t length) {
  Sequences sequences;
  for (std::int64_t i = 0; i <= count; ++i) sequences.starts.push_back(i * length);
  return sequences;
}

at::Tensor attention(const at::Tensor& queries, const KeyValues& own, const KeyValues* context) {
  check_key_values(queries, own);
  TORCH_CHECK(own.keys.size(0) == queries.size(0), "attention: every query needs its own key");
  if (context != nullptr) {
    check_key_values(queries, *context);
    TORCH_CHECK(context->keys.size(1) == own.keys.size(1) &&
                    own.sequences.count() % context->sequences.count() == 0,
                "attention: the context's heads or sequences do not fit");
  }
  const std::int64_t pairs =
      count_pairs(own.sequences, context == nullptr ? nullptr : &context->sequences);
  count_product(2 * pairs * queries.size(1) * queries.size(2), queries, own.keys);
  const KeyValues& other = context == nullptr ? own : *context;
  if (!takes_fast_path(Speedup::kFusedAttention,
                       {queries, own.keys, own.values, other.keys, other.values})) {
    return plain::attention(queries, own, context);
  }
  return fused_attention(queries, own, context);
}

at::Tensor plain::attention(const at::Tensor& queries, const KeyValues& own,
                            const KeyValues* context) {
  const Padding padding(own.sequences, queries.device());
  const at::Tensor padded = padding.pad_heads(queries);
  at::Tensor keys = padding.pad_heads(own.keys);
  at::Tensor values = padding.pad_heads(own.values);
  const std::int64_t group = queries.size(1) / own.keys.size(1);
  // The reference's vision tower, which has no mask, goes this way; its Gemma layers are eager.
  if (context == nullptr && group == 1 && !padding.is_ragged() && !own.sequences.valid.defined()) {
    return padding.pack_heads(at::scaled_dot_product_attention(padded, keys, values));
  }

  at::Tensor visible = padding.visible();
  if (context != nullptr) {
    const Padding before(context->sequences, queries.device());
    const std::int64_t times = own.sequences.count() / context->sequences.count();
    keys = at::cat({repeat_each(before.pad_heads(context->keys), times, 0), keys}, 2);
    values = at::cat({repeat_each(before.pad_heads(context->values), times, 0), values}, 2);
    visible = at::cat({repeat_each(before.visible(), times, 0), visible}, 1);
  }
  constexpr double kMasked = -2.3819763e38;
  const at::Tensor mask = at::where(visible, 0.0, kMasked).unsqueeze(1).unsqueeze(1);
  const double scale = 1 / std::sqrt(static_cast<double>(queries.size(2)));
  const at::Tensor scores =
      padded.matmul(repeat_each(keys, group, 1).transpose(2, 3)) * scale + mask;
  const at::Tensor weights = scores.softmax(-1).type_as(queries);
  return padding.pack_heads(weights.matmul(repeat_each(values, group, 1)));
}

}  // namespace sinew::kernels
