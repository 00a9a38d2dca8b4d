#include "data/lerobot/packer.h"

#include <ATen/ATen.h>

#include <algorithm>
#include <cmath>

#include "base/error.h"
#include "data/frame_tensors.h"

namespace sinew::lerobot {
namespace {

constexpr std::int64_t kFilesPerChunk = 1000;
constexpr double kMebibyte = 1 << 20U;
constexpr const char* kDataPath = "data/chunk-{chunk_index:03d}/file-{file_index:03d}.parquet";
constexpr const char* kVideoPath =
    "videos/{video_key}/chunk-{chunk_index:03d}/file-{file_index:03d}.mp4";
/// LeRobot compares times in float32, which misses its own tolerance in much longer videos.
constexpr double kLongestJoinedVideoS = 600;

/// Without this, pandas gives LeRobot row numbers in place of the tasks' text.
constexpr const char* kTasksPandasMetadata =
    R"({"index_columns":["task"],"column_indexes":[],"columns":[)"
    R"({"name":"task_index","field_name":"task_index","pandas_type":"int64",)"
    R"("numpy_type":"int64","metadata":null},)"
    R"({"name":"task","field_name":"task","pandas_type":"unicode",)"
    R"("numpy_type":"object","metadata":null}]})";

FileNumbers numbers_of_file(std::int64_t file) {
  return {.chunk = file / kFilesPerChunk, .file = file % kFilesPerChunk};
}

Json integer_if_whole(double value) {
  return value == std::round(value) ? Json(std::llround(value)) : Json(value);
}

void check_features(const Features& features) {
  std::set<std::string> names;
  for (const Feature& feature : features) {
    if (!names.insert(feature.name).second || feature.name.empty() ||
        feature.name.find('/') != std::string::npos) {
      fail("A dataset cannot have a feature named '{}': names must differ and hold no slash.",
           feature.name);
    }
    const bool is_picture = feature.shape.size() == 3 && feature.shape[2] == 3;
    if ((!tensor_type(feature.dtype) && feature.dtype != "string") ||
        (feature.is_camera() && !is_picture) || feature.value_count() < 1) {
      fail("A dataset cannot hold '{}' as {} of shape {}.", feature.name, feature.dtype,
           feature.shape);
    }
  }
}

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

VideoSettings dataset_video_settings(const WriterSettings& settings) {
  return {.fps = settings.fps, .codec = settings.video_codec, .crf = 30, .key_interval = 2};
}

std::vector<std::string> distinct_tasks(const EncodedEpisode& episode) {
  std::vector<std::string> tasks;
  std::set<std::string_view> seen;
  for (const std::string& task : episode.table.task) {
    if (seen.insert(task).second) tasks.push_back(task);
  }
  return tasks;
}

Packer::Packer(fs::path root, WriterSettings settings, const std::vector<std::string>& tasks)
    : root_(std::move(root)), settings_(std::move(settings)), tasks_(tasks) {
  if (!std::isfinite(settings_.fps) || settings_.fps <= 0) {
    fail("A dataset cannot have {} frames a second.", settings_.fps);
  }
  Features& features = settings_.features;
  features.insert(features.end(), index_features().begin(), index_features().end());
  for (Feature& feature : features) {
    if (feature.shape.empty()) feature.shape = {1};
  }
  check_features(features);
  for (std::int64_t i = 0; i < std::ssize(tasks); ++i) task_indices_.emplace(tasks[i], i);
}

void Packer::number(EncodedEpisode& episode) {
  const std::int64_t length = episode.table.size();
  std::vector<std::int64_t> task_indices;
  std::vector<float> timestamps;
  for (const std::string& task : episode.table.task) {
    const auto [entry, is_new] = task_indices_.try_emplace(task, std::ssize(tasks_));
    if (is_new) tasks_.push_back(task);
    timestamps.push_back(
        static_cast<float>(static_cast<double>(timestamps.size()) / settings_.fps));
    task_indices.push_back(entry->second);
  }
  NamedTensors& tensors = episode.table.tensors;
  tensors["timestamp"] = at::tensor(timestamps);
  tensors["frame_index"] = at::arange(length);
  tensors["episode_index"] = at::full({length}, episode_count(), at::kLong);
  tensors["index"] = at::arange(frame_count_, frame_count_ + length);
  tensors["task_index"] = at::tensor(task_indices);
}

std::vector<ParquetColumn> Packer::columns(const EncodedEpisode& episode) const {
  std::vector<ParquetColumn> columns;
  for (const Feature& feature : settings_.features) {
    const std::string& name = feature.name;
    if (feature.dtype == "image") {
      columns.push_back({name, ParquetColumn::Pictures{episode.stored.at(name).items}});
    } else if (feature.dtype == "string") {
      columns.push_back({name, ParquetColumn::Texts{episode.stored.at(name).items}});
    } else if (feature.dtype != "video") {
      const bool scalar = feature.shape == std::vector<std::int64_t>{1};
      const at::Tensor& values = episode.table.at(name);
      columns.push_back({name, scalar ? values.flatten() : values});
    }
  }
  return columns;
}

void Packer::add(const EncodedEpisode& episode) {
  const std::int64_t length = episode.table.size();
  add_rows(episode);
  for (const Feature& feature : settings_.features) {
    if (feature.dtype == "video") add_video(feature, episode.stored.at(feature.name), length);
  }
  add_statistics(episode);
  note_file("meta/episodes", 0);
  episode_integers_["episode_index"].push_back(episode_count());
  episode_integers_["length"].push_back(length);
  episode_integers_["dataset_from_index"].push_back(frame_count_);
  frame_count_ += length;
  episode_integers_["dataset_to_index"].push_back(frame_count_);
  episode_tasks_.push_back(distinct_tasks(episode));
}

void Packer::note_file(const std::string& prefix, std::int64_t file) {
  episode_integers_[prefix + "/chunk_index"].push_back(numbers_of_file(file).chunk);
  episode_integers_[prefix + "/file_index"].push_back(numbers_of_file(file).file);
}

void Packer::add_rows(const EncodedEpisode& episode) {
  if (!table_ ||
      static_cast<double>(table_->bytes_written()) >= settings_.data_files_size_in_mb * kMebibyte) {
    if (table_) table_->finish();
    table_ = std::make_unique<ParquetWriter>(
        expand_path(root_, kDataPath, numbers_of_file(table_count_++)));
  }
  table_->write(columns(episode));
  note_file("data", table_count_ - 1);
}

void Packer::add_video(const Feature& camera, const StoredFeature& stored, std::int64_t length) {
  VideoTrack& track = videos_[camera.name];
  if (stored.video != track.source) {
    const VideoFile video(stored.video);
    VideoJoiner* joiner = track.joiner.get();
    if (joiner != nullptr && joiner->accepts(video) &&
        static_cast<double>(joiner->bytes_written()) <
            settings_.video_files_size_in_mb * kMebibyte &&
        static_cast<double>(joiner->frame_count()) < kLongestJoinedVideoS * settings_.fps) {
      track.source_start = joiner->frame_count();
      joiner->append(video);
    } else {
      if (joiner != nullptr) joiner->finish();
      if (joiner == nullptr) track.facts = describe_video(video, settings_.fps);
      track.source_start = 0;
      track.joiner = std::make_unique<VideoJoiner>(
          expand_path(root_, kVideoPath, numbers_of_file(track.file_count++), camera.name),
          settings_.fps, video);
    }
    track.source = stored.video;
  }
  const std::string prefix = "videos/" + camera.name;
  const std::int64_t first = track.source_start + stored.first_video_frame;
  note_file(prefix, track.file_count - 1);
  episode_times_[prefix + "/from_timestamp"].push_back(static_cast<double>(first) / settings_.fps);
  episode_times_[prefix + "/to_timestamp"].push_back(static_cast<double>(first + length) /
                                                     settings_.fps);
}

void Packer::add_statistics(const EncodedEpisode& episode) {
  const auto append = [&](const std::string& feature, const FeatureStatistics& statistics) {
    FeatureStatistics& columns = episode_statistics_[feature];
    for (const auto& [name, values] : statistics) {
      columns[name].insert(columns[name].end(), values.begin(), values.end());
    }
  };
  for (const auto& [name, values] : episode.table.tensors) {
    append(name, compute_statistics(values));
    numbers_[name].push_back(values);
  }
  for (const auto& [name, histogram] : episode.pixels) {
    append(name, histogram.statistics());
    pixels_[name].add(histogram);
  }
}

void Packer::write_episodes() const {
  std::vector<ParquetColumn> columns{{"tasks", ParquetColumn::TextLists{episode_tasks_}}};
  for (const auto& [name, values] : episode_integers_)
    columns.push_back({name, at::tensor(values)});
  for (const auto& [name, values] : episode_times_) {
    columns.push_back({name, at::tensor(values, at::kDouble)});
  }
  for (const Feature& feature : settings_.features) {
    if (!episode_statistics_.contains(feature.name)) continue;
    std::vector<std::int64_t> shape = statistic_shape(feature);
    shape.insert(shape.begin(), episode_count());
    for (const auto& [name, values] : episode_statistics_.at(feature.name)) {
      const at::Tensor flat = at::tensor(values, at::kDouble);
      columns.push_back({fmt::format("stats/{}/{}", feature.name, name),
                         name == "count" ? flat.to(at::kLong).unsqueeze(1) : flat.view(shape)});
    }
  }
  ParquetWriter writer(root_ / "meta/episodes/chunk-000/file-000.parquet");
  writer.write(columns);
  writer.finish();
}

void Packer::write_tasks() const {
  ParquetWriter writer(root_ / "meta/tasks.parquet", {{"pandas", kTasksPandasMetadata}});
  writer.write(std::vector<ParquetColumn>{{"task_index", at::arange(std::ssize(tasks_))},
                                          {"task", ParquetColumn::Texts{tasks_}}});
  writer.finish();
}

void Packer::write_statistics() const {
  Statistics statistics;
  for (const auto& [name, parts] : numbers_) statistics[name] = compute_statistics(at::cat(parts));
  for (const auto& [name, histogram] : pixels_) statistics[name] = histogram.statistics();
  write_json(root_ / "meta/stats.json", statistics_to_json(statistics, settings_.features));
}

Json Packer::info() const {
  Json features = Json::object();
  for (const Feature& feature : settings_.features) {
    Json& entry = features[feature.name];
    entry = {{"dtype", feature.dtype}, {"shape", feature.shape}, {"names", nullptr}};
    if (!feature.names.empty()) entry["names"] = feature.names;
    if (feature.is_camera()) entry["names"] = {"height", "width", "channels"};
    if (videos_.contains(feature.name)) entry["info"] = videos_.at(feature.name).facts;
  }
  return {
      {"codebase_version", "v3.0"},
      {"robot_type", settings_.robot_type.empty() ? Json() : Json(settings_.robot_type)},
      {"total_episodes", episode_count()},
      {"total_frames", frame_count_},
      {"total_tasks", tasks_.size()},
      {"chunks_size", kFilesPerChunk},
      {"data_files_size_in_mb", integer_if_whole(settings_.data_files_size_in_mb)},
      {"video_files_size_in_mb", integer_if_whole(settings_.video_files_size_in_mb)},
      {"fps", integer_if_whole(settings_.fps)},
      {"splits", {{"train", fmt::format("0:{}", episode_count())}}},
      {"data_path", kDataPath},
      {"video_path", videos_.empty() ? Json() : Json(kVideoPath)},
      {"features", features},
  };
}

void Packer::finish() {
  if (!table_) fail("No episode was finished, so there is no dataset in {}.", root_.string());
  table_->finish();
  for (auto& [name, track] : videos_) track.joiner->finish();
  write_episodes();
  write_tasks();
  write_statistics();
  write_json(root_ / "meta/info.json", info());
}

}  // namespace sinew::lerobot
