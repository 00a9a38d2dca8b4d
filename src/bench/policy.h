#pragma once

#include <string>

#include "base/json.h"
#include "bench/timing.h"
#include "bench/workload.h"
#include "train/profile/profiler.h"

namespace sinew {

/// The flags of `sinew bench infer` and `sinew bench train`.
struct PolicyBenchOptions {
  WorkloadOptions workload;
  TimingOptions timing;
  /// Of training: "first" sees new pictures at every step, and "later" the same ones again.
  std::string epoch = "first";

  /// Of further runs, which follow the timed ones.
  ProfileOptions profile;
  fs::path output_dir = "outputs/bench";

  void describe(Options& options);
};

/// Times one call, from raw observations to the unnormalised actions that are executed. Gives
/// `median_ms`, `per_s` (chunks), `peak_rss_mb`, the products' share of the matrix rate, and what
/// ran. For action tokens it times `DecodingTimer::run`, and adds that timer's figures.
Json bench_infer(const PolicyBenchOptions& options);

/// As `bench_infer`, of one training step on a batch that is already loaded: loss, gradients and
/// the policy's own optimizer. `per_s` counts samples.
Json bench_train(const PolicyBenchOptions& options);

}  // namespace sinew
