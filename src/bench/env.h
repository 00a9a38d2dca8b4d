#pragma once

#include "base/json.h"
#include "base/options.h"
#include "envs/registry.h"

namespace sinew {

/// The flags of `sinew bench env`.
struct EnvBenchOptions {
  EnvOptions env{.type = "tabletop"};
  bool render = true;
  double seconds = 3;

  void describe(Options& options);
};

/// Steps one simulation on each of ATen's threads, with the expert's actions if there is one and
/// zeros otherwise. Gives `median_ms` (one step with its observations), `per_s` (steps of all
/// threads, resets included), `reset_ms`, `peak_rss_mb` and what was measured.
Json bench_env(const EnvBenchOptions& options);

}  // namespace sinew
