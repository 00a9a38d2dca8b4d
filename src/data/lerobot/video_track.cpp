#include "data/lerobot/video_track.h"

#include "base/log.h"
#include "data/lerobot/layout.h"

namespace sinew::lerobot {
namespace {

/// LeRobot compares times in float32, which misses its own tolerance in much longer videos.
constexpr double kLongestJoinedVideoS = 600;

Json describe_video(const VideoFile& video, double fps) {
  return {{"video.height", video.height()},
          {"video.width", video.width()},
          {"video.codec", video.codec()},
          {"video.pix_fmt", VideoDecoder().pixel_format(video)},
          {"video.is_depth_map", false},
          {"video.fps", integer_if_whole(fps)},
          {"video.channels", 3},
          {"has_audio", false}};
}

}  // namespace

VideoTrack::VideoTrack(fs::path root, std::string camera, const WriterSettings& settings)
    : root_(std::move(root)),
      camera_(std::move(camera)),
      fps_(settings.fps),
      file_size_mb_(settings.video_files_size_in_mb) {}

VideoTrack::Place VideoTrack::add(const StoredFeature& episode, std::optional<FrameRange> piece) {
  if (!source_ || source_->path() != episode.video) {
    source_ = std::make_unique<VideoFile>(episode.video);
    copied_ = {};
  }
  const FrameRange wanted = piece.value_or(FrameRange{.end = source_->frame_count()});
  // An episode that is merged in twice gets its frames twice.
  const bool goes_back = episode.first_video_frame <= last_start_;
  last_start_ = episode.first_video_frame;
  if (goes_back || wanted.first < copied_.first || wanted.first >= copied_.end) {
    if (!joiner_ || !joiner_->accepts(*source_) || !has_room()) start_file();
    copied_ = {wanted.first, wanted.first};
  }
  if (wanted.end > copied_.end) {
    joiner_->append(*source_, {copied_.end, wanted.end});
    copied_.end = wanted.end;
  }
  return {.file = file_count_ - 1,
          .first_frame = joiner_->frame_count() - (copied_.end - episode.first_video_frame)};
}

bool VideoTrack::has_room() const {
  return static_cast<double>(joiner_->bytes_written()) < file_size_mb_ * kMebibyte &&
         static_cast<double>(joiner_->frame_count()) < kLongestJoinedVideoS * fps_;
}

void VideoTrack::start_file() {
  if (joiner_) joiner_->finish();
  if (!joiner_) facts_ = describe_video(*source_, fps_);
  codecs_.insert(source_->codec());
  joiner_ = std::make_unique<VideoJoiner>(
      expand_path(root_, kVideoPath, numbers_of_file(file_count_++), camera_), fps_, *source_);
}

void VideoTrack::finish() {
  joiner_->finish();
  if (codecs_.size() == 1) return;
  log::warn(
      "The videos of '{}' are {}, in separate files. Sinew and LeRobot read each by its own codec, "
      "though info.json can name only one.",
      camera_, fmt::join(codecs_, " and "));
}

}  // namespace sinew::lerobot
