#include "report/dataset_clips.h"

#include <ATen/ATen.h>

#include <algorithm>
#include <cmath>
#include <optional>

#include "base/interrupt.h"
#include "base/log.h"
#include "base/secrets.h"
#include "data/spread.h"
#include "formats/video.h"
#include "formats/video_reader.h"
#include "report/html.h"

namespace sinew::report {
namespace {

/// The time from one of these frames to the next, if that is always the same.
std::optional<double> even_period_s(const VideoFile& video, std::int64_t first, std::int64_t count,
                                    double fps) {
  const auto times = std::span(video.times_s()).subspan(first, count);
  if (count == 1) return video.frame_count() == 1 ? std::optional(1 / fps) : std::nullopt;
  const double period_s = (times.back() - times.front()) / static_cast<double>(count - 1);
  for (std::int64_t i = 0; i < count; ++i) {
    const double drift_s = times[i] - times.front() - (static_cast<double>(i) * period_s);
    if (std::abs(drift_s) >= period_s / 4) return std::nullopt;
  }
  return period_s;
}

bool browsers_play(const VideoFile& video) {
  if (video.codec() != "h264" && video.codec() != "av1") return false;
  const std::string pixels = VideoDecoder().pixel_format(video);
  return pixels == "yuv420p" || pixels == "yuvj420p";
}

/// Some file systems have no links.
void link_or_copy(const fs::path& file, const fs::path& link) {
  make_folder(link.parent_path());
  std::error_code error;
  fs::create_symlink(fs::canonical(file), link, error);
  if (error) fs::copy_file(file, link, error);
  if (error) fail_to_write(link, error.value());
}

at::Tensor shrunk(const at::Tensor& picture) {
  const std::int64_t side = std::max(picture.size(0), picture.size(1));
  if (side <= kMaxPreviewSide) return picture;
  const auto scaled = [&](int axis) {
    return std::max<std::int64_t>(1, picture.size(axis) * kMaxPreviewSide / side);
  };
  const at::Tensor planes = picture.unsqueeze(0).permute({0, 3, 1, 2});
  return at::_upsample_bilinear2d_aa(planes, {scaled(0), scaled(1)}, /*align_corners=*/false)[0]
      .permute({1, 2, 0});
}

}  // namespace

DatasetClips::DatasetClips(const Dataset& dataset, const Features& cameras,
                           std::span<const Episode* const> episodes, ClipSettings settings)
    : dataset_(dataset), cameras_(cameras), settings_(std::move(settings)) {
  for (const Feature& camera : cameras) {
    if (camera.dtype == "video" && settings_.storage == ClipStorage::kInFolder) {
      link_videos(camera, episodes);
    }
  }
  for (const Episode* episode : episodes) {
    std::int64_t pixels = 0;
    for (const Feature& camera : cameras) {
      if (linked_.contains({camera.name, episode->index})) continue;
      pixels += episode->length * camera.shape[0] * camera.shape[1];
    }
    if (pixels > 0) costs_.emplace_back(episode->index, pixels);
  }
}

void DatasetClips::link_videos(const Feature& camera, std::span<const Episode* const> episodes) {
  // Only decoding tells the pixel format, so one file stands for all of its codec.
  std::map<std::string, bool> plays_by_codec;
  std::optional<VideoFile> video;
  for (const Episode* episode : episodes) {
    if (stop_requested()) return;
    StoredFeature stored;
    try {
      stored = dataset_.stored(camera, *episode);
      if (stored.video.empty()) continue;
      if (!video || video->path() != stored.video) video.emplace(stored.video);
      if (!plays_by_codec.contains(video->codec())) {
        plays_by_codec.emplace(video->codec(), browsers_play(*video));
      }
    } catch (const Error&) {
      // Its preview will say what is wrong.
      continue;
    }
    const auto period_s =
        even_period_s(*video, stored.first_video_frame, episode->length, settings_.fps);
    // Browsers disagree on the times of a file that does not start at 0.
    if (!plays_by_codec.at(video->codec()) || !period_s || video->start_s() != 0) continue;
    const auto [link, is_new] =
        links_.emplace(stored.video, fmt::format("videos/file-{}.mp4", links_.size()));
    if (is_new) link_or_copy(stored.video, settings_.folder / link->second);
    linked_[{camera.name, episode->index}] = {
        {"src", link->second},
        {"codec", video->codec()},
        {"start_s", video->times_s()[stored.first_video_frame]},
        {"period_s", *period_s}};
  }
}

void DatasetClips::limit_previews(double pixels) {
  double total = 0;
  for (const auto& [episode, cost] : costs_) total += cost;
  if (total <= pixels) return;
  for (const auto& [episode, cost] : costs_) skipped_.insert(episode);
  const auto count = static_cast<std::int64_t>(static_cast<double>(costs_.size()) * pixels / total);
  for (const std::int64_t place :
       spread_evenly(std::ssize(costs_), std::max<std::int64_t>(count, 1))) {
    skipped_.erase(costs_[place].first);
  }
}

Json DatasetClips::of(const Episode& episode) const {
  Json clips = Json::array();
  for (std::size_t camera = 0; camera < cameras_.size(); ++camera) {
    if (const auto link = linked_.find({cameras_[camera].name, episode.index});
        link != linked_.end()) {
      clips.push_back(link->second);
    } else if (shows(episode)) {
      clips.push_back(preview(camera, episode));
    } else {
      clips.push_back({{"note", fmt::format("No video was made. Ask for it with --episodes=[{}].",
                                            episode.index)}});
    }
  }
  return clips;
}

Json DatasetClips::preview(std::size_t camera, const Episode& episode) const {
  constexpr int kFramesBetweenKeys = 20;
  const std::string name = fmt::format("videos/{}-{}.mp4", episode.index, camera);
  const fs::path path = settings_.folder / name;
  // Small pictures are enlarged on the page, which shows every flaw.
  const int crf = cameras_[camera].shape[1] <= kMaxPreviewSide / 4 ? 18 : 26;
  VideoWriter video(path, {.fps = settings_.fps, .crf = crf, .key_interval = kFramesBetweenKeys});
  bool is_writing = false;
  try {
    dataset_.scan(cameras_[camera], episode, [&](const at::Tensor& picture) {
      is_writing = true;
      if (stop_requested()) fail("The page was interrupted, and nothing was written.");
      video.add(shrunk(picture));
      is_writing = false;
    });
  } catch (const Error& error) {
    // People come here to find bad episodes, so a damaged one does not cost them the page.
    if (is_writing) throw;
    log::warn("Episode {} is shown without '{}': {}", episode.index, cameras_[camera].name,
              error.what());
    return {{"note", redacted(error.what())}};
  }
  video.finish();
  const bool is_embedded = settings_.storage == ClipStorage::kEmbedded;
  return {{"src", is_embedded ? data_url("video/mp4", read_file(path)).markup : name},
          {"codec", "h264"},
          {"start_s", 0},
          {"period_s", 1 / settings_.fps}};
}

}  // namespace sinew::report
