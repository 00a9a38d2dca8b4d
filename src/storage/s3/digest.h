#pragma once

#include <algorithm>
#include <cstdint>
#include <span>
#include <stop_token>
#include <string>
#include <vector>

#include "base/file_reader.h"
#include "storage/checksum.h"
#include "storage/s3/client.h"

namespace sinew::s3 {

/// S3 allows no smaller part, so no object up to this size has several.
constexpr std::int64_t kSmallestPart = std::int64_t{5} << 20U;

/// How an object is cut. Even an empty one has one part.
struct Parts {
  std::int64_t total_bytes = 0;
  std::int64_t part_bytes = 1;

  /// As the options say, or larger where that would make more than S3's 10,000.
  static Parts chosen(std::int64_t total_bytes, const StoreOptions& options);
  /// Those that the object's digest was computed over.
  static Parts of_digest(const ObjectInfo& object);

  [[nodiscard]] std::size_t count() const {
    return std::max<std::int64_t>(1, (total_bytes + part_bytes - 1) / part_bytes);
  }
  [[nodiscard]] std::int64_t offset(std::size_t part) const {
    return static_cast<std::int64_t>(part) * part_bytes;
  }
  [[nodiscard]] std::int64_t size(std::size_t part) const {
    return std::min(part_bytes, total_bytes - offset(part));
  }
  /// What `file_sha256` describes, from each part's SHA-256.
  [[nodiscard]] std::string digest(std::span<const std::string> hashes) const;
};

/// A running XXH3 of 128 bits. It finds damage as well as SHA-256 does, in a tenth of the time, so
/// large downloads are checked with it.
class QuickHash {
 public:
  QuickHash();

  void add(std::string_view bytes);
  [[nodiscard]] std::string finish() const;

  /// An object's, from those of its parts.
  static std::string of_parts(std::span<const std::string> hashes);

 private:
  std::shared_ptr<void> state_;
};

/// Holds the object's `QuickHash::of_parts`.
constexpr const char* kQuickHashHeader = "x-amz-meta-sinew-xxh3";

/// Fills `bytes` from `offset` on, or fails with kChanged if the file has shrunk.
void read_unless_shrunk(const FileReader& file, std::int64_t offset, std::span<char> bytes);

/// Hands that range to `take` piece by piece.
void read_range(const FileReader& file, std::int64_t offset, std::int64_t size,
                const std::stop_token& stop, const std::function<void(std::string_view)>& take);

std::string hash_range(const FileReader& file, std::int64_t offset, std::int64_t size,
                       Checksum::Kind kind, const std::stop_token& stop);

struct PartHashes {
  std::vector<std::string> sha256;
  std::vector<std::string> quick;
};

/// On the client's threads.
PartHashes hash_parts(Client& client, const FileReader& file, const Parts& parts,
                      const std::stop_token& stop);

/// The object's MD5, if its ETag is that. Those of parts and of encrypted objects are not.
std::string md5_in_etag(const HttpResponse& response);

}  // namespace sinew::s3
