#pragma once

#include <cstdint>

#include "base/json.h"
#include "base/options.h"
#include "data/options.h"

namespace sinew {

/// The flags of `sinew bench data`.
struct DataBenchOptions {
  DatasetOptions dataset;
  std::int64_t batch_size = 8;
  std::int64_t chunk_size = 50;
  std::int64_t seed = 1000;
  double seconds = 5;

  void describe(Options& options);
};

/// Loads shuffled batches of all cameras, the state and an action chunk on `thread_count()`
/// threads. Gives `median_ms` (a batch), `per_s` (samples), `peak_rss_mb` and what was measured.
/// A small dataset soon sits in the frame cache, so `uncached_per_s` is the rate without it.
Json bench_data(const DataBenchOptions& options);

}  // namespace sinew
