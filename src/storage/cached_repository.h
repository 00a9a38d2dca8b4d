#pragma once

#include <optional>
#include <string>
#include <vector>

#include "base/files.h"
#include "storage/hub_repository.h"

namespace sinew::hub {

/// One repository's folder in huggingface_hub's cache:
///
///     models--OWNER--NAME/blobs/HASH             a file's content
///                         snapshots/COMMIT/PATH  a relative link to it
///                         refs/REVISION          the commit of a branch or a tag
///                         trees/COMMIT.json      the commit's listing
///     .locks/models--OWNER--NAME/HASH.lock       held by whoever downloads that content
class CachedRepository {
 public:
  /// An empty `root` is the one that the environment names.
  CachedRepository(const Repository& repository, const fs::path& root);

  [[nodiscard]] const fs::path& folder() const { return folder_; }
  [[nodiscard]] fs::path snapshot(const std::string& commit) const;
  [[nodiscard]] fs::path blob(const RemoteFile& file) const;
  [[nodiscard]] fs::path lock_file(const RemoteFile& file) const;

  /// The commit that a revision had when it was downloaded, if its snapshot is still there.
  [[nodiscard]] std::optional<std::string> commit_of(const std::string& revision) const;
  [[nodiscard]] std::vector<std::string> revisions() const;
  /// Unset if it was never stored, or is damaged.
  [[nodiscard]] std::optional<Listing> listing(const std::string& commit) const;
  /// The paths in a snapshot, without sizes or hashes.
  [[nodiscard]] Listing present_files(const std::string& commit) const;
  /// Those of `files` that the snapshot lacks, or has in another size.
  [[nodiscard]] Listing missing_files(const std::string& commit, Listing files) const;

  /// Creates the folders that a download writes to.
  void prepare(const std::string& commit) const;
  /// Makes a downloaded blob appear in a snapshot.
  void link(const std::string& commit, const std::string& path, const RemoteFile& file) const;
  /// These two only save later runs a request, so a cache that cannot be written is no error.
  void remember_commit(const std::string& revision, const std::string& commit) const;
  void remember_listing(const std::string& commit, const Listing& listing) const;

 private:
  fs::path folder_;
};

/// Whether `path` leads to a file of that size.
bool has_size(const fs::path& path, std::int64_t size);

}  // namespace sinew::hub
