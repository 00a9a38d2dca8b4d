#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <string>
#include <unordered_map>
#include <vector>

#include "base/json.h"
#include "data/lerobot/layout.h"
#include "data/writer.h"
#include "formats/parquet.h"
#include "formats/video_reader.h"

namespace sinew::lerobot {

/// How the videos of a dataset are encoded: LeRobot's defaults.
VideoSettings dataset_video_settings(const WriterSettings& settings);

/// Streams episodes into the files of a v3.0 dataset, copying pictures and video as they are
/// encoded. The folder is that dataset only from the last step of `finish`. Not thread-safe.
class Packer {
 public:
  /// `tasks` keep their positions as indices; others follow as they turn up.
  Packer(fs::path root, WriterSettings settings, const std::vector<std::string>& tasks = {});

  /// Gives the next episode its timestamps and index columns. Call it before `add`.
  void number(EncodedEpisode& episode);
  void add(const EncodedEpisode& episode);
  void finish();

  [[nodiscard]] std::int64_t episode_count() const { return std::ssize(episode_tasks_); }
  [[nodiscard]] const std::vector<std::string>& tasks() const { return tasks_; }
  /// A numbered episode's rows of the frame table. They refer to `episode`.
  [[nodiscard]] std::vector<ParquetColumn> columns(const EncodedEpisode& episode) const;
  /// The contents of info.json for the episodes so far.
  [[nodiscard]] Json info() const;

 private:
  struct VideoTrack {
    std::unique_ptr<VideoJoiner> joiner;
    std::int64_t file_count = 0;
    /// The video that was joined last, and where it starts. Episodes may share one.
    fs::path source;
    std::int64_t source_start = 0;
    Json facts;
  };

  void add_rows(const EncodedEpisode& episode);
  void add_video(const Feature& camera, const StoredFeature& stored, std::int64_t length);
  void add_statistics(const EncodedEpisode& episode);
  void note_file(const std::string& prefix, std::int64_t file);
  void write_episodes() const;
  void write_tasks() const;
  void write_statistics() const;

  fs::path root_;
  WriterSettings settings_;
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

  /// What the dataset's exact statistics are made of.
  std::map<std::string, std::vector<at::Tensor>> numbers_;
  std::map<std::string, PixelHistogram> pixels_;
};

/// The tasks of an episode's frames, each once.
std::vector<std::string> distinct_tasks(const EncodedEpisode& episode);

}  // namespace sinew::lerobot
