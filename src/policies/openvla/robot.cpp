#include "policies/openvla/robot.h"

#include <algorithm>

#include "base/log.h"
#include "base/text.h"
#include "policies/normalizer.h"
#include "policies/policy_features.h"

namespace sinew::openvla {
namespace {

/// Empty if nothing says.
std::string wanted_statistics(const PlanRequest& request, const std::vector<std::string>& keys) {
  const auto& [simulator, suites] = request.deployment;
  if (!request.unnorm_key.empty() || simulator != "libero") return request.unnorm_key;
  const auto is_known = [&](const std::string& suite) {
    return std::ranges::count(keys, suite) + std::ranges::count(keys, suite + "_no_noops") > 0;
  };
  if (keys.size() == 1) {
    if (keys.front().ends_with("_no_noops") && !std::ranges::all_of(suites, is_known)) {
      log::warn("The policy's statistics are those of {}, and --env.task is {}.", keys.front(),
                fmt::join(suites, ","));
    }
    return "";
  }
  if (suites.empty() || !std::ranges::all_of(suites, is_known)) return "";
  if (suites.size() > 1) {
    fail_usage(
        "{} has other statistics for each of {}. Give --env.task one suite at a time, or choose "
        "for all with --policy.unnorm_key.",
        request.checkpoint, fmt::join(suites, ", "));
  }
  return *suites.begin();
}

}  // namespace

RobotHabits RobotHabits::of(std::string_view dataset, std::int64_t action_size) {
  constexpr std::int64_t kAlohaActionSize = 14;
  if (action_size == kAlohaActionSize) {
    return {.chunk_size = 25, .cameras = 3, .normalization_type = "bounds"};
  }
  if (lower_case(dataset).find("bridge") != std::string::npos) return {.chunk_size = 5};
  return {};
}

std::string choose_saved_statistics(const PlanRequest& request, const NormStats& saved) {
  return saved.choose(wanted_statistics(request, saved.keys()));
}

std::pair<NormStats, std::string> statistics_of_data(const PlanRequest& request,
                                                     const RenameMap& rename_map) {
  const TrainingData& data = *request.data;
  Statistics known;
  for (const auto& [name, values] : data.statistics) known[renamed(name, rename_map)] = values;
  NormStats statistics;
  const auto add = [&](const std::string& key, const std::string& robot, const auto& mask) {
    const auto state = known.find(statistics_key(robot, kState));
    statistics.add(key, known[statistics_key(robot, kAction)],
                   state == known.end() ? nullptr : &state->second, mask);
  };
  if (data.robots.size() <= 1) {
    const std::string& key = request.unnorm_key.empty() ? data.name : request.unnorm_key;
    add(key, "", data.action_mask);
    return {statistics, key};
  }
  if (!request.unnorm_key.empty()) {
    fail_usage(
        "In a mixture each robot's statistics have that robot's name. Leave out "
        "--policy.unnorm_key, and name them by the `robot` of their entries in --dataset.mixture.");
  }
  for (const TrainingRobot& robot : data.robots) add(robot.name, robot.name, robot.action_mask);
  return {statistics, data.robots.front().name};
}

void choose_cameras(Config& config, const CameraChoice& choice) {
  std::vector<std::string>& cameras = config.cameras;
  std::optional<std::int64_t>& count = config.num_images_in_input;
  const bool has_data = choice.offered != nullptr;
  const auto offered = feature_names(
      features_of_type(has_data ? *choice.offered : Features(), FeatureType::kVisual));
  const auto is_offered = [&](const std::string& name) {
    return !has_data || std::ranges::count(offered, name) > 0;
  };
  if (choice.are_named && !cameras.empty()) {
    if (!std::ranges::all_of(cameras, is_offered)) {
      fail_usage(
          "--policy.cameras is {}, and the dataset has {}. Give whole names of those. Of an RLDS "
          "dataset, only the cameras of --dataset.mapping are read.",
          cameras, offered);
    }
    if (choice.are_counted && count != std::ssize(cameras)) {
      fail_usage("--policy.cameras and --policy.num_images_in_input disagree. Give only one.");
    }
    count = std::ssize(cameras);
    return;
  }
  if (count != std::ssize(cameras) || !std::ranges::all_of(cameras, is_offered)) cameras.clear();
  count =
      count.value_or(has_data ? std::clamp<std::int64_t>(std::ssize(offered), 1, choice.usual_count)
                              : choice.usual_count);
  if (!has_data || !cameras.empty()) return;
  cameras = cameras_by_role(offered, *count);
  if (std::ssize(cameras) < *count) {
    fail("OpenVLA is to see {} cameras (--policy.num_images_in_input), and the dataset has {}.",
         *count, offered);
  }
  log::info("OpenVLA sees {}. --policy.cameras names others.", fmt::join(cameras, ", "));
}

}  // namespace sinew::openvla
