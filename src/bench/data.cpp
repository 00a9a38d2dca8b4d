#include "bench/data.h"

#include <algorithm>

#include "base/progress.h"
#include "base/system.h"
#include "data/frame_cache.h"
#include "data/loader.h"
#include "device/runtime.h"

namespace sinew {
namespace {

struct LoadingRate {
  double median_ms;
  double per_s;
  double passes;
  bool is_rlds;
};

/// There is no warm-up: the first pass, which fills the cache, is part of the measurement.
LoadingRate measure_loading(const DataBenchOptions& options, const DatasetOptions& source) {
  const auto dataset = open_dataset(source);
  SampleSpec sample;
  for (const Feature& feature : dataset->info().features) {
    if (feature.is_camera() || feature.name == kState) sample.features.push_back(feature.name);
    if (feature.name == kAction) sample.chunk_size = options.chunk_size;
  }
  const std::vector<std::int64_t> episodes = split_episodes(dataset->info(), source).train;
  Loader loader(*dataset, episodes,
                {.sample = sample,
                 .batch_size = options.batch_size,
                 .seed = static_cast<std::uint64_t>(options.seed),
                 .image_transforms = source.image_transforms,
                 .threads = thread_count()});
  // Threads finish their batches in bursts, so time them one round at a time.
  const int round = thread_count();
  const Stopwatch clock;
  std::vector<double> batch_ms;
  double samples = 0;
  double elapsed_s = 0;
  while (elapsed_s < options.seconds) {
    for (int i = 0; i < round; ++i) samples += static_cast<double>(loader.next().size());
    const double before_s = std::exchange(elapsed_s, clock.seconds());
    batch_ms.push_back(1000 * (elapsed_s - before_s) / round);
  }
  std::ranges::sort(batch_ms);
  return {.median_ms = batch_ms[batch_ms.size() / 2],
          .per_s = samples / elapsed_s,
          .passes = samples / static_cast<double>(loader.frame_count()),
          .is_rlds = dataset->info().rlds.has_value()};
}

}  // namespace

void DataBenchOptions::describe(Options& options) {
  options.group("dataset", dataset);
  options.add("batch_size", batch_size, "samples per batch").at_least(1);
  options.add("chunk_size", chunk_size, "actions per sample").at_least(1);
  options.add("seed", seed, "of the sample order").at_least(0);
  options.add("seconds", seconds, "how long to measure").above(0);
}

Json bench_data(const DataBenchOptions& options) {
  DatasetOptions without_cache = options.dataset;
  without_cache.cache_mb = 0;
  const LoadingRate uncached = measure_loading(options, without_cache);
  // RLDS has a frame cache only where one is asked for.
  const std::int64_t budget = uncached.is_rlds && !options.dataset.cache_mb
                                  ? 0
                                  : frame_cache_budget(options.dataset.cache_mb);
  const LoadingRate rate = budget > 0 ? measure_loading(options, options.dataset) : uncached;
  return {{"median_ms", rate.median_ms},
          {"per_s", rate.per_s},
          {"uncached_per_s", uncached.per_s},
          {"peak_rss_mb", static_cast<double>(peak_memory_bytes()) / 1e6},
          {"passes", rate.passes},
          {"cache_mb", budget / 1'000'000},
          {"batch_size", options.batch_size},
          {"threads", thread_count()},
          {"cpu", cpu_name()}};
}

}  // namespace sinew
