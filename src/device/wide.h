#pragma once

#include <c10/core/Device.h>
#include <c10/core/ScalarType.h>

namespace sinew {

/// The type of sums and figures on `device`. No card is given float64: Ascend's has none and makes
/// it float32 unasked, and most others are slow at it.
inline c10::ScalarType wide_type(c10::Device device) {
  return device.is_cpu() ? c10::kDouble : c10::kFloat;
}

}  // namespace sinew
