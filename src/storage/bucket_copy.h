#pragma once

#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "storage/object_store.h"

namespace sinew {

/// A file or folder of a bucket as it was when this was made, and its copy in this machine's cache.
/// The cache repeats the bucket's tree, so a copy's neighbours lie where they do in the bucket.
class BucketCopy {
 public:
  /// Lists it, and fails if it is not there. `what` says where the URL came from: "--policy.path".
  BucketCopy(std::string_view url, std::string_view what);

  /// Makes sure of the files that these patterns choose, as in HubRequest, or of all, and returns
  /// the copy's path. One process of a machine downloads while the others wait. Copies of objects
  /// that have been deleted or replaced are removed.
  fs::path fetch(const std::vector<std::string>& patterns = {}) const;

  [[nodiscard]] bool is_file() const { return objects_.front().key == url_.key; }

 private:
  [[nodiscard]] std::vector<ObjectInfo> choose(const std::vector<std::string>& patterns) const;
  void remove_stale_files() const;

  ObjectUrl url_;
  ObjectStore store_;
  std::vector<ObjectInfo> objects_;
  /// If it is a run, those of its checkpoints.
  std::map<std::string, std::string> links_;
  fs::path cache_;
  fs::path path_;
};

/// Fetches those of these files that exist. They are named from the folder that holds `url`, and
/// may start with "../".
void fetch_neighbours(std::string_view url, const std::vector<std::string>& names);

/// `path` itself, or if it is a URL the path of a whole copy.
fs::path fetch_if_in_bucket(const fs::path& path, std::string_view what);

/// `fs::absolute`, which leaves a URL as it is.
fs::path absolute_or_url(const fs::path& path);

/// The URL of a path in a copy that this process has fetched, and any other path as it is. What is
/// saved for other machines must name that.
std::string url_or_path(const fs::path& path);

}  // namespace sinew
