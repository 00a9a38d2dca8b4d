#include "data/lerobot/packer.h"

#include <ATen/ATen.h>

#include <algorithm>
#include <cmath>

#include "base/error.h"
#include "data/frame_tensors.h"

namespace sinew::lerobot {
namespace {

/// Without this, pandas gives LeRobot row numbers in place of the tasks' text.
constexpr const char* kTasksPandasMetadata =
    R"({"index_columns":["task"],"column_indexes":[],"columns":[)"
    R"({"name":"task_index","field_name":"task_index","pandas_type":"int64",)"
    R"("numpy_type":"int64","metadata":null},)"
    R"({"name":"task","field_name":"task","pandas_type":"unicode",)"
    R"("numpy_type":"object","metadata":null}]})";

void check_features(const Features& features) {
  std::set<std::string> names;
  for (const Feature& feature : features) {
    if (!names.insert(feature.name).second || feature.name.empty() ||
        feature.name.find('/') != std::string::npos) {
      fail("A dataset cannot have a feature named '{}': names must differ and hold no slash.",
           feature.name);
    }
    const bool is_picture = feature.shape.size() == 3 && feature.shape[2] == 3;
    if (!tensor_type(feature.dtype) || (feature.is_camera() && !is_picture) ||
        feature.value_count() < 1) {
      fail("A dataset cannot hold '{}' as {} of shape {}.", feature.name, feature.dtype,
           feature.shape);
    }
  }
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

Packer::Packer(fs::path root, WriterSettings settings, const std::vector<std::string>& tasks,
               const Features& depth_cameras)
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
  all_features_ = features;
  all_features_.insert(all_features_.end(), depth_cameras.begin(), depth_cameras.end());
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
    } else if (feature.dtype != "video") {
      const bool scalar = feature.shape == std::vector<std::int64_t>{1};
      const at::Tensor& values = episode.table.at(name);
      columns.push_back({name, scalar ? values.flatten() : values});
    }
  }
  return columns;
}

void Packer::add(const EncodedEpisode& episode, const EpisodeExtras& extras) {
  const std::int64_t length = episode.table.size();
  add_rows(episode, extras);
  add_videos(episode, extras);
  add_statistics(episode, extras);
  note_file("meta/episodes", 0);
  episode_integers_["episode_index"].push_back(episode_count());
  episode_integers_["length"].push_back(length);
  episode_integers_["dataset_from_index"].push_back(frame_count_);
  frame_count_ += length;
  episode_integers_["dataset_to_index"].push_back(frame_count_);
  episode_tasks_.push_back(extras.tasks.empty() ? distinct_tasks(episode) : extras.tasks);
}

void Packer::note_file(const std::string& prefix, std::int64_t file) {
  episode_integers_[prefix + "/chunk_index"].push_back(numbers_of_file(file).chunk);
  episode_integers_[prefix + "/file_index"].push_back(numbers_of_file(file).file);
}

void Packer::add_rows(const EncodedEpisode& episode, const EpisodeExtras& extras) {
  if (!table_ ||
      static_cast<double>(table_->bytes_written()) >= settings_.data_files_size_in_mb * kMebibyte) {
    if (table_) table_->finish();
    table_ = std::make_unique<ParquetWriter>(
        expand_path(root_, kDataPath, numbers_of_file(table_count_++)));
  }
  std::vector<ParquetColumn> rows = columns(episode);
  for (const auto& [name, values] : extras.columns) rows.push_back({name, &values});
  table_->write(rows);
  note_file("data", table_count_ - 1);
}

void Packer::add_videos(const EncodedEpisode& episode, const EpisodeExtras& extras) {
  for (const Feature& camera : all_features_) {
    if (camera.dtype != "video") continue;
    const std::string& name = camera.name;
    std::optional<FrameRange> piece;
    if (extras.video_pieces.contains(name)) piece = extras.video_pieces.at(name);
    VideoTrack& track = videos_.try_emplace(name, root_, name, settings_).first->second;
    const auto [file, first] = track.add(episode.stored.at(name), piece);
    const std::string prefix = "videos/" + name;
    note_file(prefix, file);
    episode_times_[prefix + "/from_timestamp"].push_back(static_cast<double>(first) /
                                                         settings_.fps);
    episode_times_[prefix + "/to_timestamp"].push_back(
        static_cast<double>(first + episode.table.size()) / settings_.fps);
  }
}

void Packer::add_statistics(const EncodedEpisode& episode, const EpisodeExtras& extras) {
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
    append(name, cameras_[name].emplace_back(histogram.statistics()));
    pixels_[name].add(histogram);
  }
  for (const auto& [name, statistics] : extras.camera_statistics) {
    append(name, cameras_[name].emplace_back(statistics));
    pooled_cameras_.insert(name);
  }
}

bool Packer::has_statistics(const std::string& feature) const {
  const auto found = episode_statistics_.find(feature);
  return found != episode_statistics_.end() &&
         std::ssize(found->second.at("count")) == episode_count();
}

void Packer::write_episodes(const std::map<std::string, ParquetValues>& added) const {
  std::vector<ParquetColumn> columns{{"tasks", ParquetColumn::TextLists{episode_tasks_}}};
  for (const auto& [name, values] : episode_integers_)
    columns.push_back({name, at::tensor(values)});
  for (const auto& [name, values] : episode_times_) {
    columns.push_back({name, at::tensor(values, at::kDouble)});
  }
  for (const auto& [name, values] : added) columns.push_back({name, &values});
  for (const Feature& feature : all_features_) {
    if (!has_statistics(feature.name)) continue;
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
  for (const auto& [name, episodes] : cameras_) {
    if (!has_statistics(name)) continue;
    statistics[name] = pooled_cameras_.contains(name) ? pool_with_quantiles(episodes)
                                                      : pixels_.at(name).statistics();
  }
  write_json(root_ / "meta/stats.json", statistics_to_json(statistics, all_features_));
}

Json Packer::info() const {
  Json features = Json::object();
  for (const Feature& feature : settings_.features) {
    Json& entry = features[feature.name];
    entry = {{"dtype", feature.dtype}, {"shape", feature.shape}, {"names", nullptr}};
    if (!feature.names.empty()) entry["names"] = feature.names;
    if (feature.is_camera()) entry["names"] = {"height", "width", "channels"};
    if (videos_.contains(feature.name)) entry["info"] = videos_.at(feature.name).facts();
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

void Packer::finish(const std::map<std::string, ParquetValues>& episode_columns) {
  if (!table_) fail("No episode was finished, so there is no dataset in {}.", root_.string());
  table_->finish();
  for (auto& [name, track] : videos_) track.finish();
  write_episodes(episode_columns);
  write_tasks();
  write_statistics();
  write_json(root_ / "meta/info.json", info());
}

}  // namespace sinew::lerobot
