#pragma once

#include <cstddef>

#include "base/files.h"

/// A run in a bucket is read from a copy in the cache that holds only what the page shows.
namespace sinew::report {

/// Fetches the files that `read_run` reads, and returns the copy's folder.
fs::path fetch_run(const fs::path& url);

/// Fetches a video of such a copy, if it exists. False if it is over the budget, and was left
/// there. Any other path needs nothing.
bool fetch_video(const fs::path& path, std::size_t budget_bytes);

}  // namespace sinew::report
