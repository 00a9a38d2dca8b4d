#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <string>
#include <vector>

#include "base/files.h"
#include "batch/batch.h"
#include "batch/features.h"
#include "batch/statistics.h"
#include "data/dataset.h"
#include "data/statistics.h"
#include "formats/video.h"

namespace sinew {

struct WriterSettings {
  /// A camera's dtype chooses its storage: "image" for PNG in the table, "video" for MP4.
  /// The writer adds `timestamp`, `frame_index`, `episode_index`, `index` and `task_index`.
  Features features;
  double fps = 30;
  std::string robot_type;
  VideoCodec video_codec = VideoCodec::kAv1;
  /// A table or video file is closed once it has reached this size.
  double data_files_size_in_mb = 100;
  double video_files_size_in_mb = 200;
};

/// An episode whose slow work is done.
struct EncodedEpisode {
  /// The numeric features [T, ...] and one task per frame.
  Batch table;
  /// Cameras and text, by feature name.
  std::map<std::string, StoredFeature> stored;
  std::map<std::string, PixelHistogram> pixels;
};

/// Records a LeRobot v3.0 dataset. An episode is safe from the death of the process once `add`
/// has returned: the folder opens in Sinew at any time, and in LeRobot after `finish`.
class DatasetWriter {
 public:
  /// Fails if `root` holds anything, naming `--dataset.root` as the remedy.
  DatasetWriter(const fs::path& root, WriterSettings settings);
  ~DatasetWriter();
  DatasetWriter(const DatasetWriter&) = delete;
  DatasetWriter& operator=(const DatasetWriter&) = delete;

  /// Checks and compresses one episode: every feature [T, ...], with pictures uint8
  /// [T, height, width, 3], and T tasks. Any number of threads may call this at once.
  [[nodiscard]] EncodedEpisode encode(const Batch& frames) const;

  /// Stores the next episode and returns its index. Thread-safe; the order of calls is the order
  /// of episodes. The cost does not depend on how many there are already.
  std::int64_t add(EncodedEpisode episode);
  std::int64_t add(const Batch& frames) { return add(encode(frames)); }

  /// Writes the episode table and exact statistics, and removes the working files.
  void finish();

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace sinew
