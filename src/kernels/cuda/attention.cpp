#include <ATen/ATen.h>

#include <algorithm>
#include <cmath>

#include "device/card.h"
#include "device/transfer.h"
#include "kernels/ascend.h"
#include "kernels/attention_probes.h"
#include "kernels/cuda/operators.h"
#include "kernels/cuda/tensors.h"
#include "kernels/fast_path.h"

// S counts the query sequences, and G the query heads that share a key head.
namespace sinew::kernels::cuda {
namespace {

constexpr std::int64_t kLargestFlashHead = 256;
/// Up to here the scores of `by_products` stay near the size of a card's second-level cache.
constexpr std::int64_t kMostScores = std::int64_t{1} << 24U;
/// Added to a hidden key's score. It fits float16, and keeps a query that sees nothing finite.
constexpr double kHiddenBias = -3e4;

std::vector<std::int64_t> lengths_of(const Sequences& sequences) {
  std::vector<std::int64_t> lengths(sequences.count());
  for (std::size_t i = 0; i < lengths.size(); ++i) {
    lengths[i] = sequences.starts[i + 1] - sequences.starts[i];
  }
  return lengths;
}

std::int64_t longest_of(const Sequences& sequences) {
  return std::ranges::max(lengths_of(sequences));
}

bool is_uniform(const Sequences& sequences) {
  return longest_of(sequences) * sequences.count() == sequences.starts.back();
}

bool has_mask(const AttentionKeys& seen) {
  return seen.first().sequences.valid.defined() || seen.last().sequences.valid.defined();
}

/// Queries [S, L, H, D] as [S, Hkv, L * G, D]: heads that share keys become rows of one product.
at::Tensor fold_groups(const at::Tensor& queries, std::int64_t key_heads) {
  return queries.unflatten(2, {key_heads, -1}).transpose(1, 2).flatten(2, 3);
}

/// [S, Hkv, L * G, D] to [S * L, H * D].
at::Tensor unfold_groups(const at::Tensor& folded, std::int64_t length) {
  return folded.unflatten(2, {length, -1}).transpose(1, 2).reshape({folded.size(0) * length, -1});
}

/// One source in the kernels' terms, with the tensors that those point into.
struct HeldSource {
  HeldSource(const KeyValues* from, std::int64_t query_sequences) {
    if (from == nullptr) return;
    keys = with_aligned_rows(from->keys);
    values = with_aligned_rows(from->values);
    if (from->sequences.valid.defined()) {
      valid = to_device(from->sequences.valid, keys.device()).contiguous();
    }
    source = {.length = static_cast<int>(keys.size(0) / from->sequences.count()),
              .sharers = static_cast<int>(query_sequences / from->sequences.count()),
              .keys = rows_of(keys),
              .values = rows_of(values),
              .valid = valid.defined() ? valid.const_data_ptr<bool>() : nullptr};
  }

  at::Tensor keys;
  at::Tensor values;
  at::Tensor valid;
  KeySource source;
};

bool suits_products(const at::Tensor& queries, const AttentionKeys& seen) {
  const Tensors all{queries, seen.first().keys, seen.first().values, seen.last().keys,
                    seen.last().values};
  if (at::GradMode::is_enabled() && std::ranges::any_of(all, &at::Tensor::requires_grad)) {
    return false;
  }
  std::int64_t keys = 0;
  for (const KeyValues* source : {seen.context, seen.own}) {
    if (source == nullptr) continue;
    if (!is_uniform(source->sequences)) return false;
    keys += longest_of(source->sequences);
  }
  return is_uniform(*seen.sequences) && suits_kernels(all) &&
         queries.size(0) * queries.size(1) * keys <= kMostScores;
}

/// Two batched products around a softmax. A sampler has so few queries that a fused kernel, which
/// shares out only those, would leave most of the card idle.
at::Tensor by_products(const at::Tensor& queries, const AttentionKeys& seen) {
  const auto count = static_cast<int>(seen.sequences->count());
  const auto length = static_cast<int>(queries.size(0) / count);
  const auto heads = static_cast<int>(seen.first().keys.size(1));
  const std::int64_t head_dim = queries.size(2);
  const HeldSource context(seen.context, count);
  const HeldSource own(seen.own, count);
  const auto padded =
      static_cast<int>(round_up(context.source.length + own.source.length, kPackSize));

  const at::Tensor joined = at::empty({2, count * heads, padded, head_dim}, queries.options());
  launch(JoinKeysKernel{count, heads, padded, packs_in(head_dim), context.source, own.source,
                        rows_of(joined[0].flatten(0, 1)), rows_of(joined[1].flatten(0, 1))},
         queries.device());
  const at::Tensor folded = fold_groups(queries.unflatten(0, {count, length}), heads).flatten(0, 1);
  const at::Tensor scores = queries.scalar_type() == at::kFloat
                                ? at::bmm(folded, joined[0].mT())
                                : at::bmm(folded, joined[0].mT(), at::kFloat);
  const at::Tensor weights = at::empty(scores.sizes(), queries.options());
  launch(SoftmaxKernel{.rows = static_cast<int>(queries.size(0) * queries.size(1)),
                       .packs = packs_in(padded),
                       .heads = heads,
                       .queries = length,
                       .group = static_cast<int>(queries.size(1) / heads),
                       .is_causal = seen.causal,
                       .scale = 1 / std::sqrt(static_cast<float>(head_dim)),
                       .context = context.source,
                       .own = own.source,
                       .scores = rows_of(scores.flatten(0, 1)),
                       .weights = rows_of(weights.flatten(0, 1))},
         queries.device());
  return unfold_groups(at::bmm(weights, joined[1]).unflatten(0, {count, heads}), length);
}

/// One packed sequence of keys for each sequence of queries: its context's, then its own.
KeyValues join_sources(const at::Tensor& queries, const AttentionKeys& seen) {
  const std::int64_t count = seen.sequences->count();
  std::vector<const KeyValues*> sources{seen.context, seen.own};
  std::erase(sources, nullptr);
  const auto join = [&](const auto& part_of) {
    if (sources.size() == 1 && sources[0]->sequences.count() == count) return part_of(*sources[0]);
    std::vector<Tensors> split;
    split.reserve(sources.size());
    for (const KeyValues* source : sources) {
      split.push_back(part_of(*source).split_with_sizes(lengths_of(source->sequences)));
    }
    Tensors pieces;
    for (std::int64_t i = 0; i < count; ++i) {
      for (const Tensors& parts : split) pieces.push_back(parts[i * std::ssize(parts) / count]);
    }
    return at::cat(pieces);
  };

  KeyValues joined{
      .keys = join([&](const KeyValues& source) { return source.keys.type_as(queries); }),
      .values = join([&](const KeyValues& source) { return source.values.type_as(queries); }),
      .sequences = Sequences::uniform(count, 0)};
  for (std::int64_t i = 0; i < count; ++i) {
    std::int64_t& end = joined.sequences.starts[i + 1] = joined.sequences.starts[i];
    for (const KeyValues* source : sources) {
      const std::int64_t index = i * source->sequences.count() / count;
      end += source->sequences.starts[index + 1] - source->sequences.starts[index];
    }
  }
  if (!has_mask(seen)) return joined;
  joined.sequences.valid = join([&](const KeyValues& source) {
    return source.sequences.valid.defined()
               ? to_device(source.sequences.valid, queries.device())
               : at::ones(source.keys.size(0), queries.options().dtype(at::kBool));
  });
  return joined;
}

bool suits_flash(const at::Tensor& queries, const AttentionKeys& seen) {
  // With one query a sequence, LibTorch takes a decoder's route that assumes that none is empty.
  return !has_mask(seen) && at::isReducedFloatingType(queries.scalar_type()) &&
         queries.size(2) % kPackSize == 0 && queries.size(2) <= kLargestFlashHead &&
         longest_of(*seen.sequences) > 1 && attends_rightly(AttentionKernel::kFlash, queries);
}

/// Flash attention on the packed rows. It aligns a causal mask with the last keys, which are the
/// queries' own.
at::Tensor by_flash(const at::Tensor& queries, const AttentionKeys& seen) {
  const KeyValues joined = join_sources(queries, seen);
  const at::Tensor starts =
      to_device(at::stack({at::tensor(seen.sequences->starts), at::tensor(joined.sequences.starts)})
                    .to(at::kInt),
                queries.device());
  return std::get<0>(at::_flash_attention_forward(
                         with_aligned_rows(queries), with_aligned_rows(joined.keys),
                         with_aligned_rows(joined.values), starts[0], starts[1],
                         longest_of(*seen.sequences), longest_of(joined.sequences),
                         /*dropout_p=*/0, seen.causal, /*return_debug_mask=*/false))
      .flatten(1);
}

/// Packed rows as a rectangle [S, longest], and back.
class Rectangle {
 public:
  Rectangle(const Sequences& sequences, c10::Device device)
      : lengths_(at::tensor(lengths_of(sequences)).unsqueeze(1)),
        longest_(longest_of(sequences)),
        device_(device) {
    if (is_uniform(sequences)) return;
    const at::Tensor rows = at::tensor(sequences.starts).slice(0, 0, -1).unsqueeze(1) + columns();
    rows_ = to_device(rows.clamp_max(sequences.starts.back() - 1).flatten(), device);
  }

  [[nodiscard]] bool is_ragged() const { return rows_.defined(); }
  [[nodiscard]] std::int64_t longest() const { return longest_; }
  /// On the CPU: [S, 1] and [longest].
  [[nodiscard]] const at::Tensor& lengths() const { return lengths_; }
  [[nodiscard]] at::Tensor columns() const { return at::arange(longest_); }

  [[nodiscard]] at::Tensor pad(const at::Tensor& packed) const {
    return (is_ragged() ? packed.index_select(0, rows_) : packed).unflatten(0, {-1, longest_});
  }

  /// From [S * longest, ...].
  [[nodiscard]] at::Tensor pack(const at::Tensor& rows) const {
    if (!is_ragged()) return rows;
    const at::Tensor present = (columns() < lengths_).flatten().nonzero().squeeze(1);
    return rows.index_select(0, to_device(present, device_));
  }

 private:
  at::Tensor lengths_;
  std::int64_t longest_;
  c10::Device device_;
  at::Tensor rows_;
};

/// bool [S, L or 1, keys] on the device, or undefined if every query sees every key.
at::Tensor visible_keys(const Rectangle& rows, const Rectangle& keys, const at::Tensor& valid,
                        bool is_causal, c10::Device device) {
  at::Tensor is_valid = valid.defined() ? keys.pad(valid).unsqueeze(1) : at::Tensor();
  if (!is_causal && !keys.is_ragged()) return is_valid;
  at::Tensor ends = keys.lengths();
  if (is_causal) ends = ends.minimum(ends - rows.lengths() + rows.columns() + 1);
  const at::Tensor is_before =
      at::arange(keys.longest(), device) < to_device(ends, device).unsqueeze(2);
  return is_valid.defined() ? is_before & is_valid : is_before;
}

/// LibTorch chooses among cuDNN's, the flash and the memory-efficient kernel.
at::Tensor by_rectangles(const at::Tensor& queries, const AttentionKeys& seen) {
  const KeyValues joined = join_sources(queries, seen);
  const Rectangle rows(*seen.sequences, queries.device());
  const Rectangle keys(joined.sequences, queries.device());
  const std::int64_t key_heads = joined.keys.size(1);
  std::optional<at::Tensor> bias;
  const at::Tensor visible =
      visible_keys(rows, keys, joined.sequences.valid, seen.causal, queries.device());
  if (visible.defined()) {
    const std::int64_t repeats = seen.causal ? queries.size(1) / key_heads : 1;
    bias = at::zeros(visible.sizes(), queries.options())
               .masked_fill_(~visible, kHiddenBias)
               .unsqueeze(2)
               .expand({-1, -1, repeats, -1})
               .flatten(1, 2)
               .unsqueeze(1);
  }
  const at::Tensor mixed = at::scaled_dot_product_attention(
      fold_groups(rows.pad(with_aligned_rows(queries)), key_heads),
      keys.pad(with_aligned_rows(joined.keys)).transpose(1, 2),
      keys.pad(with_aligned_rows(joined.values)).transpose(1, 2), bias);
  return rows.pack(unfold_groups(mixed, rows.longest()));
}

bool takes_ascend(const at::Tensor& queries) {
  return enabled(Speedup::kNpuAttention) && ascend::has_attention(queries.device()) &&
         (at::isReducedFloatingType(queries.scalar_type())
              ? applies(Speedup::kNpuAttention, attends_rightly(AttentionKernel::kAscend, queries),
                        "its probe did not match plain attention")
              : applies(Speedup::kNpuAttention, false, "it takes only bf16 and fp16"));
}

/// Ascend's `scaled_dot_product_attention` writes out all scores when it is given a bias. Its own
/// kernel takes a mask, and shared key heads as they are.
at::Tensor by_ascend(const at::Tensor& queries, const AttentionKeys& seen) {
  const KeyValues joined = join_sources(queries, seen);
  const Rectangle rows(*seen.sequences, queries.device());
  const Rectangle keys(joined.sequences, queries.device());
  const at::Tensor mixed = ascend::attention(
      rows.pad(queries), keys.pad(joined.keys), keys.pad(joined.values),
      visible_keys(rows, keys, joined.sequences.valid, seen.causal, queries.device()));
  return rows.pack(mixed.flatten(2).flatten(0, 1));
}

}  // namespace

bool takes_attention(const at::Tensor& queries) {
  return card_of(queries.device()) != nullptr && queries.numel() > 0 &&
         enabled(Speedup::kFusedAttention) &&
         applies(Speedup::kFusedAttention,
                 takes_ascend(queries) || attends_rightly(AttentionKernel::kLibTorch, queries),
                 "the card's fused attention did not match plain attention in a probe");
}

at::Tensor attend(const at::Tensor& queries, const AttentionKeys& keys) {
  if (takes_ascend(queries)) return by_ascend(queries, keys);
  // A vision tower's kind, for which cuDNN has the fastest kernel on recent cards.
  const bool is_plain = keys.context == nullptr && !keys.causal && !has_mask(keys) &&
                        is_uniform(*keys.sequences) && queries.size(1) == keys.own->keys.size(1);
  if (is_plain) return by_rectangles(queries, keys);
  if (suits_products(queries, keys)) {
    if (keys.is_mask_free) {
      note_stepped_aside(Speedup::kMaskFreeAttention, "so few queries are faster as two products");
    }
    return by_products(queries, keys);
  }
  if (suits_flash(queries, keys)) {
    if (keys.is_mask_free) note_applied(Speedup::kMaskFreeAttention);
    return by_flash(queries, keys);
  }
  return takes_causal_flag(keys) ? attention_by_causal_flag(queries, *keys.own)
                                 : by_rectangles(queries, keys);
}

}  // namespace sinew::kernels::cuda
