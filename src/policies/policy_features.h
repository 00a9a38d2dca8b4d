#pragma once

#include <string_view>

#include "base/json.h"
#include "batch/batch.h"
#include "batch/features.h"
#include "policies/policy.h"

namespace sinew {

/// LeRobot's `empty_cameras` adds cameras with this prefix, which no input is meant to have.
inline constexpr std::string_view kPlaceholderCamera = "observation.images.empty_camera_";
inline bool is_placeholder_camera(const Feature& camera) {
  return camera.name.starts_with(kPlaceholderCamera);
}

/// "VISUAL", "STATE", "ENV" or "ACTION".
std::string_view lerobot_type_name(FeatureType type);

/// LeRobot's map from a name to `type` and `shape`, in which pictures are channels first.
Features features_from_json(const Json& map, std::string_view source);
Json features_to_json(const Features& features);

/// "observation.images.image", then "observation.images.image2" and so on, as LIBERO has them.
std::string usual_camera_name(std::int64_t place);
/// Up to `count` of the cameras, whatever their order: the first by name that is not on a wrist,
/// then those that are, then the rest.
std::vector<std::string> cameras_by_role(std::vector<std::string> names, std::int64_t count);
/// The spec's `rename_map` and, if it takes any cameras, the places of those on offer.
RenameMap renaming_for(const PolicySpec& spec, const Features& offered);
RenameMap renaming_for(const PolicySpec& spec, const Batch& offered);
/// `match_inputs` without its remarks on the cameras, for a match that has been reported before.
std::vector<std::string> match_inputs_quietly(const PolicySpec& spec, const Features& offered,
                                              std::string_view source);

const std::string& renamed(const std::string& name, const RenameMap& rename_map);
/// These fail if two features would get the same name. A mixture's batch is left as it is.
Features renamed(Features features, const RenameMap& rename_map);
Batch renamed(const Batch& batch, const RenameMap& rename_map);

}  // namespace sinew
