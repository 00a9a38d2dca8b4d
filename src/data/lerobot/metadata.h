#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "base/files.h"
#include "batch/features.h"
#include "batch/statistics.h"
#include "data/lerobot/layout.h"

namespace sinew::lerobot {

/// Where an episode lies among a camera's videos.
struct VideoRecord {
  FileNumbers numbers;
  double from_s = 0;
  std::optional<double> to_s;
};

struct EpisodeRecord {
  std::int64_t index = 0;
  std::optional<std::int64_t> length;
  std::vector<std::string> tasks;
  FileNumbers table;
  std::map<std::string, VideoRecord> videos;
};

/// What the `meta` folder of a v2.0, v2.1 or v3.0 dataset claims.
struct Metadata {
  fs::path root;
  /// All of info.json.
  Json info;
  std::string version;
  bool is_recording = false;
  double fps = 0;
  std::string robot_type;
  /// Always with the `index_features`, of which only `timestamp` may have another dtype.
  Features features;
  std::set<std::string> depth_cameras;
  std::string data_path;
  std::string video_path;
  std::optional<std::int64_t> total_episodes;
  std::optional<std::int64_t> total_frames;
  /// By ascending index.
  std::vector<EpisodeRecord> episodes;
  std::map<std::int64_t, std::string> tasks;

  [[nodiscard]] bool is_v3() const { return version.starts_with("v3"); }
  /// Where the episode of that index is among `episodes`.
  [[nodiscard]] std::size_t place_of(std::int64_t index) const;
};

Metadata read_metadata(const fs::path& root);
Statistics read_statistics(const Metadata& metadata);

}  // namespace sinew::lerobot
