#include "formats/video_ffmpeg.h"

#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <cmath>
#include <cstdlib>
#include <mutex>
#include <span>
#include <system_error>

#include "base/error.h"

namespace sinew::ffmpeg {

void Deleter::operator()(AVFormatContext* format) const {
  if (format->oformat == nullptr) {
    avformat_close_input(&format);
  } else {
    avio_closep(&format->pb);
    avformat_free_context(format);
  }
}

void Deleter::operator()(AVIOContext* input) const {
  av_free(input->buffer);
  avio_context_free(&input);
}

void silence() {
  static std::once_flag once;
  std::call_once(once, [] {
    av_log_set_level(AV_LOG_QUIET);
    setenv("SVT_LOG", "0", /*replace=*/0);
  });
}

std::string error_text(int status) {
  std::array<char, AV_ERROR_MAX_STRING_SIZE> text{};
  av_strerror(status, text.data(), text.size());
  return text.data();
}

bool encoded_alike(const AVCodecParameters& a, const AVCodecParameters& b) {
  return a.codec_id == b.codec_id && a.width == b.width && a.height == b.height &&
         a.color_space == b.color_space && a.color_range == b.color_range &&
         std::ranges::equal(std::span(a.extradata, a.extradata_size),
                            std::span(b.extradata, b.extradata_size));
}

void fail_damaged(const fs::path& path, std::string_view cause) {
  fail("{} is truncated or damaged: {}. Download or copy it again.", path.string(), cause);
}

InputFile::InputFile(const fs::path& path)
    : path_(path), descriptor_(::open(path.c_str(), O_RDONLY | O_CLOEXEC)) {
  if (descriptor_ < 0) {
    fail("Cannot open {}: {}.", path.string(), std::generic_category().message(errno));
  }
}

InputFile::~InputFile() { ::close(descriptor_); }

std::int64_t InputFile::read(std::int64_t offset, std::int64_t size, std::uint8_t* data) const {
  std::int64_t done = 0;
  while (done < size) {
    const auto count = ::pread(descriptor_, data + done, size - done, offset + done);
    if (count == 0) break;
    if (count < 0 && errno != EINTR) return -1;
    done += std::max<std::int64_t>(count, 0);
  }
  return done;
}

void InputFile::read_packet(std::int64_t offset, int size, AVPacket& packet) const {
  av_packet_unref(&packet);
  if (av_new_packet(&packet, size) < 0) throw std::bad_alloc();
  if (read(offset, size, packet.data) != size) fail_damaged(path_, "a frame cannot be read");
}

Mp4Output::Mp4Output(const fs::path& path, const AVCodecParameters& parameters,
                     AVRational frame_rate)
    : path_(path), file_(path), frame_time_(av_inv_q(frame_rate)) {
  // Without the prefix, FFmpeg would take a colon in the name for a protocol.
  const std::string url = "file:" + file_.temporary_path().string();
  AVFormatContext* format = nullptr;
  check(avformat_alloc_output_context2(&format, nullptr, "mp4", url.c_str()));
  format_.reset(format);
  AVStream* stream = avformat_new_stream(format, nullptr);
  if (stream == nullptr) throw std::bad_alloc();
  check(avcodec_parameters_copy(stream->codecpar, &parameters));
  stream->time_base = frame_time_;
  stream->avg_frame_rate = frame_rate;
  check(avio_open(&format->pb, url.c_str(), AVIO_FLAG_WRITE));
  AVDictionary* options = nullptr;
  av_dict_set(&options, "movflags", "+faststart", 0);
  const int status = avformat_write_header(format, &options);
  av_dict_free(&options);
  check(status);
}

void Mp4Output::write(AVPacket& packet) {
  packet.stream_index = 0;
  packet.duration = 1;
  av_packet_rescale_ts(&packet, frame_time_, format_->streams[0]->time_base);
  check(av_write_frame(format_.get(), &packet));
}

void Mp4Output::finish(Durability durability) {
  check(av_write_trailer(format_.get()));
  check(avio_closep(&format_->pb));
  file_.commit(durability);
}

void Mp4Output::check(int status) const {
  if (status >= 0) return;
  // FFmpeg returns errno values negated, and its own codes as much larger numbers.
  constexpr int kLargestErrno = 4095;
  if (status >= -kLargestErrno) fail_to_write(path_, -status);
  fail("Cannot write {}: {}.", path_.string(), error_text(status));
}

AVRational frame_rate(double fps) {
  if (std::isnan(fps) || fps < 0.001 || fps > 10000)
    fail("A video cannot have {} frames a second.", fps);
  return av_d2q(fps, 1 << 16);
}

}  // namespace sinew::ffmpeg
