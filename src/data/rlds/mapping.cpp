#include "data/rlds/mapping.h"

#include <algorithm>
#include <array>

#include "base/text.h"
#include "data/dataset_view.h"
#include "data/rlds/gripper.h"

namespace sinew::rlds {
namespace {

constexpr int kMappingVersion = 1;

/// A pose of six values, and a gripper that is not normalised. OpenVLA takes its statistics from
/// all splits.
Mapping end_effector_mapping() {
  return {.action_mask = {true, true, true, true, true, true, false}, .statistics_split = "all"};
}

/// The first step's action is all zeros, and the movement that is learnt is the one that happened.
Mapping bridge_mapping() {
  Mapping mapping = end_effector_mapping();
  mapping.composition.state = {"observation.state[:6]", "observation.state[-1]"};
  mapping.drop_first_steps = 1;
  mapping.action_from_state = 6;
  mapping.robot_type = "widowx";
  mapping.fps = 5;
  return mapping;
}

Mapping bridge_orig() {
  Mapping mapping = bridge_mapping();
  mapping.cameras = {{"image_0", "image_0"}};
  mapping.composition.action = {"action[:6]", "action[-1]"};
  mapping.gripper = "binarize";
  return mapping;
}

Mapping bridge_oxe() {
  Mapping mapping = bridge_mapping();
  mapping.cameras = {{"image", "image"}};
  mapping.composition.action = {"action.world_vector", "action.rotation_delta",
                                "action.open_gripper"};
  mapping.task = "observation.natural_language_instruction";
  return mapping;
}

/// The cameras get the simulator's names. The stored gripper is the simulator's too: -1 opens.
Mapping libero() {
  Mapping mapping = end_effector_mapping();
  mapping.cameras = {{"image", "image"}, {"image2", "wrist_image"}};
  mapping.composition = {.state = {"observation.state[:6]", "observation.state[-2:]"},
                         .action = {"action[:6]", "action[-1]"}};
  mapping.openvla_gripper = "clip_and_invert";
  mapping.robot_type = "panda";
  mapping.fps = 20;
  return mapping;
}

std::optional<Mapping> built_in(std::string_view name) {
  std::optional<Mapping> mapping;
  if (name == "bridge_orig" || name == "bridge_dataset") mapping = bridge_orig();
  if (name == "bridge_oxe") mapping = bridge_oxe();
  if (name == "libero" || (name.starts_with("libero_") && name.ends_with("_no_noops"))) {
    mapping = libero();
  }
  if (mapping) mapping->origin = fmt::format("the built-in transform {}", name);
  return mapping;
}

bool names_any(std::string_view name, std::initializer_list<std::string_view> words) {
  const std::string lower = lower_case(name);
  return std::ranges::any_of(
      words, [&](std::string_view word) { return lower.find(word) != std::string::npos; });
}

/// The position first and the gripper last, as OpenVLA's datasets have them.
std::vector<std::string> proposed_vector(const Features& numbers, const char* target) {
  if (find_feature(numbers, target) != nullptr) return {target};
  // Open X-Embodiment often has a dictionary of the parts. A mobile base's are left to the user.
  std::vector<std::string> columns = feature_names(numbers);
  std::erase_if(columns, [&](const std::string& name) {
    return !name.starts_with(fmt::format("{}.", target)) || names_any(name, {".base_"});
  });
  if (columns.empty()) columns = propose_columns(numbers, target);
  std::ranges::stable_sort(columns, {}, [](const std::string& name) {
    return names_any(name, {"gripper"}) ? 2 : names_any(name, {"rot", "orient"}) ? 1 : 0;
  });
  return columns;
}

}  // namespace

void Mapping::describe(Options& options) {
  options.add("version", version, "").at_least(1);
  options.add("cameras", cameras, "");
  composition.describe(options);
  options.add("task", task, "");
  options.add("drop_first_steps", drop_first_steps, "").at_least(0).at_most(1e6);
  options.add("action_from_state", action_from_state, "").at_least(0);
  options.add("gripper", gripper, "").one_of(gripper_rule_names());
  options.add("openvla_gripper", openvla_gripper, "").one_of(gripper_rule_names());
  options.add("action_mask", action_mask, "");
  options.add("statistics_split", statistics_split, "");
  options.add("robot_type", robot_type, "");
  options.add("fps", fps, "").above(0).at_most(1e6);
}

Json Mapping::to_json() const {
  const auto values_of = [](Mapping mapping) {
    Options options;
    mapping.describe(options);
    return options.to_json();
  };
  const Json all = values_of(*this);
  const Json defaults = values_of({});
  Json changed{{"version", version}};
  for (const auto& [key, value] : all.items()) {
    if (value != defaults[key]) changed[key] = value;
  }
  return changed;
}

std::optional<Mapping> standard_mapping(const Folder& folder, const Schema& schema) {
  const std::string name = dataset_name(folder);
  // Open X-Embodiment publishes its copy under the bare name.
  if (name == "bridge" && schema.find("action.world_vector") != nullptr) {
    return built_in("bridge_oxe");
  }
  return name == "libero" ? std::nullopt : built_in(name);
}

std::string dataset_name(const Folder& folder) {
  const bool is_known = folder.folder_name != "libero" && built_in(folder.folder_name);
  return is_known ? folder.folder_name : folder.stated_name;
}

Mapping read_mapping(const Json& choice) {
  Mapping mapping{.origin = choice.is_string() ? choice.get<std::string>() : "--dataset.mapping"};
  Options options;
  mapping.describe(options);
  if (std::error_code error; !choice.is_string()) {
    options.apply(choice, mapping.origin);
  } else if (const std::optional<Mapping> known = built_in(mapping.origin)) {
    return *known;
  } else if (fs::is_regular_file(options_detail::expand_home(mapping.origin), error)) {
    options.parse(std::array{"--config_path=" + mapping.origin});
    if (!options.given("version") && mapping.to_json().size() == 1) {
      fail_usage("{} maps nothing. `sinew dataset info` proposes what it could hold.",
                 mapping.origin);
    }
  } else {
    fail_usage(
        "--dataset.mapping is \"{}\", and there is no such file. Name one, or one of: auto, "
        "stored, "
        "bridge_orig, bridge_oxe, libero.",
        mapping.origin);
  }
  if (mapping.version > kMappingVersion) {
    fail("{} has format version {}, and this Sinew reads up to {}. Update Sinew.", mapping.origin,
         mapping.version, kMappingVersion);
  }
  return mapping;
}

Json self_contained(const Json& choice) {
  if (!choice.is_string() || choice == kAutomaticMapping || choice == kStoredMapping ||
      built_in(choice.get<std::string>())) {
    return choice;
  }
  return read_mapping(choice).to_json();
}

Mapping propose_mapping(const Schema& schema) {
  constexpr std::int64_t kLongestVector = 64;
  Mapping mapping{.cameras = Json::object()};
  Features numbers;
  const Leaf* task = usual_task(schema);
  for (const Leaf& leaf : schema.leaves) {
    const std::string& name = leaf.feature.name;
    if (leaf.storage == Storage::kText) {
      if (task == nullptr && names_any(name, {"instruction", "language", "task", "prompt"})) {
        task = &leaf;
      }
    } else if (leaf.feature.is_camera()) {
      if (!name.starts_with(kCameraPrefix) || leaf.channels == 1) continue;
      mapping.cameras[name.substr(kCameraPrefix.size())] = name.substr(kCameraPrefix.size());
    } else if (!leaf.is_of_episode && leaf.feature.value_count() <= kLongestVector &&
               !names_any(name, {"embedding", "instruction", "terminate"})) {
      numbers.push_back(leaf.feature);
    }
  }
  mapping.composition = {.state = proposed_vector(numbers, kState),
                         .action = proposed_vector(numbers, kAction)};
  if (task != nullptr) mapping.task = task->feature.name;
  return mapping;
}

const Leaf* usual_task(const Schema& schema) {
  for (const char* name : {"language_instruction", "observation.natural_language_instruction"}) {
    const Leaf* leaf = schema.find(name);
    if (leaf != nullptr && leaf->storage == Storage::kText) return leaf;
  }
  return nullptr;
}

}  // namespace sinew::rlds
