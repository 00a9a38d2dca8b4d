#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "envs/assets.h"

namespace sinew::libero {

/// Names a task and its files. Nothing has been read yet.
struct TaskSource {
  /// "libero_object", or the stem of a user's own file.
  std::string suite;
  std::int64_t id = 0;
  /// The stem of the BDDL file.
  std::string name;
  /// Relative to `LiberoAssets::bddl_files` and `init_files` in the benchmark's tasks, and absolute
  /// in a user's own. There `init_file` is empty if none lies beside the BDDL file.
  fs::path bddl_file;
  fs::path init_file;
};

/// libero_spatial, libero_object, libero_goal, libero_10 and libero_90.
std::span<const std::string_view> suite_names();

/// The tasks of one entry of `--env.task`, which is a suite, a user's BDDL file, or a folder of
/// such files, numbered in the order of their names. `ids` chooses among them, in rising order and
/// once each; empty means all. An unknown suite or id is a `UsageError` that lists the real ones.
/// Needs no assets, so call it before they are downloaded.
std::vector<TaskSource> select_tasks(std::string_view suite, std::span<const std::int64_t> ids);

/// What LeRobot tells the policy in the task called `name`: its words, without the scene's.
std::string instruction_from_name(std::string_view name);

}  // namespace sinew::libero
