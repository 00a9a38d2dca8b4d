#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <span>
#include <vector>

#include "eval/outcome_figures.h"
#include "eval/results.h"

/// Statistics for two policies that ran from the same starts.
namespace sinew::report {

struct EpisodePair {
  const EpisodeResult* first;
  const EpisodeResult* second;
};

/// The episodes that have the same task, number and seed in both, in the order of `first`. Seeds
/// are not compared if either has no protocol: `lerobot-eval` records none.
std::vector<EpisodePair> pair_episodes(const EvalResults& first, const EvalResults& second);

/// How many pairs had each combination of successes.
struct PairCounts {
  std::int64_t both = 0;
  std::int64_t only_first = 0;
  std::int64_t only_second = 0;
  std::int64_t neither = 0;

  [[nodiscard]] std::int64_t total() const { return both + only_first + only_second + neither; }
};

PairCounts count_pairs(std::span<const EpisodePair> pairs);

/// The 95% interval, in -1..1, of the second's success rate minus the first's: method 10 of
/// Newcombe (1998), which joins two Wilson intervals by the pairs' correlation.
std::array<double, 2> paired_interval(const PairCounts& counts);

/// McNemar's exact test, two-sided: how often equally good policies disagree this unevenly.
double mcnemar_p(const PairCounts& counts);

struct PairedMeans {
  double first = 0;
  double second = 0;
  /// Half the width of the normal 95% interval of `second - first`.
  double margin = 0;
};

/// Over the pairs in which both have the figure. Empty unless there are two.
std::optional<PairedMeans> paired_means(std::span<const EpisodePair> pairs,
                                        const OutcomeFigure& figure);

}  // namespace sinew::report
