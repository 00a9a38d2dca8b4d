#pragma once

#include <span>

#include "base/json.h"
#include "envs/libero/task.h"

namespace sinew::libero {

/// A hash for each of a user's own tasks, by "SUITE/NAME", of all that its episodes depend on. In
/// the results it tells an edited task from the one that was scored before. Comments, spacing and
/// the file's place do not count.
Json own_task_fingerprints(std::span<const Task> tasks);

}  // namespace sinew::libero
