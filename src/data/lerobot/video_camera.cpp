#include "data/lerobot/video_camera.h"

#include <algorithm>
#include <cmath>
#include <set>

#include "base/entry.h"
#include "base/error.h"

namespace sinew::lerobot {
namespace {

/// Video indices held per camera, in frames of about 40 bytes.
constexpr std::int64_t kIndexedFrames = 2'000'000;
constexpr std::int64_t kIndexOverheadFrames = 30;
constexpr std::int64_t kLongestCachedGroup = 512;

/// The first frame that is nearer to `time_s` than to any earlier time on the grid.
std::int64_t first_frame_from(const VideoFile& video, double time_s, double period_s) {
  const std::vector<double>& times = video.times_s();
  const double step_s = times.size() > 1 ? std::min(period_s, times[1] - times[0]) : period_s;
  return std::ranges::lower_bound(times, time_s - (step_s / 2)) - times.begin();
}

}  // namespace

VideoCamera::VideoCamera(const Metadata& metadata, const FrameTable& table, const Feature& feature,
                         std::int64_t number, ReaderCaches& caches)
    : table_(table),
      caches_(caches),
      cache_(caches.frames()),
      feature_(feature),
      timestamp_(*find_feature(metadata.features, "timestamp")),
      number_(number),
      period_s_(1 / metadata.fps),
      indices_(kIndexedFrames) {
  if (metadata.video_path.empty()) return;
  std::map<fs::path, std::size_t> files;
  std::map<std::pair<std::size_t, double>, std::int64_t> starts;
  for (const EpisodeRecord& episode : metadata.episodes) {
    const VideoRecord& record = episode.videos.at(feature.name);
    const auto [file, is_new] =
        files.emplace(expand_path(metadata.root, metadata.video_path, record.numbers, feature.name),
                      files.size());
    if (is_new) paths_.push_back(file->first);
    placements_[episode.index] = {file->second, record.from_s, record.to_s};
    if (episode.length == 0) continue;
    placements_[episode.index].contested =
        !starts.emplace(std::pair(file->second, record.from_s), episode.index).second;
  }
}

bool VideoCamera::has_files() const { return std::ranges::any_of(paths_, entry_exists); }

const std::vector<std::int64_t>& VideoCamera::measure() {
  for (std::size_t file = 0; file < paths_.size(); ++file) {
    try {
      const auto video = open(file);
      feature_.shape = {video->height(), video->width(), 3};
      break;
    } catch (const Error&) {
      // The file is reported if and when this camera is used.
      continue;
    }
  }
  return feature_.shape;
}

std::shared_ptr<const VideoFile> VideoCamera::open(std::size_t file) const {
  return indices_.get(
      file, [&] { return std::make_shared<VideoFile>(paths_[file]); },
      [](const VideoFile& video) { return video.frame_count() + kIndexOverheadFrames; });
}

VideoCamera::Clip VideoCamera::clip_of(const Episode& episode) const {
  const Placement& placement = placements_.at(episode.index);
  const auto video = open(placement.file);
  if (video->height() != feature_.shape[0] || video->width() != feature_.shape[1]) {
    fail(
        "{} is {}x{}, but the other videos of '{}' are {}x{}. Leave episode {} out with "
        "--dataset.episodes.",
        video->path().string(), video->width(), video->height(), feature_.name, feature_.shape[1],
        feature_.shape[0], episode.index);
  }
  if (placement.contested) {
    fail(
        "Episode {} and an earlier one both start {} s into {}. Repair the times of '{}' in "
        "meta/episodes.",
        episode.index, placement.from_s, video->path().string(), feature_.name);
  }
  const std::int64_t first = first_frame_from(*video, placement.from_s, period_s_);
  const std::int64_t end =
      placement.to_s ? first_frame_from(*video, *placement.to_s, period_s_) : video->frame_count();
  return {video, placement.file, first, std::max<std::int64_t>(0, end - first)};
}

std::int64_t VideoCamera::video_frame(const Clip& clip, const Episode& episode,
                                      std::int64_t frame) const {
  const std::int64_t row = frame - episode.first_frame;
  if (clip.count == episode.length) return clip.first + row;

  const double time_s =
      placements_.at(episode.index).from_s + table_.column(timestamp_)[frame].item<double>();
  const auto times = std::span(clip.video->times_s()).subspan(clip.first, clip.count);
  auto nearest = std::ranges::lower_bound(times, time_s);
  if (nearest != times.begin() &&
      (nearest == times.end() || time_s - *std::prev(nearest) < *nearest - time_s)) {
    --nearest;
  }
  constexpr double kHalfAFrame = 0.501;
  if (nearest == times.end() || !(std::abs(*nearest - time_s) <= kHalfAFrame * period_s_)) {
    fail(
        "{} has no frame at {:.3f} s, for row {} of episode {}: it has {} frames of '{}' for the "
        "episode's {} rows. Replace the video, or leave the episode out with --dataset.episodes.",
        clip.video->path().string(), time_s, row, episode.index, clip.count, feature_.name,
        episode.length);
  }
  return clip.first + (nearest - times.begin());
}

void VideoCamera::verify(const Episode& episode) const {
  const Clip clip = clip_of(episode);
  if (clip.count == episode.length) return;
  for (std::int64_t row = 0; row < episode.length; ++row) {
    (void)video_frame(clip, episode, episode.first_frame + row);
  }
}

StoredFeature VideoCamera::stored(const Episode& episode) const {
  const Clip clip = clip_of(episode);
  const std::int64_t first = video_frame(clip, episode, episode.first_frame);
  for (std::int64_t row = 1; row < episode.length; ++row) {
    if (video_frame(clip, episode, episode.first_frame + row) != first + row) return {};
  }
  if (!clip.video->shows_every_frame()) return {};
  return {.video = clip.video->path(), .first_video_frame = first};
}

FrameCache::Key VideoCamera::cache_key(std::size_t file, std::int64_t frame) const {
  return {.source = (number_ << 32U) + static_cast<std::int64_t>(file), .frame = frame};
}

void VideoCamera::read(const DatasetInfo& info, std::span<const std::int64_t> frames,
                       std::uint8_t* pixels) const {
  const std::int64_t size = feature_.value_count();
  std::map<std::size_t, std::vector<FrameRequest>> missing;
  for (const std::int64_t frame : frames) {
    const Episode& episode = info.episode_of_frame(frame);
    const Clip clip = clip_of(episode);
    const std::int64_t number = video_frame(clip, episode, frame);
    if (!cache_.copy_to(cache_key(clip.file, number), std::span(pixels, size))) {
      missing[clip.file].push_back({number, pixels});
    }
    pixels += size;
  }
  for (auto& [file, requests] : missing) decode(file, std::move(requests));
}

void VideoCamera::decode(std::size_t file, std::vector<FrameRequest> requests) const {
  const auto video = open(file);
  // Reaching a frame costs most of what its whole group does, so the cache takes whole groups.
  std::map<std::int64_t, std::vector<std::uint8_t>> to_keep;
  for (const FrameRequest& request : requests) {
    const auto [first, end] = video->group_of(request.frame);
    if (to_keep.contains(request.frame) || end - first > kLongestCachedGroup) continue;
    if (!cache_.reserve(end - first, feature_.value_count())) continue;
    for (std::int64_t frame = first; frame < end; ++frame) {
      to_keep[frame].resize(feature_.value_count());
    }
  }
  for (auto& [frame, pixels] : to_keep) requests.push_back({frame, pixels.data()});

  // A decoder that stays with its camera is never set up again, but a mixture has too many cameras.
  const std::string kind = caches_.datasets() == 1
                               ? feature_.name
                               : fmt::format("{} {}", video->codec(), feature_.shape);
  std::unique_ptr<VideoDecoder> decoder = caches_.take_decoder(kind);
  decoder->decode(*video, std::move(requests));
  for (auto& [frame, pixels] : to_keep) cache_.insert(cache_key(file, frame), std::move(pixels));
  caches_.keep_decoder(kind, std::move(decoder));
}

}  // namespace sinew::lerobot
