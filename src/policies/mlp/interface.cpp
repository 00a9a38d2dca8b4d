#include "policies/mlp/interface.h"

#include <cmath>

#include "base/versioned.h"
#include "policies/mlp/config.h"
#include "policies/policy_features.h"

namespace sinew::mlp {
namespace {

constexpr const char* kInterfaceFile = "policy_interface.json";
constexpr int kInterfaceVersion = 1;

}  // namespace

std::int64_t Interface::input_size() const {
  std::int64_t size = 0;
  for (const Feature& input : inputs) size += input.value_count();
  return size;
}

PolicySpec Interface::spec() const {
  return {.type = kType,
          .inputs = inputs,
          .action = {.name = kAction, .shape = {action_size}},
          .rename_map = rename_map,
          .reads_instruction = false,
          .masks_absent_cameras = false};
}

void Interface::check(std::string_view source) const {
  const auto fits = [](std::int64_t size) { return size >= 1 && size <= kWidestLayer; };
  for (const Feature& input : inputs) {
    if (!input.is_camera() && !input.shape.empty() && fits(input.value_count())) continue;
    fail("An mlp policy reads vectors of 1 to {} values, and \"{}\" of {} has the shape {}.",
         kWidestLayer, input.name, source, input.shape);
  }
  if (!fits(input_size()) || !fits(action_size)) {
    fail(
        "{} has {} values of observation, apart from cameras, and {} of action. An mlp policy "
        "takes 1 to {} of each.",
        source, input_size(), action_size, kWidestLayer);
  }
  const auto [low, high] = action_range;
  if (low < high && std::isfinite(static_cast<float>(std::abs(low) + std::abs(high)))) return;
  fail("The actions of {} range from {} to {}. An mlp policy needs a finite range.", source, low,
       high);
}

Json Interface::to_json() const {
  return {{"input_features", features_to_json(inputs)},
          {"action_size", action_size},
          {"action_range", action_range},
          {"rename_map", rename_map}};
}

Interface Interface::from_json(const Json& object, std::string_view source) {
  Interface interface{
      .inputs = features_from_json(json_member(object, "input_features", source), source),
      .action_size = json_get<std::int64_t>(object, "action_size", source),
      .action_range = json_get<std::array<double, 2>>(object, "action_range", source),
      .rename_map = json_get_or(object, "rename_map", RenameMap{}, source)};
  interface.check(source);
  return interface;
}

Interface Interface::read(const fs::path& folder) {
  const fs::path path = folder / kInterfaceFile;
  return from_json(read_versioned_json(path, kInterfaceVersion), path.string());
}

void Interface::write(const fs::path& folder) const {
  Json values{{"version", kInterfaceVersion}};
  values.update(to_json());
  write_json(folder / kInterfaceFile, values);
}

}  // namespace sinew::mlp
