#pragma once

#include <cstdint>
#include <functional>
#include <string_view>

#include "base/log.h"

// What a process needs of the log, the progress bars and the signals when it is one of many ranks.
namespace sinew {

namespace log {

/// Only what `filter` accepts goes to stderr; the status line counts as an info. An empty one
/// accepts everything. It must not log.
using Filter = std::function<bool(Level, std::string_view)>;
void set_filter(Filter filter);

}  // namespace log

/// Shows that long work is getting somewhere, as `Progress::advance` does, so that ranks which wait
/// for this one do not take it for stuck.
void note_activity();
std::int64_t activity_count();

/// Does what a SIGTERM would under an `InterruptGuard`, and without one nothing.
void request_stop();

}  // namespace sinew
