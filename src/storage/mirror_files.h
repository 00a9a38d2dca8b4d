#pragma once

#include <atomic>
#include <cstdint>
#include <functional>
#include <map>
#include <mutex>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "storage/mirror.h"
#include "storage/object_store.h"

namespace sinew {

/// Sends a folder's new and changed files, and deletes nothing. Links, pipes, locks and what is
/// called `.NAME.tmp` stay behind. A file's name is its path from the folder's top.
class FolderUploader final : public Uploader {
 public:
  struct Settings {
    fs::path folder;
    ObjectUrl url;
    /// Whether a file, or a folder with all in it, is left out. Empty: none is.
    std::function<bool(const std::string& name)> skips;
    /// The one link that is followed, if it is a link.
    std::string followed_link;
  };

  explicit FolderUploader(Settings settings);

  /// A file that cannot be sent fails the call only once the others have gone.
  bool send_changes(const std::stop_token& stop) override;
  [[nodiscard]] std::int64_t sent_bytes() const override { return sent_bytes_; }

  /// The files in the folder `name`, and in its folders.
  [[nodiscard]] std::vector<std::string> files_in(const std::string& name);
  /// Sends `source` as `name`, unless the bucket has those bytes or there is no such file.
  /// Thread-safe.
  void send(const std::string& name, const fs::path& source, const std::stop_token& stop);
  /// The same for many, each a name and its source.
  void send(const std::vector<std::pair<std::string, fs::path>>& files,
            const std::stop_token& stop);
  /// For an object that was deleted.
  void forget(const std::string& name);

 private:
  /// Differs once a file has been written or replaced.
  struct Stamp {
    std::uint64_t inode = 0;
    std::int64_t bytes = 0;
    std::int64_t modified_ns = 0;

    static std::optional<Stamp> of(const fs::path& file);
    bool operator==(const Stamp&) const = default;
  };
  struct Sent {
    Stamp stamp;
    ObjectInfo object;
  };

  [[nodiscard]] std::optional<Sent> last_sent(const std::string& name);

  Settings settings_;
  ObjectStore store_;
  /// It gives up soon, so that an outage is reported soon.
  ObjectStore hasty_store_;
  std::int64_t started_ns_;
  bool has_met_link_ = false;
  std::atomic<std::int64_t> sent_bytes_ = 0;
  std::mutex mutex_;
  std::map<std::string, Sent> sent_;
};

/// The bucket of `url`, tried for seconds only: for requests that cost nothing to make again.
ObjectStore hasty_store(const ObjectUrl& url);

}  // namespace sinew
