#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "base/files.h"

struct AVCodecParameters;

namespace sinew {

/// The frames [first, end) of a video.
struct FrameRange {
  std::int64_t first = 0;
  std::int64_t end = 0;
};

/// The index of an MP4 file, by which any frame is found from its number. Making it reads no
/// picture data. It is immutable and holds no file descriptor.
class VideoFile {
 public:
  /// Fails if the file is cut short or holds no video.
  explicit VideoFile(fs::path path);

  [[nodiscard]] const fs::path& path() const { return path_; }
  [[nodiscard]] std::int64_t width() const { return width_; }
  [[nodiscard]] std::int64_t height() const { return height_; }
  /// "av1", "h264" or "hevc".
  [[nodiscard]] const std::string& codec() const { return codec_; }
  [[nodiscard]] std::int64_t frame_count() const { return std::ssize(frames_); }
  /// When each frame is shown, counted from the first.
  [[nodiscard]] const std::vector<double>& times_s() const { return times_s_; }
  /// When the first frame is shown by the file's own clock, which players go by.
  [[nodiscard]] double start_s() const { return start_s_; }
  /// The frames [first, end) from the key frame at or before `frame` up to the next one.
  [[nodiscard]] std::pair<std::int64_t, std::int64_t> group_of(std::int64_t frame) const;
  /// False if the file's edit list hides some of its frames, which rules out a VideoJoiner.
  [[nodiscard]] bool shows_every_frame() const { return packets_.size() == frames_.size(); }
  /// The fewest frames around `wanted` whose packets decode after any others, and hold no further
  /// picture. The file must show every frame.
  [[nodiscard]] FrameRange self_contained(FrameRange wanted) const;

 private:
  friend class VideoDecoder;
  friend class VideoJoiner;

  /// In decoding order.
  struct Packet {
    std::int64_t offset;
    std::int32_t size;
    /// Its frame's number, or -1 if it is never shown.
    std::int32_t frame;
    bool key;
  };
  struct Frame {
    std::int32_t packet;
    /// Where decoding must start.
    std::int32_t key_packet;
  };

  void order_frames(std::span<const std::int64_t> timestamps, double tick_s);

  fs::path path_;
  std::int64_t width_ = 0;
  std::int64_t height_ = 0;
  std::string codec_;
  std::shared_ptr<AVCodecParameters> parameters_;
  std::vector<Packet> packets_;
  std::vector<Frame> frames_;
  std::vector<double> times_s_;
  double start_s_ = 0;
  /// By how many frames decoding must run ahead of showing.
  std::int64_t reorder_depth_ = 0;
};

struct FrameRequest {
  std::int64_t frame;
  /// Room for [height, width, 3] bytes, or null just to see that the frame decodes.
  std::uint8_t* rgb;
};

/// Decodes on the calling thread. One decoder serves any number of files, and keeps its codec and
/// buffers while they are encoded alike.
class VideoDecoder {
 public:
  VideoDecoder();
  ~VideoDecoder();
  VideoDecoder(const VideoDecoder&) = delete;
  VideoDecoder& operator=(const VideoDecoder&) = delete;

  /// Requests may come in any order and repeat. No frame is decoded twice or without need.
  /// Untagged colours are taken as limited-range BT.601, as LeRobot writes them.
  void decode(const VideoFile& file, std::vector<FrameRequest> requests);
  /// "yuv420p". Only decoding a frame tells.
  std::string pixel_format(const VideoFile& file);

 private:
  class Codec;
  std::unique_ptr<Codec> codec_;
};

/// Joins MP4 files without decoding them. Frame k of the result is shown at k / fps.
class VideoJoiner {
 public:
  /// The result is encoded like `model`. It appears on `finish`, or not at all.
  VideoJoiner(const fs::path& path, double fps, const VideoFile& model);
  ~VideoJoiner();
  VideoJoiner(const VideoJoiner&) = delete;
  VideoJoiner& operator=(const VideoJoiner&) = delete;

  /// Whether `file` is encoded like the model.
  [[nodiscard]] bool accepts(const VideoFile& file) const;
  /// `frames` must be self-contained, alone or together with those that were appended last.
  void append(const VideoFile& file, FrameRange frames);
  void append(const VideoFile& file) { append(file, {.end = file.frame_count()}); }
  [[nodiscard]] std::int64_t frame_count() const { return frame_count_; }
  [[nodiscard]] std::int64_t bytes_written() const { return bytes_written_; }
  void finish();

 private:
  struct State;
  std::unique_ptr<State> state_;
  std::int64_t frame_count_ = 0;
  std::int64_t bytes_written_ = 0;
};

}  // namespace sinew
