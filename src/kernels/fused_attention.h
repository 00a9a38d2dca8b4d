#pragma once

#include "kernels/attention.h"

namespace sinew::kernels {

/// The fast path of `attention`, which has checked the arguments.
at::Tensor fused_attention(const at::Tensor& queries, const KeyValues& own,
                           const KeyValues* context);

}  // namespace sinew::kernels
