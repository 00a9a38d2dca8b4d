#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "data/dataset.h"
#include "data/lerobot/frame_table.h"
#include "data/lerobot/metadata.h"
#include "data/lru_cache.h"
#include "data/reader_caches.h"
#include "formats/video_reader.h"

namespace sinew::lerobot {

/// One camera's videos: which picture belongs to which row, and decoding it. Thread-safe.
///
/// Where an episode has one video frame per row, frame k belongs to row k, whatever the timestamps
/// say. Otherwise a row gets the frame nearest to its timestamp.
class VideoCamera {
 public:
  /// `number` tells it from the other cameras in `caches`. Both references must outlive it.
  VideoCamera(const Metadata& metadata, const FrameTable& table, const Feature& feature,
              std::int64_t number, ReaderCaches& caches);

  [[nodiscard]] bool has_files() const;
  /// Takes the pictures' size from the first readable file, and returns their shape.
  const std::vector<std::int64_t>& measure();

  void verify(const Episode& episode) const;
  /// Fills `pixels` with the pictures of these frames of the dataset, one after another.
  void read(const DatasetInfo& info, std::span<const std::int64_t> frames,
            std::uint8_t* pixels) const;
  [[nodiscard]] StoredFeature stored(const Episode& episode) const;

 private:
  struct Placement {
    std::size_t file;
    double from_s;
    std::optional<double> to_s;
    /// Another episode claims the same frames.
    bool contested = false;
  };
  /// An episode's frames within a file.
  struct Clip {
    std::shared_ptr<const VideoFile> video;
    std::size_t file;
    std::int64_t first;
    std::int64_t count;
  };

  [[nodiscard]] std::shared_ptr<const VideoFile> open(std::size_t file) const;
  [[nodiscard]] Clip clip_of(const Episode& episode) const;
  [[nodiscard]] std::int64_t video_frame(const Clip& clip, const Episode& episode,
                                         std::int64_t frame) const;
  [[nodiscard]] FrameCache::Key cache_key(std::size_t file, std::int64_t frame) const;
  void decode(std::size_t file, std::vector<FrameRequest> requests) const;

  const FrameTable& table_;
  ReaderCaches& caches_;
  FrameCache& cache_;
  Feature feature_;
  Feature timestamp_;
  std::int64_t number_;
  double period_s_;
  std::vector<fs::path> paths_;
  /// By episode index.
  std::map<std::int64_t, Placement> placements_;
  mutable LruCache<VideoFile> indices_;
};

}  // namespace sinew::lerobot
