#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <string_view>

namespace sinew {

/// A running hash, for checking downloads.
class Checksum {
 public:
  enum class Kind : std::uint8_t { kMd5, kSha1, kSha256 };

  explicit Checksum(Kind kind);

  void add(std::string_view bytes);
  /// The hash in lower-case hexadecimal. Nothing can be added afterwards.
  std::string finish();

 private:
  std::shared_ptr<void> state_;
};

}  // namespace sinew
