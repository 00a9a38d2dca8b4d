#include "policies/policy_features.h"

#include <algorithm>

#include "base/log.h"
#include "base/text.h"
#include "batch/mixed.h"

namespace sinew {
namespace {

[[noreturn]] void fail_on_name_clash(std::string_view name) {
  fail("After --rename_map two features are named \"{}\". Map each to a name of its own.", name);
}

bool is_wrist(const std::string& camera) {
  return lower_case(camera).find("wrist") != std::string::npos;
}

/// Pairs wrist cameras with wrist cameras, and the rest in order.
RenameMap propose_renaming(const std::vector<std::string>& unknown,
                           std::vector<std::string> absent) {
  RenameMap proposal;
  for (const bool must_agree : {true, false}) {
    for (const std::string& name : unknown) {
      const auto match = std::ranges::find_if(absent, [&](const std::string& wanted) {
        return !must_agree || is_wrist(wanted) == is_wrist(name);
      });
      if (match == absent.end() || proposal.contains(name)) continue;
      proposal[name] = *match;
      absent.erase(match);
    }
  }
  return proposal;
}

std::vector<std::string> match_cameras(const PolicySpec& spec, const Features& offered,
                                       std::string_view source, bool warns) {
  const Features wanted = features_of_type(spec.inputs, FeatureType::kVisual);
  const Features cameras = features_of_type(offered, FeatureType::kVisual);
  const Features cameras_renamed = renamed(cameras, spec.rename_map);
  std::vector<std::string> used;
  std::vector<std::string> unknown;
  std::vector<std::string> absent;
  for (const Feature& camera : cameras) {
    const std::string& name = renamed(camera.name, spec.rename_map);
    (find_feature(wanted, name) != nullptr ? used : unknown).push_back(camera.name);
  }
  for (const Feature& camera : wanted) {
    if (find_feature(cameras_renamed, camera.name) == nullptr && !is_placeholder_camera(camera)) {
      absent.push_back(camera.name);
    }
  }
  if (cameras.empty() && !wanted.empty()) {
    fail("The policy needs at least one of the cameras {}, and {} has none.", absent, source);
  }
  if (!unknown.empty() && !wanted.empty() && (!absent.empty() || used.empty())) {
    std::vector<std::string> given = feature_names(cameras);
    for (std::string& name : given) {
      if (const std::string other = renamed(name, spec.rename_map); other != name) {
        name += fmt::format(" (renamed to {})", other);
      }
    }
    RenameMap ready = propose_renaming(unknown, absent);
    ready.insert(spec.rename_map.begin(), spec.rename_map.end());
    std::erase_if(ready, [](const auto& pair) { return pair.first == pair.second; });
    fail(
        "The policy's cameras differ from those of {}.\n  policy: {}\n  given:  {}\nIf these "
        "pairs are right, add:\n  --rename_map={}",
        source, fmt::join(feature_names(wanted), ", "), fmt::join(given, ", "),
        shell_quote(dump_json(ready)));
  }
  if (!absent.empty() && !spec.masks_absent_cameras) {
    fail("The policy needs the cameras {}, which {} lacks. Add them, or train one without them.",
         absent, source);
  }
  if (!warns) return used;
  if (!absent.empty()) log::warn("{} are not in {}, and are masked.", absent, source);
  if (!unknown.empty()) log::warn("The policy does not use {} of {}.", unknown, source);
  return used;
}

std::vector<std::string> match_features(const PolicySpec& spec, const Features& offered,
                                        std::string_view source, bool logs) {
  PolicySpec placed = spec;
  placed.rename_map = renaming_for(spec, offered);
  for (const auto& [camera, place] : placed.rename_map) {
    if (logs && renamed(camera, spec.rename_map) != place) {
      log::info("The policy takes {} as its {}. --rename_map chooses another.", camera, place);
    }
  }
  std::vector<std::string> names = match_cameras(placed, offered, source, logs);
  for (const Feature& input : spec.inputs) {
    if (input.is_camera()) continue;
    const auto given = std::ranges::find_if(offered, [&](const Feature& feature) {
      return renamed(feature.name, spec.rename_map) == input.name;
    });
    if (given == offered.end()) {
      fail(
          "The policy needs \"{}\", which {} lacks. It has: {}. Name the right one with "
          "--rename_map='{{\"NAME\": \"{}\"}}'.",
          input.name, source, fmt::join(feature_names(offered), ", "), input.name);
    }
    if (given->value_count() != input.value_count()) {
      fail(
          "\"{}\" has {} values in {}, but the policy was trained with {}. Name a policy for this "
          "robot with --policy.path, or fine-tune this one on its data.",
          given->name, given->value_count(), source, input.value_count());
    }
    names.push_back(given->name);
  }
  return names;
}

}  // namespace

std::string_view lerobot_type_name(FeatureType type) {
  switch (type) {
    case FeatureType::kVisual:
      return "VISUAL";
    case FeatureType::kEnvironment:
      return "ENV";
    case FeatureType::kAction:
      return "ACTION";
    default:
      return "STATE";
  }
}

Features features_from_json(const Json& map, std::string_view source) {
  constexpr std::int64_t kLongestAxis = 1 << 20;
  Features features;
  if (map.is_null()) return features;
  for (const auto& [name, description] : map.items()) {
    const std::string where = fmt::format("{}: feature {}", source, name);
    Feature feature{.name = name,
                    .shape = json_get<std::vector<std::int64_t>>(description, "shape", where)};
    if (feature.shape.size() > 3 || std::ranges::any_of(feature.shape, [](std::int64_t length) {
          return length < 1 || length > kLongestAxis;
        })) {
      fail("{} has the impossible shape {}. Restore the file.", where, feature.shape);
    }
    if (json_get<std::string>(description, "type", where) == "VISUAL") {
      feature.dtype = "image";
      if (feature.shape.size() == 3 && feature.shape[0] <= 4) {
        std::ranges::rotate(feature.shape, feature.shape.begin() + 1);
      }
    }
    features.push_back(std::move(feature));
  }
  return features;
}

Json features_to_json(const Features& features) {
  Json map = Json::object();
  for (const Feature& feature : features) {
    std::vector<std::int64_t> shape = feature.shape;
    if (feature.is_camera() && shape.size() == 3) std::ranges::rotate(shape, shape.end() - 1);
    map[feature.name] = {{"type", lerobot_type_name(feature.type())}, {"shape", shape}};
  }
  return map;
}

std::string usual_camera_name(std::int64_t place) {
  return "observation.images.image" + (place == 0 ? "" : std::to_string(place + 1));
}

std::vector<std::string> cameras_by_role(std::vector<std::string> names, std::int64_t count) {
  std::ranges::sort(names);
  if (const auto main = std::ranges::find_if_not(names, is_wrist); main != names.end()) {
    std::rotate(names.begin(), main, main + 1);
    std::stable_partition(names.begin() + 1, names.end(), is_wrist);
  }
  names.resize(std::min<std::size_t>(names.size(), count));
  return names;
}

RenameMap renaming_for(const PolicySpec& spec, const Features& offered) {
  RenameMap renaming = spec.rename_map;
  if (!spec.takes_any_cameras) return renaming;
  const Features wanted = features_of_type(spec.inputs, FeatureType::kVisual);
  // Cameras that already have one of the policy's names keep their places.
  std::vector<std::string> open = feature_names(wanted);
  std::vector<std::string> unplaced;
  for (const Feature& camera : features_of_type(offered, FeatureType::kVisual)) {
    if (std::erase(open, renamed(camera.name, spec.rename_map)) == 0) {
      unplaced.push_back(camera.name);
    }
  }
  if (!open.empty() && open.front() != wanted.front().name) {
    std::ranges::sort(unplaced);
    std::ranges::stable_partition(unplaced, is_wrist);
  } else {
    unplaced = cameras_by_role(unplaced, std::ssize(open));
  }
  for (std::size_t i = 0; i < std::min(open.size(), unplaced.size()); ++i) {
    renaming[unplaced[i]] = open[i];
  }
  return renaming;
}

RenameMap renaming_for(const PolicySpec& spec, const Batch& offered) {
  Features cameras;
  for (const auto& [name, tensor] : offered.tensors) {
    if (tensor.dim() == 4) cameras.push_back({.name = name, .dtype = "image"});
  }
  return renaming_for(spec, cameras);
}

const std::string& renamed(const std::string& name, const RenameMap& rename_map) {
  const auto found = rename_map.find(name);
  return found == rename_map.end() ? name : found->second;
}

Features renamed(Features features, const RenameMap& rename_map) {
  for (Feature& feature : features) feature.name = renamed(feature.name, rename_map);
  for (const Feature& feature : features) {
    if (find_feature(features, feature.name) != &feature) fail_on_name_clash(feature.name);
  }
  return features;
}

Batch renamed(const Batch& batch, const RenameMap& rename_map) {
  if (batch.contains(kRobotId)) return batch;
  Batch result{.task = batch.task};
  for (const auto& [name, tensor] : batch.tensors) {
    const std::string& new_name = renamed(name, rename_map);
    if (!result.tensors.emplace(new_name, tensor).second) fail_on_name_clash(new_name);
  }
  return result;
}

std::vector<std::string> match_inputs(const PolicySpec& spec, const Features& offered,
                                      std::string_view source) {
  return match_features(spec, offered, source, /*logs=*/true);
}

std::vector<std::string> match_inputs_quietly(const PolicySpec& spec, const Features& offered,
                                              std::string_view source) {
  return match_features(spec, offered, source, /*logs=*/false);
}

}  // namespace sinew
