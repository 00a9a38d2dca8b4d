#include <ATen/ATen.h>

#include <algorithm>
#include <optional>

#include "base/error.h"
#include "formats/video.h"
#include "formats/video_colour.h"
#include "formats/video_ffmpeg.h"
#include "formats/video_reader.h"

namespace sinew {

class VideoWriter::Encoder {
 public:
  Encoder(fs::path path, const VideoSettings& settings)
      : path_(std::move(path)), settings_(settings), rate_(ffmpeg::frame_rate(settings.fps)) {
    ffmpeg::silence();
  }

  void add(const at::Tensor& picture) {
    if (picture.scalar_type() != at::kByte || picture.dim() != 3 || picture.size(2) != 3 ||
        picture.numel() == 0 || (context_ && picture.sizes() != size_)) {
      fail("The frames of {} must be uint8 [height, width, 3] of one size, but one is {} {}.",
           path_.string(), c10::toString(picture.scalar_type()), picture.sizes().vec());
    }
    if (!context_) open(picture);
    check(av_frame_make_writable(yuv_.get()));
    convert(picture.contiguous());
    yuv_->pts = frame_count_++;
    encode(yuv_.get());
  }

  void finish() {
    if (!output_) fail("{} cannot be written without any frame.", path_.string());
    encode(nullptr);
    output_->finish(Durability::kProcess);
  }

 private:
  void check(int status) const {
    if (status < 0) {
      fail("Cannot encode {} from frames of {}: {}.", path_.string(), size_,
           ffmpeg::error_text(status));
    }
  }

  [[nodiscard]] ffmpeg::Owned<AVFrame> new_frame(AVPixelFormat format) const {
    auto frame = ffmpeg::own(av_frame_alloc());
    frame->format = format;
    frame->width = context_->width;
    frame->height = context_->height;
    check(av_frame_get_buffer(frame.get(), 0));
    return frame;
  }

  void open(const at::Tensor& picture) {
    size_ = picture.sizes().vec();
    const bool av1 = settings_.codec == VideoCodec::kAv1;
    const char* name = av1 ? "libsvtav1" : "libx264";
    const AVCodec* codec = avcodec_find_encoder_by_name(name);
    if (codec == nullptr) fail("Cannot write {}: this FFmpeg lacks {}.", path_.string(), name);
    context_ = ffmpeg::own(avcodec_alloc_context3(codec));
    context_->height = static_cast<int>(size_[0] + (av1 ? 0 : size_[0] % 2));
    context_->width = static_cast<int>(size_[1] + (av1 ? 0 : size_[1] % 2));
    context_->pix_fmt = AV_PIX_FMT_YUV420P;
    // Browsers would otherwise guess the matrix from the size.
    context_->colorspace = AVCOL_SPC_SMPTE170M;
    context_->color_range = AVCOL_RANGE_MPEG;
    context_->framerate = rate_;
    context_->time_base = av_inv_q(rate_);
    context_->thread_count = 1;
    context_->flags |= AV_CODEC_FLAG_GLOBAL_HEADER;
    if (settings_.key_interval > 0) context_->gop_size = settings_.key_interval;

    AVDictionary* options = nullptr;
    av_dict_set_int(&options, "crf", settings_.crf, 0);
    const bool is_quick = settings_.is_quick && !av1;
    av_dict_set(&options, "preset", av1 ? "12" : (is_quick ? "ultrafast" : "veryfast"), 0);
    // These take next to no time, and save a large part of what the preset loses in size.
    if (is_quick) av_dict_set(&options, "x264-params", "cabac=1:deblock=0,0:8x8dct=1", 0);
    if (av1) av_dict_set(&options, "svtav1-params", "lp=1", 0);
    const int status = avcodec_open2(context_.get(), codec, &options);
    av_dict_free(&options);
    check(status);

    yuv_ = new_frame(AV_PIX_FMT_YUV420P);
    if (is_quick) {
      converter_.emplace(size_[0], size_[1]);
    } else {
      rgb_ = new_frame(AV_PIX_FMT_RGB24);
      scaler_ = ffmpeg::own(sws_getContext(
          rgb_->width, rgb_->height, AV_PIX_FMT_RGB24, yuv_->width, yuv_->height,
          AV_PIX_FMT_YUV420P, SWS_BILINEAR | SWS_ACCURATE_RND, nullptr, nullptr, nullptr));
    }
    const auto parameters = ffmpeg::own(avcodec_parameters_alloc());
    check(avcodec_parameters_from_context(parameters.get(), context_.get()));
    output_ = std::make_unique<ffmpeg::Mp4Output>(path_, *parameters, rate_);
  }

  void convert(const at::Tensor& picture) {
    if (converter_) {
      converter_->update(picture.const_data_ptr<std::uint8_t>(),
                         {.data = {yuv_->data[0], yuv_->data[1], yuv_->data[2]},
                          .strides = {yuv_->linesize[0], yuv_->linesize[1], yuv_->linesize[2]}});
      return;
    }
    copy_padded(picture);
    sws_scale(scaler_.get(), rgb_->data, rgb_->linesize, 0, rgb_->height, yuv_->data,
              yuv_->linesize);
  }

  /// Repeats the last row and column where the video is larger than the picture.
  void copy_padded(const at::Tensor& picture) {
    const std::int64_t row_bytes = 3 * size_[1];
    for (std::int64_t y = 0; y < rgb_->height; ++y) {
      const auto* source =
          picture.const_data_ptr<std::uint8_t>() + (std::min(y, size_[0] - 1) * row_bytes);
      std::uint8_t* end = std::copy_n(source, row_bytes, rgb_->data[0] + (y * rgb_->linesize[0]));
      if (rgb_->width > size_[1]) std::copy_n(end - 3, 3, end);
    }
  }

  void encode(const AVFrame* frame) {
    check(avcodec_send_frame(context_.get(), frame));
    while (true) {
      const int status = avcodec_receive_packet(context_.get(), packet_.get());
      if (status == AVERROR(EAGAIN) || status == AVERROR_EOF) return;
      check(status);
      output_->write(*packet_);
    }
  }

  fs::path path_;
  VideoSettings settings_;
  AVRational rate_;
  std::vector<std::int64_t> size_;
  std::int64_t frame_count_ = 0;
  ffmpeg::Owned<AVCodecContext> context_;
  ffmpeg::Owned<AVFrame> rgb_;
  ffmpeg::Owned<AVFrame> yuv_;
  /// A quick video has the converter, and any other `rgb_` and the scaler.
  std::optional<YuvConverter> converter_;
  ffmpeg::Owned<SwsContext> scaler_;
  ffmpeg::Owned<AVPacket> packet_ = ffmpeg::own(av_packet_alloc());
  std::unique_ptr<ffmpeg::Mp4Output> output_;
};

VideoWriter::VideoWriter(const fs::path& path, const VideoSettings& settings)
    : encoder_(std::make_unique<Encoder>(path, settings)) {}

VideoWriter::~VideoWriter() = default;

void VideoWriter::add(const at::Tensor& frame) { encoder_->add(frame); }

void VideoWriter::finish() { encoder_->finish(); }

struct VideoJoiner::State {
  State(const fs::path& path, double fps, const VideoFile& model)
      : parameters(model.parameters_),
        delay(model.reorder_depth_),
        output(path, *parameters, ffmpeg::frame_rate(fps)) {}

  std::shared_ptr<AVCodecParameters> parameters;
  /// By how many frames decoding runs ahead of showing.
  std::int64_t delay;
  ffmpeg::Mp4Output output;
};

VideoJoiner::VideoJoiner(const fs::path& path, double fps, const VideoFile& model)
    : state_(std::make_unique<State>(path, fps, model)) {}

VideoJoiner::~VideoJoiner() = default;

bool VideoJoiner::accepts(const VideoFile& file) const {
  return file.shows_every_frame() && file.reorder_depth_ <= state_->delay &&
         ffmpeg::encoded_alike(*state_->parameters, *file.parameters_);
}

void VideoJoiner::append(const VideoFile& file, FrameRange frames) {
  if (!accepts(file)) fail("{} cannot be joined without re-encoding.", file.path().string());
  const ffmpeg::InputFile input(file.path());
  const auto packet = ffmpeg::own(av_packet_alloc());
  const std::int64_t shift = frame_count_ - frames.first;
  for (std::int64_t position = frames.first; position < frames.end; ++position) {
    const VideoFile::Packet& entry = file.packets_.at(position);
    input.read_packet(entry.offset, entry.size, *packet);
    packet->pts = entry.frame + shift;
    packet->dts = frame_count_++ - state_->delay;
    packet->flags = entry.key ? AV_PKT_FLAG_KEY : 0;
    state_->output.write(*packet);
    bytes_written_ += entry.size;
  }
}

void VideoJoiner::finish() { state_->output.finish(Durability::kDisk); }

}  // namespace sinew
