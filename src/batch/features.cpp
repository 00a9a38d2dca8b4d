#include "batch/features.h"

#include <algorithm>
#include <functional>
#include <iterator>
#include <numeric>

namespace sinew {

FeatureType Feature::type() const {
  if (is_camera()) return FeatureType::kVisual;
  if (name == "observation.environment_state") return FeatureType::kEnvironment;
  if (name.starts_with("observation")) return FeatureType::kState;
  if (name.starts_with(kAction)) return FeatureType::kAction;
  return FeatureType::kOther;
}

std::int64_t Feature::value_count() const {
  return std::accumulate(shape.begin(), shape.end(), std::int64_t{1}, std::multiplies<>());
}

const Feature* find_feature(const Features& features, std::string_view name) {
  const auto found = std::ranges::find(features, name, &Feature::name);
  return found == features.end() ? nullptr : &*found;
}

std::vector<std::string> feature_names(const Features& features) {
  std::vector<std::string> names;
  std::ranges::transform(features, std::back_inserter(names), &Feature::name);
  return names;
}

Features features_of_type(const Features& features, FeatureType type) {
  Features chosen;
  std::ranges::copy_if(features, std::back_inserter(chosen),
                       [type](const Feature& feature) { return feature.type() == type; });
  return chosen;
}

}  // namespace sinew
