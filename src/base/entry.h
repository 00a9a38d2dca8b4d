#pragma once

#include <filesystem>
#include <system_error>

namespace sinew {

/// Whether a folder lists this name. Unlike `exists` it counts a broken link, such as a file that
/// was never fetched, so that the reader which follows can say what is wrong with it.
inline bool entry_exists(const std::filesystem::path& path) {
  std::error_code ignored;
  return std::filesystem::exists(std::filesystem::symlink_status(path, ignored));
}

}  // namespace sinew
