#include "storage/sync_ledger.h"

#include <sys/stat.h>

#include <fstream>
#include <sstream>

#include "base/log.h"
#include "storage/checksum.h"
#include "storage/hub_cache.h"

namespace sinew {
namespace {

constexpr std::string_view kHeading = "version 1";
constexpr std::size_t kSpareLines = 1000;

std::uint64_t short_hash(std::string_view text) {
  Checksum hash(Checksum::Kind::kSha256);
  hash.add(text);
  return std::stoull(hash.finish().substr(0, 16), nullptr, 16);
}

std::uint64_t pair_of(const ObjectInfo& object, const fs::path& file) {
  return short_hash(object.key + '\0' + fs::absolute(file).lexically_normal().native());
}

std::uint64_t version_of(const ObjectInfo& object) {
  return short_hash(fmt::format("{} {}", object.size, object.etag));
}

std::string ledger_line(std::uint64_t pair, std::uint64_t version, std::uint64_t stamp) {
  return fmt::format("{:x} {:x} {:x}\n", pair, version, stamp);
}

}  // namespace

fs::path bucket_cache_folder(const ObjectStore& store, const StoreOptions& options) {
  const fs::path top =
      options.cache_dir.empty() ? user_cache_folder() / "sinew/buckets" : options.cache_dir;
  return fs::absolute(top).lexically_normal() / store.identity();
}

SyncLedger::SyncLedger(const ObjectStore& store, const StoreOptions& options)
    : path_(bucket_cache_folder(store, options) / "ledger") {
  std::ifstream file(path_);
  std::string line;
  const bool is_known = std::getline(file, line) && line == kHeading;
  std::size_t lines = 0;
  for (; is_known && std::getline(file, line); ++lines) {
    std::uint64_t pair = 0;
    Entry entry;
    if (std::istringstream(line) >> std::hex >> pair >> entry.version >> entry.stamp) {
      entries_[pair] = entry;
    }
  }
  if (is_known && lines < 2 * entries_.size() + kSpareLines) return;
  std::string text = fmt::format("{}\n", kHeading);
  for (const auto& [pair, entry] : entries_) text += ledger_line(pair, entry.version, entry.stamp);
  try {
    write_file(path_, text, Durability::kProcess);
  } catch (const Error& error) {
    log::debug("Unchanged files will be hashed again next time. {}", error.what());
  }
}

std::uint64_t SyncLedger::stamp_of(const fs::path& file) {
  struct stat status{};
  if (::stat(file.c_str(), &status) != 0) return 0;
  return short_hash(fmt::format("{} {} {} {} {}", status.st_size, status.st_mtim.tv_sec,
                                status.st_mtim.tv_nsec, status.st_ctim.tv_sec,
                                status.st_ctim.tv_nsec));
}

bool SyncLedger::has(const ObjectInfo& object, const fs::path& file) const {
  const auto found = entries_.find(pair_of(object, file));
  return found != entries_.end() && found->second.version == version_of(object) &&
         found->second.stamp == stamp_of(file);
}

bool SyncLedger::is_outdated(const ObjectInfo& object, const fs::path& file) const {
  const auto found = entries_.find(pair_of(object, file));
  return found != entries_.end() && found->second.version != version_of(object);
}

void SyncLedger::note(const ObjectInfo& object, const fs::path& file, std::uint64_t stamp) const {
  if (object.etag.empty() || stamp == 0) return;
  std::ofstream(path_, std::ios::app)
      << ledger_line(pair_of(object, file), version_of(object), stamp);
}

}  // namespace sinew
