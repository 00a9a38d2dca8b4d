#include "policies/pi05/openpi.h"

#include <algorithm>

#include "base/log.h"
#include "base/text.h"
#include "policies/policy_features.h"

namespace sinew::pi05 {
namespace {

constexpr const char* kNormStatsFile = "norm_stats.json";
constexpr double kOpenpiEpsilon = 1e-6;

std::vector<std::string> list_assets(const fs::path& folder) {
  std::vector<std::string> assets;
  std::error_code error;
  for (const auto& entry : fs::recursive_directory_iterator(folder, error)) {
    if (entry.path().filename() != kNormStatsFile) continue;
    assets.push_back(entry.path().parent_path().lexically_relative(folder));
  }
  std::ranges::sort(assets);
  return assets;
}

bool asset_is_of(const std::string& asset, std::string_view robot) {
  return lower_case(asset).find(robot) != std::string::npos;
}

/// Statistics may have been taken after padding to the model's size, and are then zero there.
std::int64_t size_without_padding(const FeatureStatistics& statistics) {
  std::int64_t size = 1;
  for (const auto& [name, values] : statistics) {
    for (std::int64_t i = size; i < std::ssize(values); ++i) {
      if (values[i] != 0) size = i + 1;
    }
  }
  return size;
}

/// The statistics under `key`, cut to the feature's size. `listed` gains the feature if it lacks
/// it.
FeatureStatistics read_vector(const Json& all, const char* key, const std::string& name,
                              Json& listed, const std::string& source) {
  FeatureStatistics statistics;
  for (const auto& [statistic, values] : json_member(all, key, source).items()) {
    if (values.is_null()) continue;
    statistics[statistic] =
        json_as<std::vector<double>>(values, fmt::format("{}: {} of {}", source, statistic, key));
  }
  Features features = features_from_json(listed, "--policy");
  if (find_feature(features, name) == nullptr) {
    features.push_back({.name = name, .shape = {size_without_padding(statistics)}});
    listed = features_to_json(features);
  }
  const std::int64_t size = find_feature(features, name)->value_count();
  for (auto& [statistic, values] : statistics) values.resize(std::min(size, std::ssize(values)));
  return statistics;
}

}  // namespace

OpenpiCheckpoint::OpenpiCheckpoint(const PlanRequest& request)
    : folder_(request.checkpoint),
      asset_(request.unnorm_key),
      is_fine_tuned_(request.data != nullptr) {
  const std::vector<std::string> assets = list_assets(folder_ / "assets");
  if (asset_.empty() && assets.size() == 1) asset_ = assets.front();
  if (std::ranges::count(assets, asset_) > 0 || is_fine_tuned_) return;
  if (assets.empty()) {
    fail(
        "{} has no assets/*/{}, so the policy's normalisation is unknown. openpi's converter can "
        "miss the `assets` folder: copy it from the JAX checkpoint.",
        folder_, kNormStatsFile);
  }
  fail_usage("{} has statistics for {}. Choose one with --policy.unnorm_key.", folder_,
             fmt::join(assets, ", "));
}

bool OpenpiCheckpoint::has_horizon() const { return fs::exists(folder_ / "config.json"); }

Settings OpenpiCheckpoint::settings() const {
  Settings settings;
  Config& config = settings.config;
  if (has_horizon()) {
    std::string precision;
    read_config(folder_, [&](Options& options) {
      options.add("action_horizon", config.chunk_size, "").at_least(1).at_most(4096);
      // The tensors show the sizes, and --precision chooses the arithmetic.
      options.add("action_dim", config.max_action_dim, "");
      options.add("paligemma_variant", config.paligemma_variant, "");
      options.add("action_expert_variant", config.action_expert_variant, "");
      options.add("precision", precision, "");
    });
  }
  config.n_action_steps = config.chunk_size;
  const std::int64_t side = config.image_resolution[0];
  Features cameras;
  for (const char* name : {"base_0_rgb", "left_wrist_0_rgb", "right_wrist_0_rgb"}) {
    cameras.push_back({.name = fmt::format("observation.images.{}", name),
                       .dtype = "image",
                       .shape = {side, side, 3}});
  }
  config.input_features = features_to_json(cameras);
  // What is trained here must run in LeRobot too, and training gets the weights used to that.
  if (is_fine_tuned_) return settings;
  settings.extras = {.state_in_prompt = !asset_is_of(asset_, "libero"), .antialias = true};
  return settings;
}

void OpenpiCheckpoint::complete(Config& config, Processors& processors) const {
  processors.tokenizer_name = "google/paligemma-3b-pt-224";
  processors.max_tokens = config.tokenizer_max_length;
  processors.relative_actions = {.enabled = config.use_relative_actions,
                                 .exclude_joints = config.relative_exclude_joints,
                                 .action_names = config.action_feature_names};
  if (is_fine_tuned_) return;
  const std::string source = (folder_ / "assets" / asset_ / kNormStatsFile).string();
  const Json all = json_member(read_json(source), "norm_stats", source);
  const Statistics statistics{
      {kState, read_vector(all, "state", kState, config.input_features, source)},
      {kAction, read_vector(all, "actions", kAction, config.output_features, source)}};
  processors.normalizer = {config.normalization_mapping, statistics, source, kOpenpiEpsilon};
  processors.normalizer.set_convention(Normalizer::Convention::kOpenpi);
  processors.unnormalizer = processors.normalizer;
  if (asset_is_of(asset_, "libero") || asset_is_of(asset_, "droid")) return;
  log::warn(
      "openpi's transforms for a particular robot, such as ALOHA's joint signs or actions "
      "relative to the state, are not in {} and are not applied. For relative actions, add "
      "--policy.use_relative_actions=true.",
      folder_);
}

}  // namespace sinew::pi05
