#pragma once

#include <cstdint>
#include <functional>
#include <vector>

#include "base/median.h"
#include "base/options.h"
#include "device/placement.h"

namespace sinew {

/// How long to measure. The timed runs go on until both `steps` and `seconds` are reached.
struct TimingOptions {
  std::int64_t steps = 3;
  double seconds = 2;
  std::int64_t warmup = 1;

  void describe(Options& options);
};

/// The milliseconds of each timed run of `work`, from the fastest to the slowest.
std::vector<double> time_runs(const TimingOptions& options, const std::function<void()>& work);

/// A device's matrix rate in a precision, on the current threads: the most GFLOP/s that Sinew's or
/// LibTorch's product reaches on the shapes of a large model. It takes about a second.
double measure_matrix_rate(const Placement& placement = {});

}  // namespace sinew
