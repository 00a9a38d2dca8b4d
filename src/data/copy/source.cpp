#include "data/copy/source.h"

#include <ATen/ATen.h>

#include <algorithm>

#include "base/json.h"
#include "base/log.h"
#include "data/lerobot/reader.h"

namespace sinew {

bool is_depth(const Feature& feature) { return feature.is_camera() && feature.shape.back() == 1; }

bool suits_lerobot(const Feature& feature) {
  return feature.is_camera() || feature.dtype == "string" || feature.dtype == "language" ||
         feature.dtype == "float16";
}

CopySource::CopySource(const Dataset& dataset)
    : dataset_(dataset), files_(dataset.lerobot_files()), carried_(info().other_features) {
  if (files_ == nullptr) {
    // Of the rest of an RLDS step, only text can be had as it is stored.
    std::vector<std::string> left_out;
    std::erase_if(carried_, [&](const Feature& feature) {
      if (feature.dtype != "string") left_out.push_back(feature.name);
      return feature.dtype != "string" || feature.name == kTask;
    });
    if (!left_out.empty()) {
      log::warn("These columns are neither numbers nor text, and are left out: {}",
                fmt::join(left_out, ", "));
    }
    return;
  }
  const lerobot::Metadata& metadata = files_->metadata;
  for (const Feature& feature : metadata.features) {
    if (metadata.depth_cameras.contains(feature.name)) add_depth_camera(feature);
  }
  for (const std::string& name : files_->table.file_of(0)->column_names()) {
    if (find_feature(metadata.features, name) != nullptr || name == "__index_level_0__") continue;
    if (find_feature(info().features, name) == nullptr) carried_.push_back({name, kUndeclared});
  }
  details_ = lerobot::read_episode_details(metadata);
  find_task_columns();
}

void CopySource::add_depth_camera(const Feature& declared) {
  bool has_files = files_->table.file_of(0)->kind(declared.name) != ColumnKind::kAbsent;
  if (declared.dtype == "video") {
    lerobot::VideoCamera& camera =
        depth_videos_
            .try_emplace(declared.name, files_->metadata, files_->table, declared, 0, caches_)
            .first->second;
    has_files = camera.has_files();
    camera.measure();
  }
  if (has_files) {
    carried_.push_back({declared.name, declared.dtype, {declared.shape[0], declared.shape[1], 1}});
  } else {
    log::warn("{}: the depth camera '{}' has no files, and is left out.", info().source,
              declared.name);
  }
}

void CopySource::find_task_columns() {
  const fs::path path = files_->metadata.root / "meta/modality.json";
  if (!fs::exists(path)) return;
  const Json annotations =
      json_get_or(read_json(path), "annotation", Json::object(), path.native());
  for (const auto& [key, entry] : annotations.items()) {
    const Feature* column = find_feature(
        info().features, json_get_or(entry, "original_key", "annotation." + key, path.native()));
    if (column == nullptr || column->name == "task_index" || column->dtype != "int64" ||
        column->value_count() != 1) {
      continue;
    }
    const at::Tensor values = dataset_.column(*column);
    if (std::ranges::all_of(
            std::span(values.const_data_ptr<std::int64_t>(), values.numel()),
            [&](std::int64_t index) { return files_->metadata.tasks.contains(index); })) {
      task_columns_.push_back(column->name);
    }
  }
}

ParquetValues CopySource::values(const Feature& feature, const Episode& episode) const {
  if (files_ != nullptr) {
    return files_->table.values(feature.name, episode.first_frame, episode.length);
  }
  const std::vector<std::string> texts = dataset_.stored(feature, episode).items;
  return ParquetValues::of(std::vector<Json>(texts.begin(), texts.end()));
}

StoredFeature CopySource::stored(const Feature& camera, const Episode& episode) const {
  if (is_depth(camera)) return depth_videos_.at(camera.name).stored(episode);
  return dataset_.stored(camera, episode);
}

fs::path CopySource::video_of(const std::string& camera, std::int64_t episode) const {
  if (files_ == nullptr) return {};
  const lerobot::Metadata& metadata = files_->metadata;
  const auto& videos = metadata.episodes.at(metadata.place_of(episode)).videos;
  if (!videos.contains(camera)) return {};
  return lerobot::expand_path(metadata.root, metadata.video_path, videos.at(camera).numbers,
                              camera);
}

std::set<fs::path> CopySource::videos_of_others(const std::string& camera,
                                                std::span<const std::int64_t> episodes) const {
  std::set<fs::path> paths;
  if (files_ == nullptr) return paths;
  for (const lerobot::EpisodeRecord& record : files_->metadata.episodes) {
    if (!std::ranges::binary_search(episodes, record.index)) {
      paths.insert(video_of(camera, record.index));
    }
  }
  return paths;
}

std::size_t CopySource::row_of(const Episode& episode) const {
  return files_->metadata.place_of(episode.index);
}

FeatureStatistics CopySource::stored_statistics(const Feature& camera,
                                                const Episode& episode) const {
  if (files_ == nullptr) return {};
  const Statistics& stored = details_.camera_statistics.at(row_of(episode));
  const auto found = stored.find(camera.name);
  if (found == stored.end() || std::ssize(found->second.at("mean")) != camera.shape.back())
    return {};
  return found->second;
}

std::vector<std::string> CopySource::tasks_in(const std::string& column,
                                              const Episode& episode) const {
  const at::Tensor indices =
      dataset_.read(frames_of(info(), std::span(&episode.index, 1)), {{column}}).at(column);
  std::vector<std::string> tasks;
  for (const std::int64_t index :
       std::span(indices.const_data_ptr<std::int64_t>(), indices.numel())) {
    tasks.push_back(files_->metadata.tasks.at(index));
  }
  return tasks;
}

const lerobot::Metadata* CopySource::metadata() const {
  return files_ == nullptr ? nullptr : &files_->metadata;
}

}  // namespace sinew
