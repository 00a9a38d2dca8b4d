#include "train/examples.h"

#include <algorithm>

#include "base/log.h"
#include "data/dataset_view.h"
#include "data/frame_cache.h"
#include "data/mixture.h"
#include "data/mixture_summary.h"
#include "parallel/world.h"
#include "policies/checkpoint_folder.h"
#include "policies/planner.h"
#include "policies/policy_features.h"
#include "storage/bucket_copy.h"
#include "storage/hub_cache.h"

namespace sinew {
namespace {

/// The features that a policy may normalise, under the dataset's names.
std::vector<std::string> normalized_features(const DatasetInfo& info, const RenameMap& rename_map) {
  std::vector<std::string> names;
  for (const Feature& feature : info.features) {
    const std::string& name = renamed(feature.name, rename_map);
    if (feature.is_camera() || name == kState || name == kEnvironmentState || name == kAction) {
      names.push_back(feature.name);
    }
  }
  return names;
}

bool is_openvla(const PolicyOptions& policy) {
  constexpr std::string_view kOpenVla = "openvla";
  if (!policy.type.empty() || policy.checkpoint().empty()) return policy.type == kOpenVla;
  return CheckpointFolder(
             {.name = policy.checkpoint().string(),
              .what = policy.path.empty() ? "--policy.pretrained_path" : "--policy.path",
              .revision = policy.pretrained_revision})
             .type() == kOpenVla;
}

/// Only a folder can be RLDS.
bool names_rlds(const DatasetOptions& options) {
  const auto is_rlds = [](fs::path root) {
    if (is_object_url(root.native())) {
      root = BucketCopy(root.native(), "The dataset").fetch({"meta/info.json"});
    }
    std::error_code error;
    return fs::is_directory(root, error) && !fs::exists(root / "meta", error);
  };
  return options.is_mixture() ? std::ranges::any_of(options.members(), is_rlds, &MixtureEntry::root)
                              : is_rlds(options.root);
}

std::string advice_on_vectors(const DatasetInfo& info, const Features& features) {
  std::string flags = composition_advice(features);
  if (!info.rlds || flags.empty()) return flags;
  return " Map its features with --dataset.mapping=FILE, which `sinew dataset info` proposes.";
}

TrainingData describe_robots(const DatasetInfo& info, const DatasetOptions& options) {
  TrainingData data{.features = info.features, .tasks = info.tasks};
  for (const DatasetPart& part : info.parts) {
    if (std::ranges::count(data.robots, part.robot, &TrainingRobot::name) > 0) continue;
    data.robots.push_back({.name = part.robot,
                           .rename_map = part.rename_map,
                           .action_mask = part.dataset->info().action_mask});
  }
  data.name = data.robots.front().name;
  data.action_mask = data.robots.front().action_mask;
  const DatasetInfo& first = info.parts.front().dataset->info();
  data.advice = advice_on_vectors(first, first.features);
  std::vector<std::string> names = normalized_features(info, {});
  data.statistics = robot_statistics(info, data.robots.front().name, options, names);
  if (data.robots.size() == 1) return data;
  std::erase_if(names, [](const std::string& name) { return name != kState && name != kAction; });
  for (const TrainingRobot& robot : data.robots) {
    Statistics own = &robot == data.robots.data()
                         ? data.statistics
                         : robot_statistics(info, robot.name, options, names);
    for (const std::string& name : names)
      data.statistics[statistics_key(robot.name, name)] = own[name];
  }
  return data;
}

/// Of the cameras among `used`, a VLA needs one in each dataset. Another policy needs all, alike.
void check_cameras(const PolicySpec& policy, const DatasetInfo& info, const DatasetPart& part,
                   const std::vector<std::string>& used) {
  const Features offered = features_of_type(part.dataset->info().features, FeatureType::kVisual);
  const Features wanted = features_of_type(policy.inputs, FeatureType::kVisual);
  bool has_any = wanted.empty();
  for (const std::string& name : used) {
    const Feature& camera = info.feature(name);
    if (!camera.is_camera()) continue;
    const Feature* own = find_feature(offered, name);
    has_any = has_any || own != nullptr;
    if (policy.masks_absent_cameras) continue;
    if (own == nullptr) {
      fail(
          "The dataset {} lacks the camera {}, and {} cannot mask one. It has: {}. Give the "
          "cameras the same names with --rename_map or each entry's rename_map, list only the "
          "common ones in --policy.{}, or train pi05 or smolvla.",
          part.name, name, policy.type, fmt::join(feature_names(offered), ", "),
          policy.type == "openvla" ? "cameras" : "input_features");
    }
    // A VLA scales every picture.
    if (own->shape != camera.shape && !policy.reads_instruction) {
      fail(
          "The pictures of {} are {} in the dataset {}, and {} in another, but {} takes one size. "
          "Leave that dataset out, or train pi05 or smolvla.",
          name, own->shape, part.name, camera.shape, policy.type);
    }
  }
  if (has_any) return;
  fail(
      "The dataset {} has none of the policy's cameras.\n  policy: {}\n  given:  {}\nPair them in "
      "--rename_map, or in the rename_map of its entry in --dataset.mixture.",
      part.name, fmt::join(feature_names(wanted), ", "), fmt::join(feature_names(offered), ", "));
}

}  // namespace

std::unique_ptr<Dataset> open_for_training(DatasetOptions options, const RenameMap& rename_map,
                                           const PolicyOptions& policy) {
  options.is_for_openvla = names_rlds(options) && is_openvla(policy);
  if (!options.cache_mb && world().local_size() > 1) {
    options.cache_mb = frame_cache_budget({}) / 1'000'000 / world().local_size();
    options.has_default_cache = true;
  }
  return options.is_mixture() ? open_mixture(options, rename_map) : open_dataset(options);
}

TrainingData describe_for_training(const Dataset& dataset, const DatasetOptions& options,
                                   const RenameMap& rename_map) {
  const DatasetInfo& info = dataset.info();
  if (!info.parts.empty()) return describe_robots(info, options);
  for (const auto& [from, to] : rename_map) {
    if (find_feature(info.features, from) == nullptr) {
      log::warn("--rename_map renames \"{}\", which the dataset does not have.", from);
    }
  }
  return {
      .features = info.features,
      .statistics = training_statistics(dataset, options, normalized_features(info, rename_map)),
      .tasks = info.tasks,
      .advice = advice_on_vectors(info, renamed(info.features, rename_map)),
      .name = info.rlds ? info.rlds->name
                        : natural_name(split_revision(options.repo_id).first, options.root),
      .action_mask = info.action_mask};
}

SampleSpec sample_for(const PolicySpec& spec, const DatasetInfo& info) {
  PolicySpec policy = spec;
  if (!info.parts.empty()) policy.rename_map.clear();
  const ActionWindow actions =
      policy.training_actions.value_or(ActionWindow{.size = policy.chunk_size});
  SampleSpec sample{
      .features = match_inputs(policy, info.features,
                               info.parts.empty() ? "the dataset " + info.source : "the mixture"),
      .chunk_size = actions.size,
      .chunk_start = actions.first,
      .history_steps = policy.history_steps.value_or(0)};
  for (const Feature& feature : info.features) {
    if (renamed(feature.name, policy.rename_map) == kAction) sample.action = feature.name;
  }
  for (const DatasetPart& part : info.parts) check_cameras(policy, info, part, sample.features);
  return sample;
}

}  // namespace sinew
