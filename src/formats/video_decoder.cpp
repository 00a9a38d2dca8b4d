#include <ATen/ATen.h>

#include <algorithm>
#include <cstring>
#include <tuple>

#include "base/error.h"
#include "formats/video.h"
#include "formats/video_ffmpeg.h"
#include "formats/video_reader.h"

namespace sinew {
namespace {

/// swscale's default conversion, which gives the pixels that torchcodec and PyAV give.
class RgbConverter {
 public:
  void convert(const AVFrame& frame, std::uint8_t* rgb) {
    const Layout layout{frame.width, frame.height, frame.format, frame.colorspace,
                        frame.color_range};
    if (!scaler_ || layout != layout_) configure(frame);
    layout_ = layout;
    // Its vector code works on whole blocks of pixels, so other widths need spare room.
    constexpr int kBlock = 16;
    if (frame.width % kBlock == 0) {
      scale(frame, rgb, 3 * frame.width);
      return;
    }
    const std::size_t row_bytes = std::size_t{3} * frame.width;
    const std::size_t stride = std::size_t{3} * (frame.width + kBlock);
    padded_.resize(stride * (frame.height + 1));
    scale(frame, padded_.data(), static_cast<int>(stride));
    for (int y = 0; y < frame.height; ++y) {
      std::memcpy(rgb + (y * row_bytes), &padded_[y * stride], row_bytes);
    }
  }

 private:
  using Layout = std::tuple<int, int, int, AVColorSpace, AVColorRange>;

  void configure(const AVFrame& frame) {
    scaler_ = ffmpeg::own(sws_getContext(
        frame.width, frame.height, static_cast<AVPixelFormat>(frame.format), frame.width,
        frame.height, AV_PIX_FMT_RGB24, SWS_BILINEAR, nullptr, nullptr, nullptr));
    const int* matrix = sws_getCoefficients(frame.colorspace);
    constexpr int kUnchanged = 1 << 16;
    sws_setColorspaceDetails(scaler_.get(), matrix, frame.color_range == AVCOL_RANGE_JPEG ? 1 : 0,
                             matrix, 1, 0, kUnchanged, kUnchanged);
  }

  void scale(const AVFrame& frame, std::uint8_t* rgb, int stride) const {
    std::array<std::uint8_t*, 4> planes{};
    planes[0] = rgb;
    const std::array<int, 4> strides{stride};
    sws_scale(scaler_.get(), frame.data, frame.linesize, 0, frame.height, planes.data(),
              strides.data());
  }

  Layout layout_;
  ffmpeg::Owned<SwsContext> scaler_;
  std::vector<std::uint8_t> padded_;
};

}  // namespace

class VideoDecoder::Codec {
 public:
  explicit Codec(const VideoFile& file) : parameters_(file.parameters_) {
    const AVCodec* decoder = avcodec_find_decoder(parameters_->codec_id);
    if (decoder == nullptr) {
      fail("{} holds {} video, which this build of FFmpeg cannot decode.", file.path().string(),
           file.codec());
    }
    context_ = ffmpeg::own(avcodec_alloc_context3(decoder));
    check(avcodec_parameters_to_context(context_.get(), parameters_.get()), file);
    // A codec's own threads work on frames ahead, which random access would throw away.
    context_->thread_count = 1;
    context_->flags |= parameters_->codec_id == AV_CODEC_ID_AV1 ? AV_CODEC_FLAG_LOW_DELAY : 0;
    check(avcodec_open2(context_.get(), decoder, nullptr), file);
  }

  [[nodiscard]] bool suits(const VideoFile& file) const {
    return ffmpeg::encoded_alike(*parameters_, *file.parameters_);
  }

  [[nodiscard]] const char* pixel_format() const { return av_get_pix_fmt_name(context_->pix_fmt); }

  /// Decodes packets [first, last] and fills `wanted`, which is sorted by frame.
  void run(const VideoFile& file, const ffmpeg::InputFile& input, std::int32_t first,
           std::int32_t last, std::span<const FrameRequest> wanted) {
    avcodec_flush_buffers(context_.get());
    std::size_t filled = 0;
    for (std::int32_t position = first; position <= last; ++position) {
      const VideoFile::Packet& entry = file.packets_[position];
      // Only in H.264 does "not a reference" hold across all temporal layers.
      const bool dispensable =
          parameters_->codec_id == AV_CODEC_ID_H264 &&
          !std::ranges::binary_search(wanted, std::int64_t{entry.frame}, {}, &FrameRequest::frame);
      context_->skip_frame = dispensable ? AVDISCARD_NONREF : AVDISCARD_DEFAULT;
      input.read_packet(entry.offset, entry.size, *packet_);
      packet_->pts = entry.frame;
      packet_->flags = entry.key ? AV_PKT_FLAG_KEY : 0;
      const int status = avcodec_send_packet(context_.get(), packet_.get());
      // Some versions of FFmpeg report a packet that they were told to skip as invalid.
      if (!dispensable) check(status, file);
      filled += receive(file, wanted);
    }
    if (filled < wanted.size()) {
      check(avcodec_send_packet(context_.get(), nullptr), file);
      filled += receive(file, wanted);
    }
    if (filled != wanted.size()) {
      ffmpeg::fail_damaged(file.path(), fmt::format("frames near {} are lost", wanted[0].frame));
    }
  }

 private:
  static void check(int status, const VideoFile& file) {
    if (status >= 0) return;
    ffmpeg::fail_damaged(file.path(), "the decoder says \"" + ffmpeg::error_text(status) + "\"");
  }

  /// Takes the frames that are ready, and returns how many requests they fill.
  std::size_t receive(const VideoFile& file, std::span<const FrameRequest> wanted) {
    std::size_t filled = 0;
    while (true) {
      const int status = avcodec_receive_frame(context_.get(), frame_.get());
      if (status == AVERROR(EAGAIN) || status == AVERROR_EOF) return filled;
      check(status, file);
      if (frame_->width != file.width() || frame_->height != file.height()) {
        ffmpeg::fail_damaged(file.path(), "the size of its frames changes");
      }
      if (frame_->decode_error_flags != 0) {
        ffmpeg::fail_damaged(file.path(), fmt::format("frame {} is incomplete", frame_->pts));
      }
      for (const FrameRequest& request :
           std::ranges::equal_range(wanted, frame_->pts, {}, &FrameRequest::frame)) {
        if (request.rgb != nullptr) converter_.convert(*frame_, request.rgb);
        ++filled;
      }
      av_frame_unref(frame_.get());
    }
  }

  std::shared_ptr<AVCodecParameters> parameters_;
  ffmpeg::Owned<AVCodecContext> context_;
  ffmpeg::Owned<AVPacket> packet_ = ffmpeg::own(av_packet_alloc());
  ffmpeg::Owned<AVFrame> frame_ = ffmpeg::own(av_frame_alloc());
  RgbConverter converter_;
};

VideoDecoder::VideoDecoder() = default;
VideoDecoder::~VideoDecoder() = default;

void VideoDecoder::decode(const VideoFile& file, std::vector<FrameRequest> requests) {
  if (requests.empty()) return;
  std::ranges::sort(requests, {}, &FrameRequest::frame);
  if (requests.front().frame < 0 || requests.back().frame >= file.frame_count()) {
    fail("{} has {} frames, but frames {} to {} were asked for.", file.path().string(),
         file.frame_count(), requests.front().frame, requests.back().frame);
  }
  if (!codec_ || !codec_->suits(file)) codec_ = std::make_unique<Codec>(file);
  const ffmpeg::InputFile input(file.path());
  for (auto begin = requests.begin(); begin != requests.end();) {
    // A run takes in every following frame whose key frame it passes anyway.
    std::int32_t first = file.frames_[begin->frame].key_packet;
    std::int32_t last = first;
    auto end = begin;
    for (; end != requests.end() && file.frames_[end->frame].key_packet <= last + 1; ++end) {
      first = std::min(first, file.frames_[end->frame].key_packet);
      last = std::max(last, file.frames_[end->frame].packet);
    }
    codec_->run(file, input, first, last, {begin, end});
    begin = end;
  }
}

std::string VideoDecoder::pixel_format(const VideoFile& file) {
  decode(file, {{.frame = 0, .rgb = nullptr}});
  return codec_->pixel_format();
}

at::Tensor read_video(const fs::path& path) {
  const VideoFile file(path);
  at::Tensor frames = at::empty({file.frame_count(), file.height(), file.width(), 3}, at::kByte);
  std::vector<FrameRequest> requests;
  requests.reserve(file.frame_count());
  for (std::int64_t frame = 0; frame < file.frame_count(); ++frame) {
    requests.push_back({frame, frames[frame].mutable_data_ptr<std::uint8_t>()});
  }
  VideoDecoder().decode(file, std::move(requests));
  return frames;
}

}  // namespace sinew
