#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace sinew {

inline constexpr const char* kAction = "action";
inline constexpr const char* kActionIsPad = "action_is_pad";
inline constexpr const char* kState = "observation.state";

/// LeRobot's feature types. kOther is bookkeeping, such as `timestamp`.
enum class FeatureType : std::uint8_t { kVisual, kState, kEnvironment, kAction, kOther };

/// One named quantity of a frame, as a dataset, a simulator or a policy declares it.
struct Feature {
  std::string name;
  /// LeRobot's spelling: "float32", "int64", "bool", "image", "video", ...
  std::string dtype = "float32";
  /// Of one frame. A camera's is always [height, width, channels].
  std::vector<std::int64_t> shape;
  /// Labels of a vector's values, or empty.
  std::vector<std::string> names;

  [[nodiscard]] bool is_camera() const { return dtype == "image" || dtype == "video"; }
  /// From the dtype and the name, by LeRobot's rule.
  [[nodiscard]] FeatureType type() const;
  [[nodiscard]] std::int64_t value_count() const;
  bool operator==(const Feature&) const = default;
};

/// Order matters: it is the order in which a policy sees its cameras.
using Features = std::vector<Feature>;

/// The feature of that name, or null.
const Feature* find_feature(const Features& features, std::string_view name);
std::vector<std::string> feature_names(const Features& features);
Features features_of_type(const Features& features, FeatureType type);

}  // namespace sinew
