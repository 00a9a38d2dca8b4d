#pragma once

#include <string>

#include "base/files.h"

namespace sinew {

inline constexpr const char* kKeyVariable = "SINEW_API_KEY";

/// The key that a policy server and its clients share: that in `file` if one is named, or else in
/// `SINEW_API_KEY`, or "". The log hides it from then on.
std::string read_api_key(const fs::path& file);

}  // namespace sinew
