#pragma once

#include "kernels/attention.h"

namespace sinew::kernels {

/// As `causal_attention`, for a caller to whom the results of rows that are not valid do not
/// matter: they are arbitrary finite values.
///
/// No valid row can see padding that comes after it, so under right padding no mask is needed
/// (`--opt.mask_free_attention`). Padding before a valid row keeps the mask, and so does a `valid`
/// that lies on a card, where looking at it would make the host wait.
at::Tensor decoder_attention(const at::Tensor& queries, const KeyValues& own,
                             const KeyValues* context = nullptr);

}  // namespace sinew::kernels
