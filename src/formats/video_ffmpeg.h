#pragma once

extern "C" {
#include <libavcodec/avcodec.h>
#include <libavformat/avformat.h>
#include <libavutil/pixdesc.h>
#include <libswscale/swscale.h>
}

#include <cstdint>
#include <memory>
#include <new>
#include <string>

#include "base/files.h"

/// What the video files share: ownership of FFmpeg's objects, and MP4 input and output.
namespace sinew::ffmpeg {

struct Deleter {
  void operator()(AVCodecContext* codec) const { avcodec_free_context(&codec); }
  void operator()(AVCodecParameters* parameters) const { avcodec_parameters_free(&parameters); }
  void operator()(AVFrame* frame) const { av_frame_free(&frame); }
  void operator()(AVPacket* packet) const { av_packet_free(&packet); }
  void operator()(SwsContext* scaler) const { sws_freeContext(scaler); }
  void operator()(AVFormatContext* format) const;
  void operator()(AVIOContext* input) const;
};

template <class T>
using Owned = std::unique_ptr<T, Deleter>;

template <class T>
Owned<T> own(T* allocated) {
  if (allocated == nullptr) throw std::bad_alloc();
  return Owned<T>(allocated);
}

/// Keeps the libraries' own messages off the terminal. Failures are reported by Sinew.
void silence();

std::string error_text(int status);

/// Whether one decoder, or one track, can take the packets of both.
bool encoded_alike(const AVCodecParameters& a, const AVCodecParameters& b);

[[noreturn]] void fail_damaged(const fs::path& path, std::string_view cause);

class InputFile {
 public:
  explicit InputFile(const fs::path& path);
  ~InputFile();
  InputFile(const InputFile&) = delete;
  InputFile& operator=(const InputFile&) = delete;

  /// The number of bytes read, or a negative one on failure.
  std::int64_t read(std::int64_t offset, std::int64_t size, std::uint8_t* data) const;
  void read_packet(std::int64_t offset, int size, AVPacket& packet) const;

 private:
  fs::path path_;
  int descriptor_;
};

/// An MP4 file of one track, whose packets count time in frames.
class Mp4Output {
 public:
  Mp4Output(const fs::path& path, const AVCodecParameters& parameters, AVRational frame_rate);

  void write(AVPacket& packet);
  void finish(Durability durability);

 private:
  void check(int status) const;

  fs::path path_;
  AtomicFile file_;
  AVRational frame_time_;
  Owned<AVFormatContext> format_;
};

AVRational frame_rate(double fps);

}  // namespace sinew::ffmpeg
