#include "data/copy/cuts.h"

#include <algorithm>
#include <map>

#include "base/error.h"
#include "base/log.h"
#include "data/lerobot/packer.h"

namespace sinew {
namespace {

void report_reencoding(const Selection& selection, const Feature& camera,
                       std::span<const std::size_t> places, std::string_view reason) {
  if (places.empty()) return;
  constexpr std::size_t kEpisodesNamed = 10;
  std::vector<std::int64_t> episodes;
  for (const std::size_t place : places) episodes.push_back(selection.episodes[place]);
  std::ranges::sort(episodes);
  const std::string which = fmt::format(
      "episode{} {}{} of {}", episodes.size() > 1 ? "s" : "",
      fmt::join(std::span(episodes).first(std::min(episodes.size(), kEpisodesNamed)), ", "),
      episodes.size() > kEpisodesNamed
          ? fmt::format(" and {} more", episodes.size() - kEpisodesNamed)
          : "",
      selection.source->info().source);
  if (is_depth(camera)) {
    fail(
        "The depth camera '{}' cannot be copied in {}: {}, and Sinew does not encode depth. Leave "
        "it out with `sinew dataset edit --remove=[{}]`.",
        camera.name, which, reason, camera.name);
  }
  log::warn("'{}' is re-encoded in {}: {}.", camera.name, which, reason);
}

}  // namespace

std::vector<VideoCut> plan_cuts(const Selection& selection, const Feature& camera) {
  const CopySource& source = *selection.source;
  std::vector<VideoCut> cuts;
  std::map<fs::path, std::vector<std::size_t>> places_by_file;
  for (const std::int64_t index : selection.episodes) {
    const Episode& episode = source.info().episode(index);
    const StoredFeature stored = source.stored(camera, episode);
    places_by_file[stored.video].push_back(cuts.size());
    cuts.push_back({stored, {stored.first_video_frame, stored.first_video_frame + episode.length}});
  }
  report_reencoding(selection, camera, places_by_file[{}],
                    "the video's frames are not the table's rows");
  places_by_file.erase(fs::path());

  const std::set<fs::path> shared = source.videos_of_others(camera.name, selection.episodes);
  std::vector<std::size_t> entangled;
  for (const auto& [path, places] : places_by_file) {
    const VideoFile video(path);
    std::vector<char> may_stay(video.frame_count(), shared.contains(path) ? 0 : 1);
    const auto marks_of = [&](FrameRange frames) {
      return std::span(may_stay).subspan(frames.first, frames.end - frames.first);
    };
    for (const std::size_t place : places) std::ranges::fill(marks_of(cuts[place].piece), 1);
    for (const std::size_t place : places) {
      cuts[place].piece = video.self_contained(cuts[place].piece);
      if (std::ranges::count(marks_of(cuts[place].piece), 0) == 0) continue;
      cuts[place] = {};
      entangled.push_back(place);
    }
  }
  report_reencoding(selection, camera, entangled,
                    "no key frame parts it from an episode that is left out");
  return cuts;
}

VideoSettings reencoding_settings(const CopySource& source, const Feature& camera,
                                  const Episode& episode, const WriterSettings& writer) {
  VideoSettings settings = lerobot::dataset_video_settings(writer);
  const fs::path video = source.video_of(camera.name, episode.index);
  const bool has_even_sides = camera.shape[0] % 2 == 0 && camera.shape[1] % 2 == 0;
  if (has_even_sides && !video.empty() && VideoFile(video).codec() == "h264") {
    settings.codec = VideoCodec::kH264;
  }
  settings.crf = 18;
  return settings;
}

}  // namespace sinew
