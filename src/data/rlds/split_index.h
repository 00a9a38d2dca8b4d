#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include "data/lru_cache.h"
#include "data/rlds/index_part.h"

namespace sinew::rlds {

struct IndexSettings {
  /// Holds the indices of all datasets. Empty: `sinew/rlds` in the user's cache folder.
  fs::path cache;
  /// Reads every shard again, and so checks every record.
  bool renews = false;
  std::int64_t open_shards = 256;
};

/// Random access to the steps of a split. Thread-safe.
class SplitIndex {
 public:
  /// Indexes the shards that are new or have changed in size or time, on ATen's threads. Processes
  /// that do so at once share the work, and one that is interrupted loses a shard for each thread.
  /// Nothing is written beside the dataset. The split and the layout must outlive this.
  SplitIndex(const Folder& folder, const Split& split, const RowLayout& layout,
             const IndexSettings& settings);

  /// Where the index is, and where whatever is derived from it may be kept.
  [[nodiscard]] const fs::path& home() const { return home_; }
  /// Changes with the shards.
  [[nodiscard]] std::uint64_t stamp() const;
  [[nodiscard]] const fs::path& shard_of(const IndexedEpisode& episode) const {
    return split_->shards[episode.shard].path;
  }

  /// In order. See `visit_part`.
  void visit_episodes(const Leaf* text, const EpisodeVisitor& visit) const;
  /// Replaces `rows` with those of `count` steps.
  void read_rows(const IndexedEpisode& episode, std::int64_t first_step, std::int64_t count,
                 std::string& rows) const;
  /// Replaces `bytes` with a stored value. Fails if it does not match its checksum.
  void read_stored(const IndexedEpisode& episode, const Location& location,
                   std::string& bytes) const;
  /// See `FileReader::announce`.
  void announce(const IndexedEpisode& episode, const Location& location) const;

 private:
  [[nodiscard]] std::shared_ptr<const FileReader> open_shard(std::int32_t shard) const;

  const Split* split_;
  const RowLayout* layout_;
  fs::path home_;
  std::vector<std::uint64_t> stamps_;
  std::unique_ptr<FileReader> file_;
  std::vector<IndexPart> parts_;
  mutable LruCache<FileReader> shards_;
};

}  // namespace sinew::rlds
