#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "base/json.h"
#include "data/dataset.h"

namespace sinew {

/// What any edit may change on the way.
struct EditSettings {
  /// Features, or columns of the list of episodes.
  std::vector<std::string> removed;
  /// The first of these that applies gives a frame's task: by episode, by old task, or for all.
  std::map<std::int64_t, std::string> episode_tasks;
  std::map<std::string, std::string> task_replacements;
  std::string new_task;
  std::optional<std::string> robot_type;
  /// In place of the sources'. No frame is added or dropped.
  std::optional<double> fps;
};

/// A dataset to be written.
struct EditTarget {
  fs::path folder;
  /// For each source, the episodes that it gives.
  std::vector<std::vector<std::int64_t>> episodes;
};

/// Writes each target as `copy_episodes` does, into a folder that must be new or empty and lie in
/// no source. They appear together, after having been read back, or not at all.
void edit_datasets(std::span<const Dataset* const> sources, std::span<const EditTarget> targets,
                   const EditSettings& settings = {});

/// Those of `episodes` that remain. Fails if one of `deleted` is not among them, or none remains.
std::vector<std::int64_t> episodes_without(std::span<const std::int64_t> episodes,
                                           std::span<const std::int64_t> deleted);

struct NamedSplit {
  std::string name;
  std::vector<std::int64_t> episodes;
};

/// Reads LeRobot's map from names to lists of episodes, or to fractions. Fractions take episodes in
/// order, rounding down, and the last takes all that are left.
std::vector<NamedSplit> resolve_splits(std::span<const std::int64_t> episodes, const Json& splits);

}  // namespace sinew
