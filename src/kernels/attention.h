#pragma once

#include <ATen/core/Tensor.h>

#include <cstdint>
#include <vector>

namespace sinew::kernels {

/// How T packed rows divide into S sequences.
struct Sequences {
  /// S + 1 row offsets, from 0 to T.
  std::vector<std::int64_t> starts;
  /// bool [T], or undefined if all are. A row that is not valid is never attended to.
  at::Tensor valid;

  static Sequences uniform(std::int64_t count, std::int64_t length);
  [[nodiscard]] std::int64_t count() const { return static_cast<std::int64_t>(starts.size()) - 1; }
};

struct KeyValues {
  /// [T, Hkv, D].
  at::Tensor keys;
  at::Tensor values;
  Sequences sequences;
};

/// Softmax attention of queries [T, H, D] with scale 1 / sqrt(D), as [T, H * D]. H / Hkv
/// consecutive query heads share a key head.
///
/// The queries divide into sequences as `own` does. Every query of sequence i sees the valid keys
/// of own sequence i and, if there is a context, of context sequence i / (own count / context
/// count). Gradients flow to the context too. A query that sees no key gets arbitrary finite
/// values.
at::Tensor attention(const at::Tensor& queries, const KeyValues& own,
                     const KeyValues* context = nullptr);

/// As `attention`, but of its own sequence a query sees only the keys up to its own.
at::Tensor causal_attention(const at::Tensor& queries, const KeyValues& own,
                            const KeyValues* context = nullptr);

/// As `attention`, but the queries have no keys of their own: sequence i of `query_sequences`,
/// whose `valid` is ignored, sees only context sequence i / (query count / context count).
at::Tensor cross_attention(const at::Tensor& queries, const Sequences& query_sequences,
                           const KeyValues& context);

namespace plain {

at::Tensor attention(const at::Tensor& queries, const KeyValues& own,
                     const KeyValues* context = nullptr);
at::Tensor causal_attention(const at::Tensor& queries, const KeyValues& own,
                            const KeyValues* context = nullptr);
at::Tensor cross_attention(const at::Tensor& queries, const Sequences& query_sequences,
                           const KeyValues& context);

}  // namespace plain
}  // namespace sinew::kernels
