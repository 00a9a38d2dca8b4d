#include "policies/greeting.h"

#include <algorithm>
#include <string>
#include <vector>

#include "base/system.h"

namespace sinew {
namespace {

constexpr int kGreetingVersion = 1;
/// Of any count or length, so that a client can allocate by it.
constexpr std::int64_t kLargestInGreeting = 1 << 16;

/// Calls `visit(key, field)` for the plain fields, so that writing and reading cannot differ.
template <class Spec, class Visit>
void visit_greeted_fields(Spec& spec, const Visit& visit) {
  visit("policy_type", spec.type);
  visit("rename_map", spec.rename_map);
  visit("chunk_size", spec.chunk_size);
  visit("n_action_steps", spec.n_action_steps);
  visit("sampler_steps", spec.sampler_steps);
  visit("history_steps", spec.history_steps);
  visit("ensemble_coefficient", spec.ensemble_coefficient);
  visit("reads_instruction", spec.reads_instruction);
  visit("masks_absent_cameras", spec.masks_absent_cameras);
  visit("takes_any_cameras", spec.takes_any_cameras);
  visit("chunks_in_real_time", spec.chunks_in_real_time);
  visit("crops_centre", spec.crops_centre);
  visit("gripper_is_openness", spec.gripper_is_openness);
  visit("unnorm_key", spec.unnorm_key);
}

bool is_sane_count(std::int64_t count) { return count >= 1 && count <= kLargestInGreeting; }

Json greeted_feature(const Feature& feature) {
  return {{"name", feature.name},
          {"dtype", feature.dtype},
          {"shape", feature.shape},
          {"names", feature.names}};
}

Feature feature_in_greeting(const Json& object, std::string_view source) {
  Feature feature{.name = json_get<std::string>(object, "name", source),
                  .dtype = json_get<std::string>(object, "dtype", source),
                  .shape = json_get<std::vector<std::int64_t>>(object, "shape", source),
                  .names = json_get<std::vector<std::string>>(object, "names", source)};
  if (feature.shape.size() > 3 || !std::ranges::all_of(feature.shape, is_sane_count)) {
    fail("{} gives {} the impossible shape {}.", source, feature.name, feature.shape);
  }
  return feature;
}

}  // namespace

Json greeting_of(const PolicySpec& spec) {
  Json own{{"version", kGreetingVersion}, {"release", version()}};
  visit_greeted_fields(spec, [&](const char* key, const auto& field) {
    if constexpr (requires { field.has_value(); }) {
      own[key] = field ? Json(*field) : Json();
    } else {
      own[key] = field;
    }
  });
  own["inputs"] = Json::array();
  for (const Feature& input : spec.inputs) own["inputs"].push_back(greeted_feature(input));
  own["action"] = greeted_feature(spec.action);
  std::vector<std::string> keys{"reset", "seed", "noise"};
  if (spec.chunks_in_real_time) keys.insert(keys.end(), {"inference_delay", "executed_steps"});
  if (!spec.unnorm_key.empty()) keys.emplace_back("unnorm_key");
  own["optional_keys"] = keys;
  return {{"sinew", own}};
}

std::optional<PolicySpec> spec_in_greeting(const Json& metadata, std::string_view source) {
  const auto own = metadata.find("sinew");
  if (own == metadata.end()) return std::nullopt;
  if (const int found = json_get<int>(*own, "version", source); found > kGreetingVersion) {
    fail("{} greets in format version {}, and this Sinew reads up to {}. Update Sinew.", source,
         found, kGreetingVersion);
  }
  PolicySpec spec;
  visit_greeted_fields(spec, [&]<class Field>(const char* key, Field& field) {
    field = json_get<Field>(*own, key, source);
  });
  for (const Json& input : json_get<std::vector<Json>>(*own, "inputs", source)) {
    spec.inputs.push_back(feature_in_greeting(input, source));
  }
  spec.action = feature_in_greeting(json_member(*own, "action", source), source);
  if (!is_sane_count(spec.chunk_size) || !is_sane_count(spec.n_action_steps) ||
      !is_sane_count(spec.history_steps.value_or(1)) || spec.n_action_steps > spec.chunk_size) {
    fail("{} gives an impossible chunk_size, n_action_steps or history_steps.", source);
  }
  return spec;
}

}  // namespace sinew
