#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <mutex>
#include <set>
#include <string>
#include <vector>

#include "data/dataset.h"
#include "data/rlds/transform.h"

namespace sinew::rlds {

/// A dataset's files, with the indices of those splits that have been asked for. Thread-safe.
class Files {
 public:
  Files(const fs::path& path, IndexSettings settings);

  /// Builds it if need be.
  const SplitIndex& index_of(const Split& split);

  const Folder folder;
  const Schema schema;
  const RowLayout layout;

 private:
  IndexSettings settings_;
  std::map<const Split*, std::unique_ptr<SplitIndex>> indices_;
  std::mutex mutex_;
};

/// The episodes of some splits that give frames, and each frame's task.
class EpisodeList {
 public:
  /// Fills `info.episodes` and `info.tasks`. An episode that is left out keeps its index.
  EpisodeList(Files& files, std::span<const SplitRange> ranges, const Transform& transform,
              bool skips_unlabeled, DatasetInfo& info);

  /// By its place in `info.episodes`.
  [[nodiscard]] const StoredEpisode& stored(std::size_t place) const { return stored_[place]; }
  [[nodiscard]] const std::string& task(std::int64_t frame) const;

  /// Episodes in all, those without an instruction, and those too short to give a frame.
  struct Counts {
    std::int64_t all = 0;
    std::int64_t unlabeled = 0;
    std::int64_t too_short = 0;
  };
  [[nodiscard]] const Counts& counts() const { return counts_; }

 private:
  struct TaskChange {
    std::int64_t frame;
    const std::string* task;
  };

  void add(const StoredEpisode& stored, std::span<const TextRun> runs, const Transform& transform,
           bool skips_unlabeled, DatasetInfo& info);

  std::vector<StoredEpisode> stored_;
  std::set<std::string, std::less<>> texts_;
  std::vector<TaskChange> changes_;
  Counts counts_;
};

}  // namespace sinew::rlds
