#include "report/dataset_curves.h"

#include <ATen/ATen.h>

#include <algorithm>
#include <cmath>
#include <limits>
#include <numeric>

#include "base/base64.h"
#include "data/lerobot/layout.h"

namespace sinew::report {
namespace {

constexpr int kGapLevel = 65535;

/// What people look for first comes first.
int rank_of(const Feature& feature) {
  if (feature.name == kState) return 0;
  if (feature.name == kAction) return 1;
  const bool is_state = feature.name.find("state") != std::string::npos;
  const bool is_action = feature.name.find("action") != std::string::npos;
  if (!is_state && !is_action) return 4;
  const bool is_of_joints = feature.name.find("joint") != std::string::npos ||
                            feature.name.find("gripper") != std::string::npos;
  return is_of_joints ? 2 : 3;
}

/// The value farthest from the others' mean, or one that is not finite.
double outstanding(std::span<const double> values) {
  const double mean =
      std::accumulate(values.begin(), values.end(), 0.0) / static_cast<double>(values.size());
  if (!std::isfinite(mean)) return mean;
  return std::ranges::max(values, {}, [&](double value) { return std::abs(value - mean); });
}

/// Appends a curve's levels, and returns its range.
Json append_levels(std::span<const double> values, std::size_t stride, std::string& levels) {
  double low = std::numeric_limits<double>::max();
  double high = -low;
  for (const double value : values) {
    if (!std::isfinite(value)) continue;
    low = std::min(low, value);
    high = std::max(high, value);
  }
  for (std::size_t first = 0; first < values.size(); first += stride) {
    const double value =
        outstanding(values.subspan(first, std::min(stride, values.size() - first)));
    const double share = high > low ? (value - low) / (high - low) : 0 * value;
    const auto level = std::isfinite(share) ? std::lround(share * (kGapLevel - 1)) : kGapLevel;
    levels += static_cast<char>(level % 256);
    levels += static_cast<char>(level / 256);
  }
  return low <= high ? Json::array({low, high}) : Json::array({0, 0});
}

Json labels_of(const Feature& feature) {
  if (std::ssize(feature.names) == feature.value_count()) return feature.names;
  Json labels = Json::array();
  for (std::int64_t i = 0; i < feature.value_count(); ++i) labels.push_back(fmt::format("[{}]", i));
  return labels;
}

}  // namespace

DatasetCurves::DatasetCurves(const Dataset& dataset,
                             const std::optional<std::vector<std::string>>& features)
    : dataset_(dataset) {
  Features numeric;
  for (const std::string& name : features.value_or(feature_names(dataset.info().features))) {
    const Feature& feature = dataset.info().feature(name);
    const bool is_index = find_feature(lerobot::index_features(), name) != nullptr;
    if (!feature.is_camera() && (features || !is_index)) numeric.push_back(feature);
  }
  if (!features) std::ranges::stable_sort(numeric, {}, rank_of);
  std::int64_t count = 0;
  for (const Feature& feature : numeric) {
    if (count + feature.value_count() <= kMaxCurves) {
      count += feature.value_count();
      features_.push_back(feature);
    } else if (features) {
      fail_usage(
          "With '{}', --features has more than the {} values that a page draws. Name fewer, or "
          "take some of its values with --dataset.state='{}[0:20]'.",
          feature.name, kMaxCurves, feature.name);
    } else {
      left_out_.push_back(feature.name);
    }
  }
  dataset.verify_files(feature_names(features_), {});
}

Json DatasetCurves::groups() const {
  Json groups = Json::array();
  std::int64_t first_curve = 0;
  const Feature* before = nullptr;
  for (const Feature& feature : features_) {
    const bool shares_charts = before != nullptr && before->name == kState &&
                               feature.name == kAction && !feature.names.empty() &&
                               feature.names == before->names;
    if (!shares_charts) groups.push_back({{"labels", labels_of(feature)}});
    groups.back()["features"].push_back(feature.name);
    groups.back()["first_curves"].push_back(first_curve);
    first_curve += feature.value_count();
    before = &feature;
  }
  return groups;
}

Json DatasetCurves::of(const Episode& episode) const {
  const Batch batch = dataset_.read(frames_of(dataset_.info(), std::span(&episode.index, 1)),
                                    {feature_names(features_)});
  const std::int64_t stride = 1 + ((episode.length - 1) / kMaxCurvePoints);
  Json ranges = Json::array();
  std::string levels;
  for (const Feature& feature : features_) {
    const at::Tensor curves = batch.at(feature.name)
                                  .view({episode.length, feature.value_count()})
                                  .t()
                                  .to(at::kDouble)
                                  .contiguous();
    const std::span values(curves.const_data_ptr<double>(), curves.numel());
    for (std::int64_t i = 0; i < feature.value_count(); ++i) {
      ranges.push_back(
          append_levels(values.subspan(i * episode.length, episode.length), stride, levels));
    }
  }
  return {{"stride", stride}, {"ranges", ranges}, {"levels", encode_base64(levels)}};
}

}  // namespace sinew::report
