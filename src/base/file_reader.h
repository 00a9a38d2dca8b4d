#pragma once

#include <cstdint>
#include <span>

#include "base/files.h"

namespace sinew {

/// Reads parts of a file. Unlike a memory map it adds nothing to the process's memory, and a file
/// that shrinks gives an error, not a signal. Thread-safe.
class FileReader {
 public:
  /// Fails as `require_file` does if the file cannot be opened.
  explicit FileReader(fs::path path);
  ~FileReader();
  FileReader(const FileReader&) = delete;
  FileReader& operator=(const FileReader&) = delete;

  [[nodiscard]] const fs::path& path() const { return path_; }
  [[nodiscard]] std::int64_t size() const;
  /// Fills all of `bytes`, or fails naming the file and the offset.
  void read(std::int64_t offset, std::span<char> bytes) const;
  /// Lets the system fetch a part that is about to be read, without waiting for it.
  void announce(std::int64_t offset, std::int64_t size) const;

 private:
  fs::path path_;
  int descriptor_;
};

/// How many files this process may have open.
std::int64_t open_file_limit();

}  // namespace sinew
