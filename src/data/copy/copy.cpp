#include "data/copy/copy.h"

#include <ATen/Parallel.h>

#include <algorithm>

#include "base/progress.h"
#include "data/copy/plan.h"
#include "data/lerobot/packer.h"
#include "data/spread.h"
#include "formats/image.h"

namespace sinew {
namespace {

constexpr std::int64_t kPicturesForStatistics = 24;

struct FetchedEpisode {
  EncodedEpisode episode;
  lerobot::EpisodeExtras extras;
};

void fetch_statistics(const CopyPlan& plan, const CopiedEpisode& item, const Feature& camera,
                      FetchedEpisode& fetched) {
  const FeatureStatistics stored = item.source->stored_statistics(camera, *item.episode);
  if (!is_depth(camera) && (stored.empty() || plan.settings().measures_cameras)) {
    const auto some =
        spread_evenly(item.episode->length, kPicturesForStatistics, item.episode->first_frame);
    fetched.episode.pixels[camera.name].add(
        item.source->dataset().read(some, {{camera.name}}).at(camera.name));
  } else if (!stored.empty()) {
    fetched.extras.camera_statistics[camera.name] = stored;
  }
}

StoredFeature fetch_pictures(const CopiedEpisode& item, const Feature& camera) {
  StoredFeature stored = item.source->stored(camera, *item.episode);
  if (!stored.items.empty()) return stored;
  item.source->dataset().scan(camera, *item.episode, [&](const at::Tensor& picture) {
    stored.items.push_back(encode_png(picture));
  });
  return stored;
}

StoredFeature reencode(const CopyPlan& plan, const CopiedEpisode& item, const Feature& camera,
                       const fs::path& path) {
  VideoWriter video(path,
                    reencoding_settings(*item.source, camera, *item.episode, plan.schema().writer));
  item.source->dataset().scan(camera, *item.episode, [&](const at::Tensor& picture) {
    fail_if_copy_interrupted();
    video.add(picture);
  });
  video.finish();
  return {.video = path};
}

/// The slow part of an episode, which threads do side by side.
FetchedEpisode fetch_episode(const CopyPlan& plan, std::int64_t index,
                             const fs::path& work_folder) {
  const CopiedEpisode& item = plan.episodes()[index];
  const EpisodeTasks tasks = episode_tasks(*item.source, *item.episode, plan.settings());
  FetchedEpisode fetched{{.table = plan.table_of(item, tasks)}, {.tasks = tasks.listed}};
  for (const Feature& camera : plan.cameras()) {
    const std::string& name = camera.name;
    fetch_statistics(plan, item, camera, fetched);
    if (item.is_reencoded(camera)) {
      fetched.episode.stored[name] =
          reencode(plan, item, camera, work_folder / fmt::format("{}.{}.mp4", name, index));
    } else if (camera.dtype == "video") {
      fetched.episode.stored[name] = item.cuts.at(name).stored;
      fetched.extras.video_pieces[name] = item.cuts.at(name).piece;
    } else if (!is_depth(camera)) {
      fetched.episode.stored[name] = fetch_pictures(item, camera);
    }
  }
  return fetched;
}

void write_copy(const CopyPlan& plan, const fs::path& folder) {
  const fs::path work_folder = folder / "encoding";
  const std::map<std::string, ParquetValues> added = plan.added_episode_columns();
  Features depth_cameras;
  std::ranges::copy_if(plan.cameras(), std::back_inserter(depth_cameras), is_depth);
  lerobot::Packer packer(folder, plan.schema().writer, plan.tasks(), depth_cameras);
  Progress progress("Copying", plan.frame_count(), "frames");
  const std::int64_t total = std::ssize(plan.episodes());
  for (std::int64_t first = 0; first < total; first += at::get_num_threads()) {
    fail_if_copy_interrupted();
    std::vector<FetchedEpisode> some(std::min<std::int64_t>(at::get_num_threads(), total - first));
    at::parallel_for(0, std::ssize(some), 1, [&](std::int64_t begin, std::int64_t end) {
      for (std::int64_t i = begin; i < end; ++i)
        some[i] = fetch_episode(plan, first + i, work_folder);
    });
    for (auto& [episode, extras] : some) {
      extras.columns = plan.carried_columns(plan.episodes()[packer.episode_count()]);
      packer.number(episode);
      packer.add(episode, extras);
      progress.advance(episode.table.size());
    }
    fs::remove_all(work_folder);
  }
  packer.finish(added);
}

}  // namespace

void copy_episodes(std::span<const Selection> selections, const fs::path& folder,
                   const CopySettings& settings) {
  const CopyPlan plan(selections, settings);
  write_copy(plan, folder);
  inherit_descriptions(selections, plan.schema(), folder);
  read_back(plan, folder);
  fail_if_copy_interrupted();
}

}  // namespace sinew
