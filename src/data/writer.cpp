#include "data/writer.h"

#include <ATen/ATen.h>

#include <atomic>
#include <mutex>

#include "base/error.h"
#include "data/frame_tensors.h"
#include "data/lerobot/packer.h"
#include "formats/image.h"

namespace sinew {
namespace {

constexpr const char* kWorkFolder = "recording";
constexpr const char* kWorkTables = "recording/episode_{episode_index:06d}.parquet";
constexpr const char* kWorkVideos = "recording/{video_key}.episode_{episode_index:06d}.mp4";
constexpr const char* kEpisodeList = "meta/episodes.jsonl";
constexpr const char* kTaskList = "meta/tasks.jsonl";

/// The feature's values in its dtype and shape.
at::Tensor checked_values(const Batch& frames, const Feature& feature, const fs::path& root) {
  const at::Tensor& given = frames.at(feature.name);
  const std::vector<std::int64_t> shape = frames_shape(feature, frames.size());
  const bool scalars = feature.value_count() == 1 && given.numel() == frames.size();
  if ((given.sizes() != shape && !scalars) ||
      (feature.is_camera() && given.scalar_type() != at::kByte)) {
    fail("An episode for {} has '{}' as {} {}, where {} {} was declared.", root.string(),
         feature.name, c10::toString(given.scalar_type()), given.sizes().vec(), feature.dtype,
         shape);
  }
  if (feature.is_camera()) return given.contiguous();
  at::Tensor values = empty_frames(feature, frames.size()).copy_(given.detach().reshape(shape));
  if (const auto row = first_row_not_finite(values)) {
    fail("An episode for {} has NaN or infinity in '{}' at frame {}, and was not stored.",
         root.string(), feature.name, *row);
  }
  return values;
}

}  // namespace

/// Parquet and MP4 files are unreadable until they are closed. So while the v3.0 files grow, each
/// episode also goes into small files of its own, and info.json describes those as a v2.1 dataset.
/// A line in episodes.jsonl commits an episode, and replacing info.json commits the whole.
struct DatasetWriter::State {
  State(fs::path folder, WriterSettings given)
      : root(std::move(folder)), settings(std::move(given)), packer(root, settings) {}

  void begin() const {
    make_folder(root / kWorkFolder);
    write_file(root / kEpisodeList, "", Durability::kProcess);
    write_file(root / kTaskList, "", Durability::kProcess);
    Json info = packer.info();
    info["codebase_version"] = "v2.1";
    info["data_path"] = kWorkTables;
    info["video_path"] = kWorkVideos;
    info[lerobot::kRecordingKey] = lerobot::kRecordingVersion;
    write_json(root / "meta/info.json", info, Durability::kProcess);
  }

  void commit(EncodedEpisode& episode) {
    const lerobot::FileNumbers numbers{.episode = packer.episode_count()};
    ParquetWriter table(lerobot::expand_path(root, kWorkTables, numbers));
    table.write(packer.columns(episode));
    table.finish(Durability::kProcess);
    for (auto& [name, stored] : episode.stored) {
      if (stored.video.empty()) continue;
      const fs::path target = lerobot::expand_path(root, kWorkVideos, numbers, name);
      std::error_code error;
      fs::rename(stored.video, target, error);
      if (error) fail_to_write(target, error.value());
      stored.video = target;
    }
    for (; listed_tasks < packer.tasks().size(); ++listed_tasks) {
      const Json line{{"task_index", listed_tasks}, {"task", packer.tasks()[listed_tasks]}};
      append_to_file(root / kTaskList, dump_json(line) + "\n");
    }
    const Json line{{"episode_index", numbers.episode},
                    {"tasks", lerobot::distinct_tasks(episode)},
                    {"length", episode.table.size()}};
    append_to_file(root / kEpisodeList, dump_json(line) + "\n");
  }

  /// Runs a step after whose failure the files being packed cannot be trusted.
  template <class Step>
  void advance(const Step& step) {
    const std::scoped_lock lock(mutex);
    if (!is_open)
      fail("The recording in {} has ended. It keeps its finished episodes.", root.string());
    is_open = false;
    is_open = step();
  }

  fs::path root;
  WriterSettings settings;
  lerobot::Packer packer;
  std::size_t listed_tasks = 0;
  bool is_open = true;
  std::atomic<std::int64_t> encoded_videos = 0;
  std::mutex mutex;
};

DatasetWriter::DatasetWriter(const fs::path& root, WriterSettings settings)
    : state_(std::make_unique<State>(root, std::move(settings))) {
  for (const Feature& feature : state_->settings.features) {
    if (feature.dtype == "video" && state_->settings.video_codec == VideoCodec::kH264 &&
        (feature.shape[0] % 2 != 0 || feature.shape[1] % 2 != 0)) {
      fail("H.264 needs pictures with even sides, but '{}' is {}.", feature.name, feature.shape);
    }
  }
  require_new_folder(root, "--dataset.root");
  state_->begin();
}

DatasetWriter::~DatasetWriter() = default;

EncodedEpisode DatasetWriter::encode(const Batch& frames) const {
  if (frames.size() == 0) fail("An episode for {} has no frames.", state_->root.string());
  EncodedEpisode episode{.table = {.task = frames.task}};
  for (const Feature& feature : state_->settings.features) {
    const at::Tensor values = checked_values(frames, feature, state_->root);
    if (!feature.is_camera()) {
      episode.table.tensors[feature.name] = values;
      continue;
    }
    episode.pixels[feature.name].add(values);
    StoredFeature& stored = episode.stored[feature.name];
    if (feature.dtype == "image") {
      for (const at::Tensor& picture : values.unbind()) stored.items.push_back(encode_png(picture));
    } else {
      stored.video = state_->root / kWorkFolder / fmt::format("{}.mp4", state_->encoded_videos++);
      VideoWriter video(stored.video, lerobot::dataset_video_settings(state_->settings));
      for (const at::Tensor& picture : values.unbind()) video.add(picture);
      video.finish();
    }
  }
  return episode;
}

std::int64_t DatasetWriter::add(EncodedEpisode episode) {
  std::int64_t index = 0;
  state_->advance([&] {
    index = state_->packer.episode_count();
    state_->packer.number(episode);
    state_->commit(episode);
    state_->packer.add(episode);
    return true;
  });
  return index;
}

void DatasetWriter::finish() {
  state_->advance([&] {
    state_->packer.finish();
    // The dataset is complete, whether or not these can be removed.
    std::error_code ignored;
    for (const char* name : {kEpisodeList, kTaskList, kWorkFolder}) {
      fs::remove_all(state_->root / name, ignored);
    }
    return false;
  });
}

}  // namespace sinew
