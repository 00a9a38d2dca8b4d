#pragma once

#include <cstdint>
#include <functional>
#include <string>
#include <string_view>
#include <thread>
#include <vector>

#include "base/interrupt.h"
#include "storage/object_store.h"

namespace sinew {

struct SyncOptions {
  /// Only finds out what would be sent.
  bool dry_run = false;
  /// Chooses among a folder's files, by their paths from its top. Empty: all.
  std::function<bool(std::string_view)> wanted;
  std::stop_token stop;
  StoreOptions store = store_options();
};

struct SyncResult {
  /// The files that were sent, by their paths from the source's top, in order.
  std::vector<std::string> sent;
  std::int64_t sent_bytes = 0;
  std::int64_t unchanged = 0;
};

/// Copies a file, or the files of a folder, that `destination` lacks or has with other bytes: in
/// parallel, verified, and with a progress bar. Nothing is ever deleted. Fails if there is no such
/// source, and with the first file that cannot be copied; those that are done stay. A run folder is
/// copied as `storage/run_layout.h` describes.
SyncResult sync_down(const ObjectUrl& source, const fs::path& destination,
                     const SyncOptions& options = {});
SyncResult sync_up(const fs::path& source, const ObjectUrl& destination,
                   const SyncOptions& options = {});

/// What is at `source`: the objects in that folder, or else the one object of that name. Fails
/// within seconds if the bucket cannot be used.
std::vector<ObjectInfo> list_source(const ObjectStore& store, const ObjectUrl& source,
                                    const std::stop_token& stop);

/// `sync_down` for some objects of the folder `source`.
SyncResult sync_objects(const ObjectStore& store, const ObjectUrl& source,
                        const std::vector<ObjectInfo>& objects, const fs::path& destination,
                        const SyncOptions& options);

/// While it lives, SIGINT and SIGTERM stop its token instead of the process.
class StopOnSignal {
 public:
  StopOnSignal();

  [[nodiscard]] std::stop_token token() const { return signalled_.get_token(); }

 private:
  InterruptGuard guard_;
  std::stop_source signalled_;
  std::jthread watcher_;
};

}  // namespace sinew
