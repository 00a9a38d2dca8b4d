#include "data/check.h"

#include <ATen/ATen.h>
#include <ATen/Parallel.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <set>

#include "base/error.h"
#include "base/progress.h"
#include "data/dataset_view.h"

namespace sinew {
namespace {

constexpr std::size_t kErrorsPerFeature = 10;

/// The message of the Error that `action` throws, or nothing.
template <class Action>
std::string error_of(const Action& action) {
  try {
    action();
    return {};
  } catch (const Error& error) {
    return error.what();
  }
}

class Checker {
 public:
  Checker(const Dataset& dataset, const CheckSettings& settings)
      : dataset_(dataset), info_(dataset.info()), settings_(settings) {}

  Findings run() {
    findings_.warnings = info_.remarks;
    for (const Feature& feature : info_.features) check_values(feature);
    check_numbering("index",
                    [](const Episode& e, std::int64_t row) { return e.first_frame + row; });
    check_numbering("frame_index", [](const Episode&, std::int64_t row) { return row; });
    check_numbering("episode_index", [](const Episode& e, std::int64_t) { return e.index; });
    check_timestamps();
    const std::string error = error_of([&] { check_statistics(); });
    if (!error.empty()) findings_.errors.push_back(error);
    check_trainable();
    return findings_;
  }

 private:
  template <class... Args>
  void warn(fmt::format_string<Args...> message, Args&&... args) {
    findings_.warnings.push_back(fmt::format(message, std::forward<Args>(args)...));
  }

  void check_values(const Feature& feature) {
    const SampleSpec spec{.features = {feature.name}};
    std::vector<std::string> errors{error_of([&] { dataset_.verify(spec, {}); })};
    if (errors.front().empty()) {
      errors.resize(info_.episodes.size());
      Progress progress("Checking " + feature.name, info_.frame_count(), "frames");
      at::parallel_for(0, std::ssize(errors), 1, [&](std::int64_t begin, std::int64_t end) {
        for (std::int64_t i = begin; i < end; ++i) {
          errors[i] = error_of([&] { check_episode(feature, info_.episodes[i]); });
          progress.advance(info_.episodes[i].length);
        }
      });
    }
    std::set<std::string> seen{""};
    std::erase_if(errors, [&](const std::string& error) { return !seen.insert(error).second; });
    if (errors.empty()) sound_.insert(feature.name);
    if (errors.size() > kErrorsPerFeature) {
      errors[kErrorsPerFeature] = fmt::format("'{}' has errors in {} more episodes.", feature.name,
                                              errors.size() - kErrorsPerFeature);
      errors.resize(kErrorsPerFeature + 1);
    }
    findings_.errors.insert(findings_.errors.end(), errors.begin(), errors.end());
  }

  void check_episode(const Feature& feature, const Episode& episode) const {
    dataset_.verify({.features = {feature.name}}, std::span(&episode.index, 1));
    if (!feature.is_camera() || !settings_.decode) return;
    dataset_.scan(feature, episode, [](const at::Tensor&) {});
  }

  /// Calls `fits(episode, row, value)` for each frame, and returns the episodes where it is false.
  template <class Fits>
  std::vector<std::int64_t> episodes_against(const std::string& name, const Fits& fits) const {
    if (!sound_.contains(name)) return {};
    const at::Tensor column = dataset_.column(info_.feature(name)).to(at::kDouble);
    const auto* values = column.const_data_ptr<double>();
    std::vector<std::int64_t> misfits;
    for (const Episode& episode : info_.episodes) {
      std::int64_t row = 0;
      while (row < episode.length && fits(episode, row, values[episode.first_frame + row])) ++row;
      if (row < episode.length) misfits.push_back(episode.index);
    }
    return misfits;
  }

  template <class Expected>
  void check_numbering(const std::string& name, const Expected& expected) {
    const auto misfits =
        episodes_against(name, [&](const Episode& episode, std::int64_t row, double value) {
          return value == static_cast<double>(expected(episode, row));
        });
    if (misfits.empty()) return;
    warn("'{}' is out of step in {} episodes, first in episode {}. Frames are counted by position.",
         name, misfits.size(), misfits.front());
  }

  void check_timestamps() {
    if (!info_.fps) return;
    const double fps = *info_.fps;
    const auto misfits =
        episodes_against("timestamp", [&](const Episode&, std::int64_t row, double time_s) {
          return std::abs(time_s - (static_cast<double>(row) / fps)) <= 1e-4 + (2e-7 * time_s);
        });
    if (misfits.empty()) return;
    warn(
        "The timestamps of {} episodes, first of episode {}, are not frame / fps. Where a video "
        "has "
        "one frame a row, Sinew pairs them in order; LeRobot needs `sinew dataset convert` first.",
        misfits.size(), misfits.front());
  }

  void check_statistics() {
    Statistics stored = dataset_.stored_statistics();
    std::vector<std::string> without_quantiles;
    std::vector<std::string> stale;
    for (const Feature& feature : info_.features) {
      const FeatureType type = feature.type();
      if (type == FeatureType::kOther || feature.is_camera()) continue;
      if (!sound_.contains(feature.name)) continue;
      const FeatureStatistics exact = exact_statistics(std::array{&dataset_}, feature.name);
      const FeatureStatistics& given = stored[feature.name];
      if (!given.contains("q01") || !given.contains("q99"))
        without_quantiles.push_back(feature.name);
      if (differs(given, exact)) stale.push_back(feature.name);
      check_flat_dimensions(feature, exact);
    }
    if (!without_quantiles.empty() && !info_.rlds) {
      warn("No quantiles are stored for {}. They are computed from the table when needed.",
           fmt::join(without_quantiles, ", "));
    }
    if (!stale.empty()) {
      warn(
          "The stored statistics of {} are damaged, or off by over 5% of the range. Train with "
          "--dataset.recompute_stats=true to use exact ones.",
          fmt::join(stale, ", "));
    }
  }

  static bool differs(const FeatureStatistics& given, const FeatureStatistics& exact) {
    for (const auto& [name, values] : given) {
      if (name == "count" || !exact.contains(name)) continue;
      if (values.size() != exact.at(name).size()) return true;
      for (std::size_t i = 0; i < values.size(); ++i) {
        const double tolerance = 0.05 * (exact.at("max")[i] - exact.at("min")[i]);
        if (!(std::abs(values[i] - exact.at(name)[i]) <= tolerance + 1e-4)) return true;
      }
    }
    return false;
  }

  void check_flat_dimensions(const Feature& feature, const FeatureStatistics& exact) {
    std::vector<std::int64_t> flat;
    for (std::int64_t i = 0; i < feature.value_count(); ++i) {
      const double range = exact.at("max")[i] - exact.at("min")[i];
      if (exact.at("q99")[i] - exact.at("q01")[i] < 1e-3 * range) flat.push_back(i);
    }
    if (flat.empty()) return;
    warn(
        "Dimensions {} of '{}' are constant but for rare frames, which normalising by quantiles "
        "turns into huge values.",
        flat, feature.name);
  }

  void check_trainable() {
    const bool has_mapping = info_.rlds && !info_.rlds->mapping_origin.empty();
    if (find_feature(info_.features, kAction) == nullptr && !has_mapping) {
      warn(
          "There is no feature named 'action'. To train, name one with --rename_map, or several "
          "columns with --dataset.action.{}",
          composition_advice(info_.features));
    }
    // RLDS has a remark on that.
    if (info_.rlds) return;
    const auto has_no_text = [&](const Episode& e) { return dataset_.task(e.first_frame).empty(); };
    if (const auto count = std::ranges::count_if(info_.episodes, has_no_text); count > 0) {
      warn("{} episodes have an empty task.", count);
    }
  }

  const Dataset& dataset_;
  const DatasetInfo& info_;
  CheckSettings settings_;
  /// The features without errors.
  std::set<std::string> sound_;
  Findings findings_;
};

}  // namespace

Findings check_dataset(const Dataset& dataset, const CheckSettings& settings) {
  return Checker(dataset, settings).run();
}

}  // namespace sinew
