#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <set>
#include <span>
#include <string>
#include <vector>

#include "data/dataset.h"
#include "data/lerobot/episode_details.h"
#include "data/lerobot/video_camera.h"
#include "data/reader_caches.h"
#include "formats/parquet.h"

namespace sinew {

/// The dtype of a column that info.json does not mention.
inline constexpr const char* kUndeclared = "undeclared";

/// A depth camera has one channel.
bool is_depth(const Feature& feature);
/// LeRobot 0.6.1 fails on binary data, lists of text and undeclared columns.
bool suits_lerobot(const Feature& feature);

/// A dataset together with all that its files hold and training never reads. Thread-safe.
class CopySource {
 public:
  /// `dataset` must outlive this.
  explicit CopySource(const Dataset& dataset);

  [[nodiscard]] const Dataset& dataset() const { return dataset_; }
  [[nodiscard]] const DatasetInfo& info() const { return dataset_.info(); }

  /// What is copied unread: depth cameras, and columns other than numbers and pictures.
  [[nodiscard]] const Features& carried() const { return carried_; }
  /// An episode of one of those that is no video.
  [[nodiscard]] ParquetValues values(const Feature& feature, const Episode& episode) const;
  /// `Dataset::stored`, for depth videos too.
  [[nodiscard]] StoredFeature stored(const Feature& camera, const Episode& episode) const;
  /// The file in which the metadata places an episode's video, or nothing.
  [[nodiscard]] fs::path video_of(const std::string& camera, std::int64_t episode) const;
  /// A camera's files that hold any episode but these, which must ascend.
  [[nodiscard]] std::set<fs::path> videos_of_others(const std::string& camera,
                                                    std::span<const std::int64_t> episodes) const;

  /// The columns that people have added to the list of episodes, and an episode's row in them.
  [[nodiscard]] const std::map<std::string, ParquetValues>& episode_columns() const {
    return details_.columns;
  }
  [[nodiscard]] std::size_t row_of(const Episode& episode) const;
  /// Empty unless all of them are stored.
  [[nodiscard]] FeatureStatistics stored_statistics(const Feature& camera,
                                                    const Episode& episode) const;

  /// The columns beside `task_index` that count in the list of tasks, as GR00T's annotations do.
  [[nodiscard]] const std::vector<std::string>& task_columns() const { return task_columns_; }
  [[nodiscard]] std::vector<std::string> tasks_in(const std::string& column,
                                                  const Episode& episode) const;

  /// Null for another format than LeRobot's.
  [[nodiscard]] const lerobot::Metadata* metadata() const;

 private:
  void add_depth_camera(const Feature& declared);
  void find_task_columns();

  const Dataset& dataset_;
  const lerobot::Files* files_;
  Features carried_;
  ReaderCaches caches_{0};
  std::map<std::string, lerobot::VideoCamera> depth_videos_;
  lerobot::EpisodeDetails details_;
  std::vector<std::string> task_columns_;
};

}  // namespace sinew
