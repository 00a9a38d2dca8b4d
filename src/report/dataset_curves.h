#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "base/json.h"
#include "data/dataset.h"

namespace sinew::report {

inline constexpr std::int64_t kMaxCurves = 160;
/// A longer episode is drawn with one point for several frames: the one that stands out most.
inline constexpr std::int64_t kMaxCurvePoints = 4000;

/// The numbers that a dataset's page draws, one curve for each value of a feature. Thread-safe.
class DatasetCurves {
 public:
  /// See `DatasetPageSettings::features`.
  DatasetCurves(const Dataset& dataset, const std::optional<std::vector<std::string>>& features);

  /// The page's groups of charts, each with `features`, their `first_curves` and the charts'
  /// `labels`. A state and an action whose values have the same names share their charts.
  [[nodiscard]] Json groups() const;
  /// The features that did not fit.
  [[nodiscard]] const std::vector<std::string>& left_out() const { return left_out_; }

  /// An episode's `stride` in frames, each curve's lowest and highest value in `ranges`, and
  /// `levels`: base64 of uint16 [curves, points] within those, where 65535 is NaN or infinity.
  [[nodiscard]] Json of(const Episode& episode) const;

 private:
  const Dataset& dataset_;
  Features features_;
  std::vector<std::string> left_out_;
};

}  // namespace sinew::report
