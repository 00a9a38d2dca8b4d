#pragma once

#include <cstddef>
#include <memory>
#include <string>
#include <vector>

#include "base/files.h"

namespace sinew {

/// Reads a ZIP archive, such as a wheel or a file of `torch.save`. One thread at a time.
class ZipFile {
 public:
  explicit ZipFile(const fs::path& path);

  /// Of its files, without the folders.
  [[nodiscard]] const std::vector<std::string>& names() const { return names_; }
  /// One file, checked against its CRC. Fails if it is missing or larger than `max_bytes`.
  [[nodiscard]] std::string read(const std::string& name, std::size_t max_bytes) const;

 private:
  fs::path path_;
  std::shared_ptr<void> archive_;
  std::vector<std::string> names_;
};

}  // namespace sinew
