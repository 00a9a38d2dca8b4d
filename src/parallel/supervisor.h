#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "parallel/launch.h"

namespace sinew {

/// Starts this program `launch.ranks_to_start` times with `command` (its whole argv) and with
/// `variables` ("NAME=value") added, and waits for all. SIGINT and SIGTERM are passed on. When one
/// rank fails, the others get a moment to end and are then killed. They also end if this process
/// is killed.
Outcome supervise(Launch launch, const std::vector<std::string>& command,
                  const std::vector<std::string>& variables = {});

/// Logs a job's last message, or leaves its printing to the supervisor, which prints one for its
/// node.
void report_failure(const Launch& launch, std::string_view message);

/// Tells the supervisor, if any, where to write why a rank has died.
void report_log_folder(const Launch& launch, const fs::path& folder);

}  // namespace sinew
