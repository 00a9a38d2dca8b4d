#pragma once

#include <cstdint>
#include <optional>
#include <unordered_map>

#include "storage/object_store.h"

namespace sinew {

/// The folder of all that is cached of one bucket.
fs::path bucket_cache_folder(const ObjectStore& store, const StoreOptions& options);

/// Remembers which files were found equal to which objects, so that neither is read again until one
/// of them changes. It is only a short cut: where it cannot be written, or is lost, files are
/// hashed. Thread-safe, and several processes may share it.
class SyncLedger {
 public:
  SyncLedger(const ObjectStore& store, const StoreOptions& options);

  /// Changes whenever the file does. 0 if there is none.
  static std::uint64_t stamp_of(const fs::path& file);

  /// Whether both are as they were when they were noted, before this ledger was opened.
  [[nodiscard]] bool has(const ObjectInfo& object, const fs::path& file) const;
  /// Whether the file was noted for an earlier version of the object.
  [[nodiscard]] bool is_outdated(const ObjectInfo& object, const fs::path& file) const;
  /// `stamp` is from when the file had the object's bytes.
  void note(const ObjectInfo& object, const fs::path& file, std::uint64_t stamp) const;

 private:
  struct Entry {
    std::uint64_t version = 0;
    std::uint64_t stamp = 0;
  };

  fs::path path_;
  std::unordered_map<std::uint64_t, Entry> entries_;
};

}  // namespace sinew
