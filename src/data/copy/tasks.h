#pragma once

#include <map>
#include <span>
#include <string>
#include <vector>

#include "data/copy/copy.h"

namespace sinew {

/// Every place in which an episode names a task, after `CopySettings::retask`.
struct EpisodeTasks {
  /// One for each frame.
  std::vector<std::string> of_frames;
  /// The same for each of `CopySource::task_columns` that is kept.
  std::map<std::string, std::vector<std::string>> of_columns;
  /// For the list of episodes.
  std::vector<std::string> listed;
};

EpisodeTasks episode_tasks(const CopySource& source, const Episode& episode,
                           const CopySettings& settings);

/// The copy's list of tasks, as LeRobot makes it: a source that is copied whole gives all of its
/// own, in order, and any other only those in use. After `retask` they are sorted.
std::vector<std::string> task_list(std::span<const Selection> selections,
                                   const CopySettings& settings);

}  // namespace sinew
