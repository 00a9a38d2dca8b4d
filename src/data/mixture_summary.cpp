#include "data/mixture_summary.h"

#include <algorithm>

#include "base/error.h"
#include "data/statistics.h"

namespace sinew {
namespace {

FeatureStatistics own_statistics(const Dataset& dataset, const DatasetOptions& options,
                                 const std::string& name) {
  return training_statistics(dataset, options, std::span(&name, 1))[name];
}

FeatureStatistics camera_statistics(const DatasetInfo& mixture, const DatasetOptions& options,
                                    const std::string& name) {
  std::vector<FeatureStatistics> parts;
  for (const DatasetPart& part : mixture.parts) {
    if (find_feature(part.dataset->info().features, name) == nullptr) continue;
    parts.push_back(own_statistics(*part.dataset, options, name));
  }
  FeatureStatistics pooled = parts.size() == 1 ? parts.front() : pool_statistics(parts);
  if (options.use_imagenet_stats) {
    for (const char* key : {"mean", "std"}) pooled[key] = parts.front().at(key);
  }
  return pooled;
}

FeatureStatistics number_statistics(const DatasetInfo& mixture, const std::string& robot,
                                    const DatasetOptions& options, const std::string& name) {
  std::vector<const Dataset*> datasets;
  for (const DatasetPart& part : mixture.parts) {
    if (part.robot == robot) datasets.push_back(part.dataset);
  }
  if (datasets.size() == 1) return own_statistics(*datasets.front(), options, name);
  return exact_statistics(datasets, name);
}

std::string size_cell(const DatasetInfo& info, const char* name) {
  const Feature* feature = find_feature(info.features, name);
  return feature == nullptr ? "-" : std::to_string(feature->value_count());
}

std::string cameras_cell(const DatasetInfo& info) {
  std::vector<std::string> cameras;
  for (const Feature& camera : features_of_type(info.features, FeatureType::kVisual)) {
    cameras.push_back(camera.name.substr(camera.name.rfind('.') + 1));
    if (camera.shape.size() == 3) {
      cameras.back() += fmt::format(" {}x{}", camera.shape[1], camera.shape[0]);
    }
  }
  return fmt::to_string(fmt::join(cameras, ", "));
}

/// The first two columns and the last are text, and the others numbers.
std::string aligned(const std::vector<std::vector<std::string>>& rows) {
  std::vector<std::size_t> widths(rows.front().size());
  for (const auto& row : rows) {
    for (std::size_t i = 0; i < row.size(); ++i) widths[i] = std::max(widths[i], row[i].size());
  }
  std::string text;
  for (const auto& row : rows) {
    text += '\n';
    for (std::size_t i = 0; i + 1 < row.size(); ++i) {
      text += i < 2 ? fmt::format("  {:<{}}", row[i], widths[i])
                    : fmt::format("  {:>{}}", row[i], widths[i]);
    }
    text += "  " + row.back();
  }
  return text;
}

}  // namespace

Statistics robot_statistics(const DatasetInfo& mixture, const std::string& robot,
                            const DatasetOptions& options, std::span<const std::string> features) {
  Statistics statistics;
  for (const std::string& name : features) {
    FeatureStatistics values = mixture.feature(name).is_camera()
                                   ? camera_statistics(mixture, options, name)
                                   : number_statistics(mixture, robot, options, name);
    if (!values.empty()) statistics[name] = std::move(values);
  }
  return statistics;
}

std::string describe_mixture(const DatasetInfo& mixture, std::int64_t samples,
                             std::int64_t dropped_last_frames) {
  std::vector<std::int64_t> frames;
  std::vector<double> weights;
  double total = 0;
  for (const DatasetPart& part : mixture.parts) {
    std::int64_t& count = frames.emplace_back();
    for (const std::int64_t index : part.split.train) {
      count += std::max<std::int64_t>(mixture.episode(index).length - dropped_last_frames, 0);
    }
    weights.push_back(part.weight_for(count));
    total += weights.back();
  }
  std::vector<std::vector<std::string>> rows{{"dataset", "robot", "fps", "state", "action",
                                              "episodes", "frames", "share", "passes", "cameras"}};
  for (std::size_t i = 0; i < mixture.parts.size(); ++i) {
    const DatasetPart& part = mixture.parts[i];
    const DatasetInfo& own = part.dataset->info();
    const double share = weights[i] / total;
    const double passes = share * static_cast<double>(samples) /
                          static_cast<double>(std::max<std::int64_t>(frames[i], 1));
    rows.push_back({part.name, part.robot, own.fps ? fmt::format("{:g}", *own.fps) : "-",
                    size_cell(own, kState), size_cell(own, kAction),
                    std::to_string(part.split.train.size()), std::to_string(frames[i]),
                    fmt::format("{:.1f}%", 100 * share), fmt::format("{:.2f}", passes),
                    cameras_cell(own)});
  }
  return fmt::format(
      "The {} samples of this run come from {} datasets, {}:{}", samples, mixture.parts.size(),
      mixture.parts.front().weight ? "by their weights" : "by their sizes", aligned(rows));
}

}  // namespace sinew
