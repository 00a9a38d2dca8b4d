#pragma once

#include <ATen/core/Tensor.h>

#include <cstdint>

#include "policies/pi05/config.h"

namespace sinew::pi05 {

/// `letterbox`, with the bars and the filter that `extras` asks for. The result is to be scaled by
/// 2x - 1 like any picture.
at::Tensor fit_pictures(const at::Tensor& pictures, std::int64_t size, const Extras& extras);

}  // namespace sinew::pi05
