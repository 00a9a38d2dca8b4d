#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <set>
#include <string>
#include <unordered_map>
#include <vector>

#include "base/json.h"
#include "data/lerobot/layout.h"
#include "data/lerobot/video_track.h"
#include "data/writer.h"
#include "formats/parquet.h"
#include "formats/video_reader.h"

namespace sinew::lerobot {

/// How the videos of a dataset are encoded: LeRobot's defaults.
VideoSettings dataset_video_settings(const WriterSettings& settings);

/// What an episode brings along from another dataset.
struct EpisodeExtras {
  /// For the list of episodes, in place of its frames' tasks.
  std::vector<std::string> tasks;
  /// Further columns of the frame table, the same in every episode.
  std::map<std::string, ParquetValues> columns;
  /// Of the cameras that it has no pixels for.
  Statistics camera_statistics;
  /// What is copied of its videos, where that is not all. See `VideoTrack::add`.
  std::map<std::string, FrameRange> video_pieces;
};

/// Streams episodes into the files of a v3.0 dataset, copying pictures and video as they are
/// encoded. The folder is that dataset only from the last step of `finish`. Not thread-safe.
class Packer {
 public:
  /// `tasks` keep their positions as indices; others follow as they turn up. `depth_cameras` get
  /// their videos and statistics, but are left to the caller to declare.
  Packer(fs::path root, WriterSettings settings, const std::vector<std::string>& tasks = {},
         const Features& depth_cameras = {});

  /// Gives the next episode its timestamps and index columns. Call it before `add`.
  void number(EncodedEpisode& episode);
  void add(const EncodedEpisode& episode, const EpisodeExtras& extras = {});
  /// `episode_columns` are added to the list of episodes.
  void finish(const std::map<std::string, ParquetValues>& episode_columns = {});

  [[nodiscard]] std::int64_t episode_count() const { return std::ssize(episode_tasks_); }
  [[nodiscard]] const std::vector<std::string>& tasks() const { return tasks_; }
  /// A numbered episode's rows of the frame table. They refer to `episode`.
  [[nodiscard]] std::vector<ParquetColumn> columns(const EncodedEpisode& episode) const;
  /// The contents of info.json for the episodes so far.
  [[nodiscard]] Json info() const;

 private:
  void add_rows(const EncodedEpisode& episode, const EpisodeExtras& extras);
  void add_videos(const EncodedEpisode& episode, const EpisodeExtras& extras);
  void add_statistics(const EncodedEpisode& episode, const EpisodeExtras& extras);
  void note_file(const std::string& prefix, std::int64_t file);
  /// Whether every episode has them. A depth camera's may be missing.
  [[nodiscard]] bool has_statistics(const std::string& feature) const;
  void write_episodes(const std::map<std::string, ParquetValues>& added) const;
  void write_tasks() const;
  void write_statistics() const;

  fs::path root_;
  WriterSettings settings_;
  /// Those of the settings, and the depth cameras.
  Features all_features_;
  std::vector<std::string> tasks_;
  std::unordered_map<std::string, std::int64_t> task_indices_;
  std::int64_t frame_count_ = 0;
  std::unique_ptr<ParquetWriter> table_;
  std::int64_t table_count_ = 0;
  std::map<std::string, VideoTrack> videos_;

  /// The columns of the episode table.
  std::vector<std::vector<std::string>> episode_tasks_;
  std::map<std::string, std::vector<std::int64_t>> episode_integers_;
  std::map<std::string, std::vector<double>> episode_times_;
  Statistics episode_statistics_;

  /// What the dataset's statistics are made of. A camera's are pooled from its episodes' unless all
  /// of them have had pixels.
  std::map<std::string, std::vector<at::Tensor>> numbers_;
  std::map<std::string, std::vector<FeatureStatistics>> cameras_;
  std::set<std::string> pooled_cameras_;
  std::map<std::string, PixelHistogram> pixels_;
};

/// The tasks of an episode's frames, each once.
std::vector<std::string> distinct_tasks(const EncodedEpisode& episode);

}  // namespace sinew::lerobot
