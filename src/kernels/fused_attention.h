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
  /// Causal, with no mask on `own`, and free to use what that allows: `--opt.mask_free_attention`.
  bool is_mask_free = false;

  [[nodiscard]] const KeyValues& first() const { return own == nullptr ? *context : *own; }
  [[nodiscard]] const KeyValues& last() const { return context == nullptr ? *own : *context; }
};

/// The fast path of all kinds of attention, whose arguments have been checked.
at::Tensor fused_attention(const at::Tensor& queries, const AttentionKeys& keys);

/// LibTorch's own causal attention, for `is_mask_free` keys without a context.
at::Tensor attention_by_causal_flag(const at::Tensor& queries, const KeyValues& own);

/// Whether that can serve, which is noted for the run's record.
bool takes_causal_flag(const AttentionKeys& keys);

}  // namespace sinew::kernels
