#pragma once

#include <functional>

#include "device/placement.h"

namespace sinew::kernels {

/// A device's matrix rate in a precision, on the current threads: the most GFLOP/s that Sinew's or
/// LibTorch's product reaches on the shapes of a large model. It takes about a second.
///
/// Processes that share a machine give a barrier as `line_up`. Each then learns its rate while the
/// others are multiplying too.
double matrix_rate(const Placement& placement, const std::function<void()>& line_up = {});

}  // namespace sinew::kernels
