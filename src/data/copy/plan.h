#pragma once

#include <cstdint>
#include <map>
#include <span>
#include <string>
#include <vector>

#include "data/copy/copy.h"
#include "data/copy/cuts.h"
#include "data/copy/schema.h"
#include "data/copy/tasks.h"

namespace sinew {

/// An episode of a copy.
struct CopiedEpisode {
  const CopySource* source;
  const Episode* episode;
  /// For each camera that has videos.
  std::map<std::string, VideoCut> cuts;

  [[nodiscard]] bool is_reencoded(const Feature& camera) const {
    return camera.dtype == "video" && cuts.at(camera.name).stored.video.empty();
  }
};

/// What a copy is to hold, which is first written and then compared with it. Thread-safe.
class CopyPlan {
 public:
  /// Makes every check that needs no picture decoded. `settings` must outlive this.
  CopyPlan(std::span<const Selection> selections, const CopySettings& settings);

  [[nodiscard]] const CopySettings& settings() const { return settings_; }
  [[nodiscard]] const CopySchema& schema() const { return schema_; }
  /// Those of colour, and then those of depth.
  [[nodiscard]] const Features& cameras() const { return cameras_; }
  [[nodiscard]] const std::vector<CopiedEpisode>& episodes() const { return episodes_; }
  [[nodiscard]] std::int64_t frame_count() const { return frame_count_; }
  [[nodiscard]] const std::vector<std::string>& tasks() const { return tasks_; }

  /// An episode's numbers and tasks, without the index columns.
  [[nodiscard]] Batch table_of(const CopiedEpisode& item, const EpisodeTasks& tasks) const;
  /// Its other columns. Asking in order is quickest.
  [[nodiscard]] std::map<std::string, ParquetValues> carried_columns(
      const CopiedEpisode& item) const;
  /// What people have added to the list of episodes. It is null where a source lacks it.
  [[nodiscard]] std::map<std::string, ParquetValues> added_episode_columns() const;

 private:
  void add_episodes(const Selection& selection);
  [[nodiscard]] ParquetValues first_values(const Feature& feature) const;

  const CopySettings& settings_;
  CopySchema schema_;
  Features cameras_;
  std::vector<CopiedEpisode> episodes_;
  std::int64_t frame_count_ = 0;
  std::vector<std::string> tasks_;
  std::map<std::string, std::int64_t> task_indices_;
  /// Of each carried column, the first episode that has a value, and so shows its type.
  std::map<std::string, ParquetValues> models_;
};

/// Fails on a request to stop.
void fail_if_copy_interrupted();

/// Fails unless the dataset in `folder` has every column of the plan, and shows the same in some
/// episodes' first and last frames.
void read_back(const CopyPlan& plan, const fs::path& folder);

}  // namespace sinew
