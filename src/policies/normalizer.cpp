#include "policies/normalizer.h"

#include <ATen/ATen.h>

#include <algorithm>
#include <array>

#include "base/log.h"
#include "device/transfer.h"
#include "formats/safetensors.h"
#include "policies/policy_features.h"

namespace sinew {
namespace {

struct Mode {
  std::string_view name;
  const char* first;
  const char* second;
};

constexpr std::array<Mode, 4> kModes{{
    {"MEAN_STD", "mean", "std"},
    {"MIN_MAX", "min", "max"},
    {"QUANTILES", "q01", "q99"},
    {"QUANTILE10", "q10", "q90"},
}};

constexpr std::string_view kRobotMark = ".buffer.";

Statistics read_statistics(const fs::path& path) {
  Statistics statistics;
  for (const auto& [key, tensor] : SafetensorsFile(path).read_all()) {
    const std::size_t dot = key.rfind('.');
    const at::Tensor values = tensor.to(at::kDouble).flatten();
    const auto* first = values.const_data_ptr<double>();
    statistics[key.substr(0, dot)][key.substr(dot + 1)].assign(first, first + values.numel());
  }
  return statistics;
}

}  // namespace

std::string statistics_key(const std::string& robot, const std::string& feature) {
  return robot.empty() ? feature : fmt::format("{}{}{}", robot, kRobotMark, feature);
}

Normalizer::Normalizer(NormalizationModes modes, Statistics statistics, std::string source,
                       double eps)
    : modes_(std::move(modes)),
      statistics_(std::move(statistics)),
      source_(std::move(source)),
      eps_(eps) {}

Normalizer Normalizer::read(const Json& config, const std::optional<fs::path>& state_file,
                            const fs::path& source) {
  if (!json_get_or(config, "normalize_observation_keys", Json(), source.string()).is_null()) {
    fail("{}: normalize_observation_keys is not supported. Set the modes in norm_map.", source);
  }
  return {json_get<NormalizationModes>(config, "norm_map", source.string()),
          state_file ? read_statistics(*state_file) : Statistics(),
          state_file.value_or(source).string(), json_get_or(config, "eps", 1e-8, source.string())};
}

at::Tensor Normalizer::statistic(const Feature& feature, const std::string& name,
                                 std::string_view mode) const {
  const auto all = statistics_.find(feature.name);
  if (all == statistics_.end() || !all->second.contains(name)) {
    fail(
        "{} has no \"{}\" statistics for {}, which its {} normalisation needs. Fine-tune the "
        "policy on a dataset, which supplies them, or choose another mode with "
        "--policy.normalization_mapping.",
        source_, name, feature.name, mode);
  }
  const at::Tensor values = at::tensor(all->second.at(name)).to(at::kFloat);
  const std::int64_t size = feature.is_camera() ? 3 : feature.value_count();
  if (values.numel() != size || !values.isfinite().all().item<bool>()) {
    fail("{}: \"{}\" of {} must be {} finite numbers, but is {}. Compute the statistics again.",
         source_, name, feature.name, size, all->second.at(name));
  }
  return values;
}

void Normalizer::prepare(const Features& features) {
  for (const auto& [type, mode] : modes_) {
    constexpr std::array<std::string_view, 6> kTypes{"VISUAL", "STATE",  "ACTION",
                                                     "ENV",    "REWARD", "LANGUAGE"};
    if (std::ranges::find(kTypes, type) == kTypes.end() ||
        (mode != "IDENTITY" && std::ranges::find(kModes, mode, &Mode::name) == kModes.end())) {
      fail(
          "The normalisation \"{}\": \"{}\" is unknown. Map VISUAL, STATE or ACTION to IDENTITY, "
          "MEAN_STD, MIN_MAX, QUANTILES or QUANTILE10.",
          type, mode);
    }
  }
  scalings_.clear();
  for (const Feature& feature : features) {
    const auto chosen = modes_.find(std::string(lerobot_type_name(feature.type())));
    if (chosen == modes_.end() || chosen->second == "IDENTITY") continue;
    if (!needs_all_statistics_ && !statistics_.contains(feature.name)) continue;
    const Mode& mode = *std::ranges::find(kModes, chosen->second, &Mode::name);
    Scaling scaling{.is_range = mode.name != "MEAN_STD",
                    .offset = statistic(feature, mode.first, mode.name),
                    .spread = statistic(feature, mode.second, mode.name)};
    if (scaling.is_range) {
      const at::Tensor width = scaling.spread - scaling.offset;
      scaling.spread =
          convention_ == Convention::kLeRobot ? width.masked_fill(width == 0, eps_) : width + eps_;
    } else if (convention_ == Convention::kOpenpi) {
      scaling.spread = scaling.spread + eps_;
    }
    scalings_[feature.name] = scaling;
  }
}

at::Tensor Normalizer::normalize(const std::string& name, const at::Tensor& values) const {
  const auto found = scalings_.find(name);
  if (found == scalings_.end()) return values;
  const bool is_range = found->second.is_range;
  const at::Tensor offset = to_device(found->second.offset, values.device());
  const at::Tensor spread = to_device(found->second.spread, values.device());
  if (is_range) return (2 * (values - offset) / spread) - 1;
  return (values - offset) / (convention_ == Convention::kOpenpi ? spread : spread + eps_);
}

at::Tensor Normalizer::unnormalize(const std::string& name, const at::Tensor& values) const {
  const auto found = scalings_.find(name);
  if (found == scalings_.end()) return values;
  const auto& [is_range, offset, spread] = found->second;
  return is_range ? ((values + 1) * spread / 2) + offset : (values * spread) + offset;
}

void Normalizer::warn_of_outliers(const Feature& feature) const {
  constexpr double kFarOut = 20;
  if (!scalings_.contains(feature.name)) return;
  const FeatureStatistics& all = statistics_.at(feature.name);
  if (!all.contains("min") || !all.contains("max")) return;
  const at::Tensor extremes =
      at::stack({statistic(feature, "min", ""), statistic(feature, "max", "")});
  const auto [reach, dimension] = normalize(feature.name, extremes).abs().amax(0).max(0);
  if (reach.item<double>() < kFarOut) return;
  log::warn(
      "Normalised, dimension {} of \"{}\" reaches {:.3g} where about 1 is usual, and those "
      "frames will dominate the loss. Leave out their episodes, or use "
      "--policy.normalization_mapping.{}=MIN_MAX.",
      dimension.item<std::int64_t>(), feature.name, reach.item<double>(),
      lerobot_type_name(feature.type()));
}

std::optional<std::int64_t> Normalizer::size_of(const std::string& name) const {
  const auto all = statistics_.find(name);
  if (all == statistics_.end()) return std::nullopt;
  for (const auto& [statistic, values] : all->second) {
    if (statistic != "count") return std::ssize(values);
  }
  return std::nullopt;
}

std::set<std::string> Normalizer::robots() const {
  std::set<std::string> robots;
  for (const auto& [key, values] : statistics_) {
    const std::size_t mark = key.find(kRobotMark);
    if (mark != std::string::npos && !key.starts_with("observation.")) {
      robots.insert(key.substr(0, mark));
    }
  }
  return robots;
}

void Normalizer::choose_robot(const std::string& robot) {
  needs_all_statistics_ = false;
  if (robot.empty()) return;
  const std::string prefix = statistics_key(robot, "");
  for (const auto& [key, values] : Statistics(statistics_)) {
    if (key.starts_with(prefix)) statistics_[key.substr(prefix.size())] = values;
  }
}

Normalizer Normalizer::of_robot(const std::string& robot) const {
  const std::string prefix = statistics_key(robot, "");
  Normalizer own(modes_, {}, fmt::format("{} (robot {})", source_, robot), eps_);
  own.convention_ = convention_;
  for (const auto& [key, values] : statistics_) {
    if (key.starts_with(prefix)) own.statistics_[key.substr(prefix.size())] = values;
  }
  return own;
}

Json Normalizer::config(const Features& features) const {
  return {{"eps", eps_}, {"features", features_to_json(features)}, {"norm_map", modes_}};
}

void Normalizer::write_statistics(const fs::path& path, const Features& features) const {
  NamedTensors tensors;
  for (const auto& [name, all] : statistics_) {
    const Feature* feature = find_feature(features, name);
    for (const auto& [statistic, values] : all) {
      const at::Tensor tensor = at::tensor(values).to(at::kFloat);
      const bool is_per_channel =
          feature != nullptr && feature->is_camera() && statistic != "count";
      tensors[fmt::format("{}.{}", name, statistic)] =
          is_per_channel ? tensor.view({-1, 1, 1}) : tensor;
    }
  }
  write_safetensors(path, tensors);
}

}  // namespace sinew
