#include "data/convert.h"

#include <ATen/ATen.h>
#include <ATen/Parallel.h>

#include <algorithm>

#include "base/error.h"
#include "base/interrupt.h"
#include "base/log.h"
#include "base/progress.h"
#include "data/lerobot/packer.h"
#include "formats/image.h"

namespace sinew {
namespace {

constexpr const char* kRecordedTimestamp = "recorded_timestamp";
constexpr std::int64_t kPicturesForStatistics = 24;
constexpr std::int64_t kPicturesReadBack = 8;
constexpr std::int64_t kFramesReadBackAtOnce = 10'000;

bool is_index_feature(const Feature& feature) {
  return find_feature(lerobot::index_features(), feature.name) != nullptr;
}

/// At most `count` frames, evenly spread over [first, first + length).
std::vector<std::int64_t> spread_frames(std::int64_t first, std::int64_t length,
                                        std::int64_t count) {
  std::vector<std::int64_t> frames(std::min(count, length));
  const std::int64_t steps = std::max<std::int64_t>(std::ssize(frames) - 1, 1);
  for (std::int64_t i = 0; i < std::ssize(frames); ++i)
    frames[i] = first + (i * (length - 1) / steps);
  return frames;
}

Features chosen_of(Features features, const ConvertSettings& settings) {
  std::erase_if(features, [&](const Feature& feature) {
    return settings.features && std::ranges::count(*settings.features, feature.name) == 0;
  });
  return features;
}

class Converter {
 public:
  Converter(const Dataset& source, fs::path folder, const ConvertSettings& settings)
      : source_(source),
        info_(source.info()),
        copied_(chosen_of(info_.features, settings)),
        folder_(std::move(folder)) {
    const std::optional<double> fps = settings.fps ? settings.fps : info_.fps;
    if (!fps) fail("The dataset at {} states no frame rate. Give one.", info_.source);
    settings_ = {.fps = *fps, .robot_type = info_.robot_type};
    std::erase_if(copied_, is_index_feature);
    settings_.features = copied_;
    std::vector<std::string> dropped;
    for (const Feature& feature : chosen_of(info_.other_features, settings)) {
      if (info_.rlds && feature.name == kTask) continue;
      if (feature.dtype == "string") {
        settings_.features.push_back(feature);
      } else {
        dropped.push_back(feature.name);
      }
    }
    if (!dropped.empty()) {
      log::warn("These columns are neither numbers nor text, and are left out: {}",
                fmt::join(dropped, ", "));
    }
    if (has_own_timestamps()) {
      settings_.features.push_back({kRecordedTimestamp, info_.feature("timestamp").dtype, {1}});
    }
  }

  void write() const {
    lerobot::Packer packer(folder_, settings_, info_.tasks);
    Progress progress("Converting", info_.frame_count(), "frames");
    const std::int64_t total = std::ssize(info_.episodes);
    for (std::int64_t first = 0; first < total; first += at::get_num_threads()) {
      if (stop_requested()) fail("The conversion was interrupted, and nothing was written.");
      std::vector<EncodedEpisode> episodes(
          std::min<std::int64_t>(at::get_num_threads(), total - first));
      at::parallel_for(0, std::ssize(episodes), 1, [&](std::int64_t begin, std::int64_t end) {
        for (std::int64_t i = begin; i < end; ++i) episodes[i] = fetch(info_.episodes[first + i]);
      });
      for (EncodedEpisode& episode : episodes) {
        packer.number(episode);
        packer.add(episode);
        progress.advance(episode.table.size());
      }
      fs::remove_all(work_folder());
    }
    packer.finish();
  }

  /// Compares all numbers and some pictures with the source's.
  void read_back() const {
    const auto result = open_dataset(DatasetOptions{.root = folder_, .cache_mb = 0});
    result->verify_files(feature_names(result->info().features), result->info().episode_indices());
    for (const Feature& feature : copied_) {
      if (reencoded_.contains(feature.name)) continue;
      const std::int64_t count = feature.is_camera() ? kPicturesReadBack : info_.frame_count();
      const auto frames = spread_frames(0, info_.frame_count(), count);
      for (std::int64_t first = 0; first < std::ssize(frames); first += kFramesReadBackAtOnce) {
        const auto some = std::span(frames).subspan(
            first, std::min(kFramesReadBackAtOnce, std::ssize(frames) - first));
        const auto bytes_in = [&](const Dataset& dataset) {
          return dataset.read(some, {{feature.name}}).at(feature.name).flatten().view(at::kByte);
        };
        if (bytes_in(source_).equal(bytes_in(*result))) continue;
        fail("'{}' of {} reads back differently after conversion, so nothing was written.",
             feature.name, info_.source);
      }
    }
  }

 private:
  [[nodiscard]] fs::path work_folder() const { return folder_ / "encoding"; }

  [[nodiscard]] bool has_own_timestamps() const {
    const Feature* timestamp = find_feature(info_.features, "timestamp");
    if (timestamp == nullptr || find_feature(info_.features, kRecordedTimestamp) != nullptr) {
      return false;
    }
    const at::Tensor times = source_.column(*timestamp);
    return std::ranges::any_of(info_.episodes, [&](const Episode& episode) {
      const at::Tensor grid = at::arange(episode.length, times.options()) / settings_.fps;
      return !times.narrow(0, episode.first_frame, episode.length).allclose(grid, 1e-6, 1e-4);
    });
  }

  [[nodiscard]] EncodedEpisode fetch(const Episode& episode) const {
    const auto frames = frames_of(info_, std::span(&episode.index, 1));
    EncodedEpisode result{.table = source_.read(frames, {})};
    for (const Feature& feature : settings_.features) {
      const std::string& name = feature.name;
      if (feature.is_camera()) {
        const auto some =
            spread_frames(episode.first_frame, episode.length, kPicturesForStatistics);
        result.pixels[name].add(source_.read(some, {{name}}).at(name));
        result.stored[name] = fetch_camera(feature, episode);
      } else if (feature.dtype == "string") {
        result.stored[name] = source_.stored(feature, episode);
      } else {
        const std::string from = find_feature(info_.features, name) != nullptr ? name : "timestamp";
        result.table.tensors[name] = source_.read(frames, {{from}}).at(from);
      }
    }
    return result;
  }

  [[nodiscard]] StoredFeature fetch_camera(const Feature& camera, const Episode& episode) const {
    StoredFeature stored = source_.stored(camera, episode);
    if (!stored.items.empty() || !stored.video.empty()) return stored;
    if (camera.dtype == "image") {
      source_.scan(camera, episode,
                   [&](const at::Tensor& picture) { stored.items.push_back(encode_png(picture)); });
      return stored;
    }
    stored.video = work_folder() / fmt::format("{}.{}.mp4", camera.name, episode.index);
    VideoWriter video(stored.video, lerobot::dataset_video_settings(settings_));
    source_.scan(camera, episode, [&](const at::Tensor& picture) { video.add(picture); });
    video.finish();
    const std::scoped_lock lock(mutex_);
    if (reencoded_.insert(camera.name).second) {
      log::warn("'{}' is re-encoded where its video frames are not the table's rows.", camera.name);
    }
    return stored;
  }

  const Dataset& source_;
  const DatasetInfo& info_;
  /// The source's numbers and cameras that the copy gets.
  Features copied_;
  fs::path folder_;
  WriterSettings settings_;
  mutable std::set<std::string> reencoded_;
  mutable std::mutex mutex_;
};

}  // namespace

void convert_dataset(const Dataset& source, const fs::path& destination,
                     const ConvertSettings& settings) {
  require_new_folder(destination, "DEST");
  const DatasetInfo& info = source.info();
  for (const std::string& name : settings.features.value_or(std::vector<std::string>{})) {
    if (find_feature(info.other_features, name) == nullptr) (void)info.feature(name);
  }
  const std::vector<std::string> names = feature_names(chosen_of(info.features, settings));
  source.verify_files(names, info.episode_indices());

  try {
    source.verify({.features = names}, info.episode_indices());
  } catch (const Error& error) {
    // The files are whole, so this is a NaN, which a faithful copy keeps.
    log::warn("{} The copy has the same fault.", error.what());
  }

  const InterruptGuard guard;
  AtomicFolder folder(destination);
  const Converter converter(source, folder.temporary_path(), settings);
  converter.write();
  converter.read_back();
  folder.commit();
}

}  // namespace sinew
