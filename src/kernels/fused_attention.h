#pragma once

#include "kernels/attention.h"

namespace sinew::kernels {

/// Which keys the queries see, for every kind of attention. At least one source is not null.
struct AttentionKeys {
  /// Of the queries.
  const Sequences* sequences = nullptr;
  const KeyValues* own = nullptr;
  const KeyValues* context = nullptr;
  /// Whether a query sees `own` only up to its own row.
  bool causal = false;

  [[nodiscard]] const KeyValues& first() const { return own == nullptr ? *context : *own; }
  [[nodiscard]] const KeyValues& last() const { return context == nullptr ? *own : *context; }
};

/// The fast path of all kinds of attention, whose arguments have been checked.
at::Tensor fused_attention(const at::Tensor& queries, const AttentionKeys& keys);

}  // namespace sinew::kernels
