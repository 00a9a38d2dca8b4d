#include "serve/observation_keys.h"

#include <algorithm>
#include <array>
#include <optional>
#include <set>
#include <utility>
#include <vector>

#include "base/text.h"
#include "policies/policy_features.h"

namespace sinew {
namespace {

enum class CameraRole : std::uint8_t { kMain, kWrist, kRightWrist };

/// openpi's LIBERO, DROID and ALOHA clients, then OpenVLA's and OpenVLA-OFT's.
constexpr std::array<std::pair<std::string_view, CameraRole>, 12> kClientCameras{{
    {"observation/image", CameraRole::kMain},
    {"observation/wrist_image", CameraRole::kWrist},
    {"observation/exterior_image_1_left", CameraRole::kMain},
    {"observation/wrist_image_left", CameraRole::kWrist},
    {"images/cam_high", CameraRole::kMain},
    {"images/cam_left_wrist", CameraRole::kWrist},
    {"images/cam_right_wrist", CameraRole::kRightWrist},
    {"image", CameraRole::kMain},
    {"full_image", CameraRole::kMain},
    {"wrist_image", CameraRole::kWrist},
    {"left_wrist_image", CameraRole::kWrist},
    {"right_wrist_image", CameraRole::kRightWrist},
}};

/// What the last part of a camera's name says, in the published datasets and checkpoints.
std::optional<CameraRole> role_in_name(std::string_view feature) {
  const std::string name = lower_case(feature.substr(feature.rfind('.') + 1));
  const auto is_one_of = [&](std::initializer_list<std::string_view> names) {
    return std::ranges::count(names, name) > 0;
  };
  if (name.find("wrist") != std::string::npos) {
    return name.find("right") == std::string::npos ? CameraRole::kWrist : CameraRole::kRightWrist;
  }
  if (is_one_of({"image2", "camera2"})) return CameraRole::kWrist;
  if (is_one_of({"image3", "camera3"})) return CameraRole::kRightWrist;
  if (is_one_of({"image", "camera1", "base_0_rgb", "top", "cam_high", "exterior_1_left",
                 "exterior_image_1_left"})) {
    return CameraRole::kMain;
  }
  return std::nullopt;
}

/// The name in a batch of the policy's camera for `role`. The name that it had in the training
/// data says more than a place such as "camera2". Without a known main camera, the first that has
/// no other role is it.
std::optional<std::string> camera_for(const PolicySpec& spec, CameraRole role) {
  std::optional<std::string> unnamed;
  for (const Feature& input : spec.inputs) {
    if (!input.is_camera() || is_placeholder_camera(input)) continue;
    const std::string& name = batch_name_of(spec, input);
    std::optional<CameraRole> found = role_in_name(name);
    if (!found) found = role_in_name(input.name);
    if (found == role) return name;
    if (!found && !unnamed) unnamed = name;
  }
  return role == CameraRole::kMain ? unnamed : std::nullopt;
}

/// Gives each of the policy's inputs to the first key that claims it.
class InputClaims {
 public:
  explicit InputClaims(const PolicySpec& spec) : spec_(&spec) {}

  void claim(const std::string& key, const std::string& name) {
    const std::string& input = renamed(name, spec_->rename_map);
    if (!names_.contains(key) && find_feature(spec_->inputs, input) != nullptr &&
        taken_.insert(input).second) {
      names_[key] = name;
    }
  }
  /// `features` under the names that they have been given so far.
  [[nodiscard]] Features named(Features features) const {
    for (Feature& feature : features) feature.name = renamed(feature.name, names_);
    return features;
  }
  RenameMap take() { return std::move(names_); }

 private:
  const PolicySpec* spec_;
  RenameMap names_;
  std::set<std::string> taken_;
};

}  // namespace

const std::string& batch_name_of(const PolicySpec& spec, const Feature& input) {
  const auto source =
      std::ranges::find(spec.rename_map, input.name, &RenameMap::value_type::second);
  return source == spec.rename_map.end() ? input.name : source->first;
}

std::map<std::string, std::string> batch_names(const PolicySpec& spec, const Features& offered) {
  InputClaims claims(spec);
  for (const Feature& given : offered) claims.claim(given.name, given.name);
  for (const Feature& given : offered) {
    std::string rest = replace_all(given.name, "/", ".");
    if (rest.starts_with("observation.")) rest.erase(0, rest.find('.') + 1);
    if (given.name == kJoinedDroidState) rest = "state";
    claims.claim(given.name, "observation." + rest);
    claims.claim(given.name, "observation.images." + rest);
  }
  for (const auto& [key, role] : kClientCameras) {
    if (find_feature(offered, key) == nullptr) continue;
    if (const auto camera = camera_for(spec, role)) claims.claim(std::string(key), *camera);
  }
  if (spec.takes_any_cameras) {
    for (const auto& [key, place] : renaming_for(spec, claims.named(offered))) {
      if (find_feature(offered, key) != nullptr) claims.claim(key, place);
    }
  }
  return claims.take();
}

}  // namespace sinew
