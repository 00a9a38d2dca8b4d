#include "kernels/attention.h"

#include <ATen/ATen.h>

#include <algorithm>
#include <cmath>

#include "device/ranges.h"
#include "device/transfer.h"
#include "kernels/cuda/operators.h"
#include "kernels/decoder_attention.h"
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

void check_attention(const at::Tensor& queries, const AttentionKeys& keys) {
  const std::vector<std::int64_t>& starts = keys.sequences->starts;
  check_key_values(queries, keys.first());
  TORCH_CHECK(starts.size() > 1 && starts.front() == 0 && starts.back() == queries.size(0) &&
                  std::ranges::is_sorted(starts),
              "attention: the queries' sequences must rise from 0 to ", queries.size(0));
  if (keys.context == nullptr) return;
  check_key_values(queries, *keys.context);
  TORCH_CHECK(keys.context->keys.size(1) == keys.first().keys.size(1) &&
                  keys.sequences->count() % keys.context->sequences.count() == 0,
              "attention: the context's heads or sequences do not fit");
}

/// Counts the products of every query with its keys, valid or not.
void count_attention(const at::Tensor& queries, const AttentionKeys& keys) {
  const auto length = [](const Sequences& sequences, std::int64_t i) {
    return sequences.starts[i + 1] - sequences.starts[i];
  };
  std::int64_t own_pairs = 0;
  std::int64_t context_pairs = 0;
  for (std::int64_t i = 0; i < keys.sequences->count(); ++i) {
    const std::int64_t rows = length(*keys.sequences, i);
    own_pairs += keys.causal ? rows * (rows + 1) / 2 : rows * rows;
    if (keys.context == nullptr) continue;
    const Sequences& context = keys.context->sequences;
    context_pairs += rows * length(context, i * context.count() / keys.sequences->count());
  }
  const std::int64_t per_pair = 2 * queries.size(1) * queries.size(2);
  if (keys.own != nullptr) count_product(own_pairs * per_pair, queries, keys.own->keys);
  if (keys.context != nullptr) count_product(context_pairs * per_pair, queries, keys.context->keys);
}

/// Between packed rows and the rectangle [S, longest] that eager attention works on.
class Padding {
 public:
  Padding(const Sequences& sequences, at::Device device) : count_(sequences.count()) {
    const std::vector<std::int64_t>& starts = sequences.starts;
    for (std::int64_t i = 0; i < count_; ++i) {
      longest_ = std::max(longest_, starts[i + 1] - starts[i]);
    }
    const at::Tensor offsets = at::tensor(starts);
    const at::Tensor rows = offsets.slice(0, 0, -1).unsqueeze(1) + at::arange(longest_);
    const at::Tensor present = rows < offsets.slice(0, 1).unsqueeze(1);
    if (count_ * longest_ != starts.back()) {
      rows_ = to_device(rows.clamp_max(starts.back() - 1).flatten(), device);
      present_ = to_device(present.flatten().nonzero().squeeze(1), device);
    }
    visible_ = to_device(present, device);
    if (sequences.valid.defined()) visible_ = visible_ & pad(to_device(sequences.valid, device));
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
    return rows_.defined() ? rows.index_select(0, present_) : rows;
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

at::Tensor eager_attention(const at::Tensor& queries, const AttentionKeys& seen) {
  const Padding padding(*seen.sequences, queries.device());
  const at::Tensor padded = padding.pad_heads(queries);
  const std::int64_t group = queries.size(1) / seen.first().keys.size(1);
  Tensors keys;
  Tensors values;
  // [S, queries, keys].
  Tensors visible;
  const auto for_all_queries = [&](const at::Tensor& per_key) {
    return per_key.unsqueeze(1).expand({-1, seen.causal ? padded.size(2) : 1, -1});
  };
  if (seen.context != nullptr) {
    const Padding before(seen.context->sequences, queries.device());
    const std::int64_t times = seen.sequences->count() / seen.context->sequences.count();
    keys.push_back(repeat_each(before.pad_heads(seen.context->keys), times, 0));
    values.push_back(repeat_each(before.pad_heads(seen.context->values), times, 0));
    visible.push_back(for_all_queries(repeat_each(before.visible(), times, 0)));
  }
  if (seen.own != nullptr) {
    keys.push_back(padding.pad_heads(seen.own->keys));
    values.push_back(padding.pad_heads(seen.own->values));
    // The reference's vision tower, which has no mask, goes this way; its Gemma layers are eager.
    if (seen.context == nullptr && !seen.causal && group == 1 && !padding.is_ragged() &&
        !seen.sequences->valid.defined()) {
      return padding.pack_heads(at::scaled_dot_product_attention(padded, keys[0], values[0]));
    }
    const at::Tensor own = for_all_queries(padding.visible());
    visible.push_back(seen.causal ? own.tril() : own);
  }

  constexpr double kMasked = -2.3819763e38;
  const at::Tensor mask = at::where(at::cat(visible, 2), 0.0, kMasked).unsqueeze(1);
  const double scale = 1 / std::sqrt(static_cast<double>(queries.size(2)));
  const auto per_query_head = [&](const Tensors& parts) {
    return repeat_each(at::cat(parts, 2), group, 1).type_as(queries);
  };
  const at::Tensor scores = padded.matmul(per_query_head(keys).transpose(2, 3)) * scale + mask;
  const at::Tensor weights = scores.softmax(-1).type_as(queries);
  return padding.pack_heads(weights.matmul(per_query_head(values)));
}

at::Tensor attend(const at::Tensor& queries, const AttentionKeys& keys) {
  const OperatorRange range("sinew::attention", {&queries, &keys.first().keys});
  check_attention(queries, keys);
  count_attention(queries, keys);
  if (cuda::takes_attention(queries)) return cuda::attend(queries, keys);
  if (!takes_fast_path(Speedup::kFusedAttention, {queries, keys.first().keys, keys.first().values,
                                                  keys.last().keys, keys.last().values})) {
    return takes_causal_flag(keys) ? attention_by_causal_flag(queries, *keys.own)
                                   : eager_attention(queries, keys);
  }
  return fused_attention(queries, keys);
}

/// Whether no valid row comes after one that is not, within a sequence. `valid` is on the CPU.
bool is_padded_only_at_the_end(const Sequences& sequences) {
  const auto valid = sequences.valid.accessor<bool, 1>();
  for (std::int64_t i = 0; i < sequences.count(); ++i) {
    for (std::int64_t row = sequences.starts[i] + 1; row < sequences.starts[i + 1]; ++row) {
      if (valid[row] && !valid[row - 1]) return false;
    }
  }
  return true;
}

/// Why causal attention needs the mask of these sequences, or null if it does not.
const char* need_for_mask(const Sequences& sequences) {
  if (!sequences.valid.defined()) return nullptr;
  if (!sequences.valid.is_cpu()) return "the mask is on the card, where the host cannot check it";
  return is_padded_only_at_the_end(sequences) ? nullptr
                                              : "padding comes before real tokens (left padding)";
}

}  // namespace

bool takes_causal_flag(const AttentionKeys& keys) {
  return keys.is_mask_free &&
         applies(Speedup::kMaskFreeAttention, keys.context == nullptr,
                 "with a prefix it needs fused_attention, and on a card flash attention");
}

// Shorter sequences are filled up at the end, where no earlier row sees the filling.
at::Tensor attention_by_causal_flag(const at::Tensor& queries, const KeyValues& own) {
  const Padding padding(own.sequences, queries.device());
  const auto per_query_head = [&](const at::Tensor& packed) {
    return repeat_each(padding.pad_heads(packed), queries.size(1) / packed.size(1), 1)
        .type_as(queries);
  };
  return padding.pack_heads(at::scaled_dot_product_attention(
      padding.pad_heads(queries), per_query_head(own.keys), per_query_head(own.values),
      /*attn_mask=*/{}, /*dropout_p=*/0, /*is_causal=*/true));
}

at::Tensor decoder_attention(const at::Tensor& queries, const KeyValues& own,
                             const KeyValues* context) {
  if (!enabled(Speedup::kMaskFreeAttention)) return causal_attention(queries, own, context);
  check_key_values(queries, own);
  if (const char* obstacle = need_for_mask(own.sequences)) {
    note_stepped_aside(Speedup::kMaskFreeAttention, obstacle);
    return causal_attention(queries, own, context);
  }
  const KeyValues unmasked{own.keys, own.values, {.starts = own.sequences.starts}};
  return attend(queries, {.sequences = &unmasked.sequences,
                          .own = &unmasked,
                          .context = context,
                          .causal = true,
                          .is_mask_free = true});
}

Sequences Sequences::uniform(std::int64_t count, std::int64_t length) {
  Sequences sequences;
  for (std::int64_t i = 0; i <= count; ++i) sequences.starts.push_back(i * length);
  return sequences;
}

at::Tensor attention(const at::Tensor& queries, const KeyValues& own, const KeyValues* context) {
  return attend(queries, {.sequences = &own.sequences, .own = &own, .context = context});
}

at::Tensor causal_attention(const at::Tensor& queries, const KeyValues& own,
                            const KeyValues* context) {
  return attend(queries,
                {.sequences = &own.sequences, .own = &own, .context = context, .causal = true});
}

at::Tensor cross_attention(const at::Tensor& queries, const Sequences& query_sequences,
                           const KeyValues& context) {
  const Sequences rows{.starts = query_sequences.starts};
  return attend(queries, {.sequences = &rows, .context = &context});
}

at::Tensor plain::attention(const at::Tensor& queries, const KeyValues& own,
                            const KeyValues* context) {
  return eager_attention(queries, {.sequences = &own.sequences, .own = &own, .context = context});
}

at::Tensor plain::causal_attention(const at::Tensor& queries, const KeyValues& own,
                                   const KeyValues* context) {
  return eager_attention(
      queries, {.sequences = &own.sequences, .own = &own, .context = context, .causal = true});
}

at::Tensor plain::cross_attention(const at::Tensor& queries, const Sequences& query_sequences,
                                  const KeyValues& context) {
  const Sequences rows{.starts = query_sequences.starts};
  return eager_attention(queries, {.sequences = &rows, .context = &context});
}

}  // namespace sinew::kernels
