#pragma once

#include <string>

#include "storage/cached_repository.h"
#include "storage/hub_repository.h"

namespace sinew::hub {

/// Brings `files` into a commit's snapshot, several at once. Each is checked against its hash
/// before it appears. What a failure or Ctrl-C leaves half done is continued by the next call.
void download_files(const Repository& repository, const CachedRepository& cache,
                    const std::string& commit, const Listing& files);

}  // namespace sinew::hub
