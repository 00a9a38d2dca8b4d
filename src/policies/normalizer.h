#pragma once

#include <ATen/core/Tensor.h>

#include <cstdint>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <string_view>

#include "base/json.h"
#include "batch/features.h"
#include "batch/statistics.h"

namespace sinew {

/// From a feature type ("STATE") to a mode: IDENTITY, MEAN_STD, MIN_MAX, QUANTILES or QUANTILE10.
using NormalizationModes = std::map<std::string, std::string>;

/// A model trained on several robots keeps each one's statistics under ROBOT.buffer.FEATURE.
/// Without a robot, the key is the feature's name.
std::string statistics_key(const std::string& robot, const std::string& feature);

/// LeRobot's normalisation, in float32 and with its placing of epsilon. Nothing is clipped.
class Normalizer {
 public:
  /// Where epsilon goes. LeRobot adds it to a deviation that divides, and puts it in place of an
  /// empty range. Version 0.3 adds it to every range, and openpi to every range and deviation.
  enum class Convention : std::uint8_t { kLeRobot, kLeRobot03, kOpenpi };

  Normalizer() = default;
  /// `source` says where the statistics came from.
  Normalizer(NormalizationModes modes, Statistics statistics, std::string source,
             double eps = 1e-8);
  /// A processor step's `config`, and the statistics in its state file if it has one.
  static Normalizer read(const Json& config, const std::optional<fs::path>& state_file,
                         const fs::path& source);

  /// Fails unless each feature has the statistics that its mode needs: where they are missing,
  /// LeRobot passes the values through without a word. Call it before the two below.
  void prepare(const Features& features);
  /// Statistics apply along the last axis, which for pictures is the channels.
  [[nodiscard]] at::Tensor normalize(const std::string& name, const at::Tensor& values) const;
  [[nodiscard]] at::Tensor unnormalize(const std::string& name, const at::Tensor& values) const;

  /// Warns if the extremes of a prepared feature are so far out once normalised that they would
  /// swamp a loss, as on a dimension that is nearly constant.
  void warn_of_outliers(const Feature& feature) const;

  /// The number of values that the feature's statistics describe, if it has any.
  [[nodiscard]] std::optional<std::int64_t> size_of(const std::string& name) const;
  [[nodiscard]] const NormalizationModes& modes() const { return modes_; }
  void set_modes(NormalizationModes modes) { modes_ = std::move(modes); }

  void set_convention(Convention convention) { convention_ = convention; }

  /// The robots that have statistics of their own. See `statistics_key`.
  [[nodiscard]] std::set<std::string> robots() const;
  /// Uses one's statistics, or with an empty name none's. As in LeRobot, the features that are then
  /// left without any pass through unchanged.
  void choose_robot(const std::string& robot);
  /// One with only that robot's statistics, yet to be prepared.
  [[nodiscard]] Normalizer of_robot(const std::string& robot) const;

  [[nodiscard]] Json config(const Features& features) const;
  void write_statistics(const fs::path& path, const Features& features) const;

 private:
  /// Either a mean and a deviation, or the low end and the width of a range that maps to -1..1.
  struct Scaling {
    bool is_range;
    at::Tensor offset;
    at::Tensor spread;
  };

  [[nodiscard]] at::Tensor statistic(const Feature& feature, const std::string& name,
                                     std::string_view mode) const;

  NormalizationModes modes_;
  Statistics statistics_;
  std::string source_;
  double eps_ = 0;
  Convention convention_ = Convention::kLeRobot;
  bool needs_all_statistics_ = true;
  std::map<std::string, Scaling> scalings_;
};

}  // namespace sinew
