#include "storage/s3/digest.h"

#define XXH_INLINE_ALL
#include <xxhash.h>

#include <cstdlib>

#include "base/text.h"

namespace sinew {
namespace s3 {
namespace {

constexpr std::int64_t kMostParts = 10'000;
constexpr std::int64_t kHashBufferBytes = std::int64_t{256} << 10U;
constexpr std::size_t kMd5Digits = 32;

}  // namespace

Parts Parts::chosen(std::int64_t total_bytes, const StoreOptions& options) {
  Parts parts{total_bytes, std::int64_t{options.part_size_mb} << 20U};
  while (parts.part_bytes * kMostParts < total_bytes) parts.part_bytes *= 2;
  return parts;
}

Parts Parts::of_digest(const ObjectInfo& object) {
  const std::int64_t whole = std::max<std::int64_t>(object.size, 1);
  const std::size_t slash = object.sha256.find('/');
  if (slash == std::string::npos) return {object.size, whole};
  const std::int64_t named = std::strtoll(object.sha256.substr(slash + 1).c_str(), nullptr, 10);
  return {object.size, std::min(std::max(named, kSmallestPart), whole)};
}

std::string Parts::digest(std::span<const std::string> hashes) const {
  if (hashes.size() == 1) return hashes.front();
  Checksum all(Checksum::Kind::kSha256);
  for (const std::string& hash : hashes) all.add(hash);
  return fmt::format("{}/{}", all.finish(), part_bytes);
}

QuickHash::QuickHash() : state_(std::make_shared<XXH3_state_t>()) {
  XXH3_128bits_reset(static_cast<XXH3_state_t*>(state_.get()));
}

void QuickHash::add(std::string_view bytes) {
  XXH3_128bits_update(static_cast<XXH3_state_t*>(state_.get()), bytes.data(), bytes.size());
}

std::string QuickHash::finish() const {
  const XXH128_hash_t hash = XXH3_128bits_digest(static_cast<XXH3_state_t*>(state_.get()));
  return fmt::format("{:016x}{:016x}", hash.high64, hash.low64);
}

std::string QuickHash::of_parts(std::span<const std::string> hashes) {
  QuickHash all;
  for (const std::string& hash : hashes) all.add(hash);
  return all.finish();
}

void read_unless_shrunk(const FileReader& file, std::int64_t offset, std::span<char> bytes) {
  try {
    file.read(offset, bytes);
  } catch (const Error&) {
    if (file.size() >= offset + std::ssize(bytes)) throw;
    throw StoreError(StoreFault::kChanged,
                     fmt::format("{} shrank while it was read.", file.path()));
  }
}

void read_range(const FileReader& file, std::int64_t offset, std::int64_t size,
                const std::stop_token& stop, const std::function<void(std::string_view)>& take) {
  std::vector<char> buffer(std::min(size, kHashBufferBytes));
  for (std::int64_t done = 0; done < size; done += kHashBufferBytes) {
    if (stop.stop_requested()) fail_as_cancelled();
    const std::span piece = std::span(buffer).first(std::min(size - done, kHashBufferBytes));
    read_unless_shrunk(file, offset + done, piece);
    take({piece.data(), piece.size()});
  }
}

std::string hash_range(const FileReader& file, std::int64_t offset, std::int64_t size,
                       Checksum::Kind kind, const std::stop_token& stop) {
  Checksum hash(kind);
  read_range(file, offset, size, stop, [&](std::string_view bytes) { hash.add(bytes); });
  return hash.finish();
}

PartHashes hash_parts(Client& client, const FileReader& file, const Parts& parts,
                      const std::stop_token& stop) {
  PartHashes hashes;
  hashes.sha256.resize(parts.count());
  hashes.quick.resize(parts.count());
  client.for_each(parts.count(), stop, [&](std::size_t i, const std::stop_token& token) {
    Checksum sha256(Checksum::Kind::kSha256);
    QuickHash quick;
    read_range(file, parts.offset(i), parts.size(i), token, [&](std::string_view bytes) {
      sha256.add(bytes);
      quick.add(bytes);
    });
    hashes.sha256[i] = sha256.finish();
    hashes.quick[i] = quick.finish();
  });
  return hashes;
}

std::string md5_in_etag(const HttpResponse& response) {
  const std::string etag = lower_case(without_quotes(response.header("etag")));
  const bool is_encrypted = std::ranges::any_of(response.headers, [](const auto& header) {
    return header.first.find("server-side-encryption") != std::string::npos;
  });
  const bool is_md5 =
      etag.size() == kMd5Digits && etag.find_first_not_of("0123456789abcdef") == std::string::npos;
  return is_md5 && !is_encrypted ? etag : "";
}

}  // namespace s3

std::string file_sha256(const fs::path& file, const StoreOptions& options) {
  const FileReader reader(file);
  const auto parts = s3::Parts::chosen(reader.size(), options);
  std::vector<std::string> hashes(parts.count());
  for (std::size_t i = 0; i < hashes.size(); ++i) {
    hashes[i] = s3::hash_range(reader, parts.offset(i), parts.size(i), Checksum::Kind::kSha256, {});
  }
  return parts.digest(hashes);
}

}  // namespace sinew
