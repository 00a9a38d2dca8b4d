#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "data/options.h"
#include "data/rlds/folder.h"
#include "data/rlds/schema.h"

namespace sinew::rlds {

/// What training makes of a dataset's stored features. docs/rlds.md describes each key, and the
/// default changes nothing.
struct Mapping {
  int version = 1;
  /// From a camera's new name to its stored one. Null keeps all.
  Json cameras;
  Composition composition;
  std::string task;
  std::int64_t drop_first_steps = 0;
  std::int64_t action_from_state = 0;
  std::string gripper = "as_is";
  std::string openvla_gripper = "as_is";
  std::vector<bool> action_mask;
  std::string statistics_split;
  std::string robot_type;
  std::optional<double> fps;

  /// No key: the name of the built-in transform or of the file, for messages.
  std::string origin;

  void describe(Options& options);
  /// The version, and whatever differs from the default.
  [[nodiscard]] Json to_json() const;
};

/// The built-in transform that has the dataset's name.
std::optional<Mapping> standard_mapping(const Folder& folder, const Schema& schema);
/// What OpenVLA calls the dataset.
std::string dataset_name(const Folder& folder);

/// `choice` is a map of the keys, a built-in transform's name, or a JSON or YAML file.
Mapping read_mapping(const Json& choice);
/// `choice`, with a file's contents in place of its name.
Json self_contained(const Json& choice);

/// A guess from the features' names.
Mapping propose_mapping(const Schema& schema);
/// The text that is the task unless a mapping names another, or null.
const Leaf* usual_task(const Schema& schema);

}  // namespace sinew::rlds
