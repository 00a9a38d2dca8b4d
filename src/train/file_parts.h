#pragma once

#include <cstdint>
#include <span>
#include <string_view>

#include "base/files.h"

namespace sinew {

/// A sum in which every byte is weighted by its place in the file. A file's is the sum of its
/// parts' however it is divided, so processes can each work out that of their own. Zeros add
/// nothing.
std::uint64_t checksum_of(std::string_view bytes, std::int64_t offset);

/// A file that is read or written at any place, also by several processes at once.
class OpenFile {
 public:
  enum class Use : std::uint8_t { kRead, kWrite };

  /// It must exist. A folder can be opened for reading, to sync it.
  OpenFile(fs::path path, Use use);
  /// A new one that reads as `bytes` zeros, in a folder that is created if need be.
  static void create(const fs::path& path, std::int64_t bytes);
  ~OpenFile();
  OpenFile(const OpenFile&) = delete;
  OpenFile& operator=(const OpenFile&) = delete;

  /// Fails if the file ends first.
  void read(std::int64_t offset, std::span<char> bytes) const;
  /// The checksum of what lies from `begin` to `end`.
  [[nodiscard]] std::uint64_t checksum(std::int64_t begin, std::int64_t end) const;
  void write(std::int64_t offset, std::string_view bytes) const;
  /// Returns once what was written is on the disk.
  void sync() const;

 private:
  OpenFile(fs::path path, int flags);

  fs::path path_;
  int descriptor_;
};

}  // namespace sinew
