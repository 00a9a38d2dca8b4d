#include <algorithm>
#include <limits>
#include <numeric>

#include "base/error.h"
#include "formats/image.h"
#include "formats/video_ffmpeg.h"
#include "formats/video_reader.h"

namespace sinew {
namespace {

/// Marks the timestamp of a packet that is decoded but never shown.
constexpr std::int64_t kHiddenPacket = std::numeric_limits<std::int64_t>::min();

/// FFmpeg's MP4 demuxer over a file, and no other demuxer: some would open further files or URLs.
///
/// It gives display times only together with the packets, so `next` has it "read" each packet
/// while the picture data is passed over. That makes indexing independent of the file's size.
class PacketScanner {
 public:
  explicit PacketScanner(const fs::path& path)
      : path_(path), file_(path), size_(static_cast<std::int64_t>(fs::file_size(path))) {
    constexpr int kBufferBytes = 1 << 14;
    auto* buffer = static_cast<std::uint8_t*>(av_malloc(kBufferBytes));
    if (buffer == nullptr) throw std::bad_alloc();
    input_ = ffmpeg::own(avio_alloc_context(buffer, kBufferBytes, 0, this, read, nullptr, seek));
    AVFormatContext* format = ffmpeg::own(avformat_alloc_context()).release();
    format->pb = input_.get();
    format->flags |= AVFMT_FLAG_NOPARSE | AVFMT_FLAG_NOFILLIN;
    if (avformat_open_input(&format, "", av_find_input_format("mp4"), nullptr) < 0) {
      ffmpeg::fail_damaged(path, "its MP4 index is missing or unreadable");
    }
    format_.reset(format);
    for (AVStream* stream : std::span(format->streams, format->nb_streams)) {
      if (stream_ == nullptr && stream->codecpar->codec_type == AVMEDIA_TYPE_VIDEO) {
        stream_ = stream;
      } else {
        stream->discard = AVDISCARD_ALL;
      }
    }
    if (stream_ == nullptr) ffmpeg::fail_damaged(path, "it has no video track");
    input_->direct = 1;
  }

  [[nodiscard]] const AVStream& stream() const { return *stream_; }

  /// The next packet, without its data, or null after the last.
  const AVPacket* next() {
    const AVIndexEntry* upcoming = avformat_index_get_entry(stream_, count_);
    if (upcoming != nullptr && upcoming->pos + upcoming->size > size_) {
      ffmpeg::fail_damaged(path_, fmt::format("it ends in frame {} of {}", count_,
                                              avformat_index_get_entries_count(stream_)));
    }
    if (upcoming != nullptr) skipped_ = {upcoming->pos, upcoming->size};
    av_packet_unref(packet_.get());
    const int status = av_read_frame(format_.get(), packet_.get());
    if (status == AVERROR_EOF && upcoming == nullptr) return nullptr;
    if (status < 0) ffmpeg::fail_damaged(path_, ffmpeg::error_text(status));
    ++count_;
    return packet_.get();
  }

 private:
  static int read(void* self, std::uint8_t* data, int size) {
    auto& scanner = *static_cast<PacketScanner*>(self);
    const bool is_picture = scanner.skipped_ == std::pair(scanner.position_, size);
    const std::int64_t count =
        is_picture ? size : scanner.file_.read(scanner.position_, size, data);
    if (count <= 0) return count == 0 ? AVERROR_EOF : AVERROR(EIO);
    scanner.position_ += count;
    return static_cast<int>(count);
  }

  static std::int64_t seek(void* self, std::int64_t offset, int whence) {
    auto& scanner = *static_cast<PacketScanner*>(self);
    if (whence == AVSEEK_SIZE) return scanner.size_;
    if (whence != SEEK_SET || offset < 0) return AVERROR(EINVAL);
    return scanner.position_ = offset;
  }

  fs::path path_;
  ffmpeg::InputFile file_;
  std::int64_t size_;
  std::int64_t position_ = 0;
  std::pair<std::int64_t, int> skipped_{-1, 0};
  int count_ = 0;
  ffmpeg::Owned<AVIOContext> input_;
  ffmpeg::Owned<AVFormatContext> format_;
  ffmpeg::Owned<AVPacket> packet_ = ffmpeg::own(av_packet_alloc());
  AVStream* stream_ = nullptr;
};

}  // namespace

VideoFile::VideoFile(fs::path path) : path_(std::move(path)) {
  require_file(path_);
  ffmpeg::silence();
  PacketScanner scanner(path_);
  parameters_ = ffmpeg::own(avcodec_parameters_alloc());
  if (avcodec_parameters_copy(parameters_.get(), scanner.stream().codecpar) < 0) {
    throw std::bad_alloc();
  }
  width_ = parameters_->width;
  height_ = parameters_->height;
  codec_ = avcodec_get_name(parameters_->codec_id);
  if (std::min(width_, height_) < 1 || std::max(width_, height_) > kMaxPictureSide) {
    ffmpeg::fail_damaged(path_, fmt::format("it claims frames of {}x{}", width_, height_));
  }

  std::vector<std::int64_t> timestamps;
  while (const AVPacket* packet = scanner.next()) {
    packets_.push_back({.offset = packet->pos,
                        .size = packet->size,
                        .frame = -1,
                        .key = (packet->flags & AV_PKT_FLAG_KEY) != 0});
    timestamps.push_back((packet->flags & AV_PKT_FLAG_DISCARD) != 0 ? kHiddenPacket : packet->pts);
  }
  order_frames(timestamps, av_q2d(scanner.stream().time_base));
}

void VideoFile::order_frames(std::span<const std::int64_t> timestamps, double tick_s) {
  std::vector<std::int32_t> keys;
  for (std::int32_t packet = 0; packet < std::ssize(packets_); ++packet) {
    if (packets_[packet].key || packet == 0) keys.push_back(packet);
    if (timestamps[packet] == kHiddenPacket) continue;
    // In an open group, a frame that is shown before its key frame needs the group before.
    const bool leads = keys.size() > 1 && timestamps[packet] < timestamps[keys.back()];
    frames_.push_back({.packet = packet, .key_packet = keys[keys.size() - (leads ? 2 : 1)]});
  }
  if (frames_.empty()) ffmpeg::fail_damaged(path_, "it holds no frames");
  std::ranges::stable_sort(frames_, {}, [&](const Frame& f) { return timestamps[f.packet]; });
  const auto start = static_cast<double>(timestamps[frames_.front().packet]);
  start_s_ = start * tick_s;
  for (const Frame& frame : frames_) {
    packets_[frame.packet].frame = static_cast<std::int32_t>(times_s_.size());
    reorder_depth_ = std::max<std::int64_t>(reorder_depth_, frame.packet - std::ssize(times_s_));
    times_s_.push_back((static_cast<double>(timestamps[frame.packet]) - start) * tick_s);
  }
}

std::pair<std::int64_t, std::int64_t> VideoFile::group_of(std::int64_t frame) const {
  const auto group = std::ranges::equal_range(frames_, frames_.at(frame).key_packet, {},  //
                                              &Frame::key_packet);
  return {std::min<std::int64_t>(group.begin() - frames_.begin(), frame),
          std::max<std::int64_t>(group.end() - frames_.begin(), frame + 1)};
}

}  // namespace sinew
