#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <set>
#include <string>

#include "base/json.h"
#include "data/dataset.h"
#include "data/writer.h"
#include "formats/video_reader.h"

namespace sinew::lerobot {

/// The video files of one camera of a new v3.0 dataset, filled with other videos' packets.
class VideoTrack {
 public:
  VideoTrack(fs::path root, std::string camera, const WriterSettings& settings);

  struct Place {
    std::int64_t file;
    std::int64_t first_frame;
  };
  /// Copies the self-contained `piece` of the episode's video, or else all of it, and says where
  /// the episode then begins. What the piece shares with the one before is not copied again.
  Place add(const StoredFeature& episode, std::optional<FrameRange> piece);
  void finish();

  /// For info.json.
  [[nodiscard]] const Json& facts() const { return facts_; }

 private:
  [[nodiscard]] bool has_room() const;
  void start_file();

  fs::path root_;
  std::string camera_;
  double fps_;
  double file_size_mb_;
  std::unique_ptr<VideoJoiner> joiner_;
  std::int64_t file_count_ = 0;
  /// The frames of `source_` with which the current file ends.
  std::unique_ptr<VideoFile> source_;
  FrameRange copied_;
  /// Where the last episode began among them.
  std::int64_t last_start_ = 0;
  std::set<std::string> codecs_;
  Json facts_;
};

}  // namespace sinew::lerobot
