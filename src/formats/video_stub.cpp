#include "base/error.h"
#include "formats/video.h"
#include "formats/video_reader.h"

namespace sinew {
namespace {

[[noreturn]] void fail_without_ffmpeg() {
  fail("This build cannot read or write video. Rebuild with -DSINEW_WITH_FFMPEG=ON.");
}

}  // namespace

class VideoWriter::Encoder {};
VideoWriter::VideoWriter(const fs::path&, const VideoSettings&) { fail_without_ffmpeg(); }
VideoWriter::~VideoWriter() = default;
void VideoWriter::add(const at::Tensor&) { fail_without_ffmpeg(); }
void VideoWriter::finish() { fail_without_ffmpeg(); }

at::Tensor read_video(const fs::path&) { fail_without_ffmpeg(); }

VideoFile::VideoFile(fs::path path) : path_(std::move(path)) { fail_without_ffmpeg(); }
std::pair<std::int64_t, std::int64_t> VideoFile::group_of(std::int64_t) const {
  fail_without_ffmpeg();
}
FrameRange VideoFile::self_contained(FrameRange) const { fail_without_ffmpeg(); }

class VideoDecoder::Codec {};
VideoDecoder::VideoDecoder() = default;
VideoDecoder::~VideoDecoder() = default;
// NOLINTNEXTLINE(performance-unnecessary-value-param): the real one sorts its copy.
void VideoDecoder::decode(const VideoFile&, std::vector<FrameRequest>) { fail_without_ffmpeg(); }
std::string VideoDecoder::pixel_format(const VideoFile&) { fail_without_ffmpeg(); }

struct VideoJoiner::State {};
VideoJoiner::VideoJoiner(const fs::path&, double, const VideoFile&) { fail_without_ffmpeg(); }
VideoJoiner::~VideoJoiner() = default;
bool VideoJoiner::accepts(const VideoFile&) const { fail_without_ffmpeg(); }
void VideoJoiner::append(const VideoFile&, FrameRange) { fail_without_ffmpeg(); }
void VideoJoiner::finish() { fail_without_ffmpeg(); }

}  // namespace sinew
