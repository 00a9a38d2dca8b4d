#pragma once

#include <ATen/core/Tensor.h>

#include <cstdint>
#include <memory>

#include "base/files.h"

namespace sinew {

enum class VideoCodec : std::uint8_t { kH264, kAv1 };

/// The defaults give a file that every browser plays.
struct VideoSettings {
  double fps = 30;
  VideoCodec codec = VideoCodec::kH264;
  /// Lower is better and larger. LeRobot's datasets use 30.
  int crf = 23;
  /// Frames from one key frame to the next, or 0 for the encoder's choice. Datasets use 2.
  int key_interval = 0;
  /// For H.264: about a third of the time, for files of twice the size.
  bool is_quick = false;
};

/// Encodes frames as they come, on the calling thread, into a yuv420p MP4 with its index at the
/// front. The file appears on `finish`; without that call nothing is left behind.
class VideoWriter {
 public:
  explicit VideoWriter(const fs::path& path, const VideoSettings& settings = {});
  ~VideoWriter();
  VideoWriter(const VideoWriter&) = delete;
  VideoWriter& operator=(const VideoWriter&) = delete;

  /// uint8 [height, width, 3], all of one size. For H.264 an odd side grows by one pixel.
  void add(const at::Tensor& frame);
  void finish();

 private:
  class Encoder;
  std::unique_ptr<Encoder> encoder_;
};

/// All frames of a short MP4 file as uint8 [T, height, width, 3]. See video_reader.h for more.
at::Tensor read_video(const fs::path& path);

}  // namespace sinew
