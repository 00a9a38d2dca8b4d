#pragma once

#include "base/json.h"

namespace sinew {

/// Reads a JSON object in one of Sinew's own formats. Fails if its `version` is above `newest`.
inline Json read_versioned_json(const fs::path& path, int newest) {
  Json object = read_json(path);
  if (const int version = json_get<int>(object, "version", path.string()); version > newest) {
    fail("{} has format version {}, and this Sinew reads up to {}. Update Sinew.", path, version,
         newest);
  }
  return object;
}

}  // namespace sinew
