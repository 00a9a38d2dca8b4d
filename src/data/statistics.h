#pragma once

#include <ATen/core/Tensor.h>

#include <array>
#include <cstdint>
#include <functional>
#include <span>
#include <vector>

#include "base/json.h"
#include "batch/features.h"
#include "batch/statistics.h"

namespace sinew {

inline constexpr std::array kStatisticNames{"min", "max", "mean", "std", "count",
                                            "q01", "q10", "q50",  "q90", "q99"};

/// The exact statistics of `values` [frames, ...], per dimension, leaving out NaN and infinity.
/// The deviation is the population's, and quantiles are interpolated linearly, as by NumPy.
FeatureStatistics compute_statistics(const at::Tensor& values);

/// Appends one dimension's minimum, quantiles and maximum. `ranked(k)` is the k-th smallest of its
/// `count` values, asked for in ascending order of the pairs (k, k + 1).
void append_order_statistics(FeatureStatistics& statistics, std::int64_t count,
                             const std::function<double(std::int64_t)>& ranked);

/// Pools the minimum, maximum, mean and deviation of episodes. Quantiles cannot be pooled.
FeatureStatistics pool_statistics(std::span<const FeatureStatistics> parts);

/// The same with an estimate of the quantiles, for parts that have all of `kStatisticNames`. It
/// takes each part's values to be spread evenly between its own quantiles.
FeatureStatistics pool_with_quantiles(std::span<const FeatureStatistics> parts);

/// How often each level occurs in each colour channel.
class PixelHistogram {
 public:
  /// uint8 [T, height, width, 3]. Of large pictures, only a grid of pixels is counted.
  void add(const at::Tensor& pictures);
  void add(const PixelHistogram& other);
  /// On a scale of 0 to 1.
  [[nodiscard]] FeatureStatistics statistics() const;

 private:
  std::array<std::array<std::int64_t, 256>, 3> counts_{};
  std::int64_t frames_ = 0;
};

/// The shape in which LeRobot stores a statistic of this feature, other than `count`.
std::vector<std::int64_t> statistic_shape(const Feature& feature);

/// The contents of stats.json. Reading passes over entries that are not numbers.
Statistics statistics_from_json(const Json& json);
Json statistics_to_json(const Statistics& statistics, const Features& features);

}  // namespace sinew
