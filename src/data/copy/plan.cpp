#include "data/copy/plan.h"

#include <ATen/ATen.h>

#include <algorithm>

#include "base/error.h"
#include "base/interrupt.h"
#include "base/log.h"
#include "data/frame_tensors.h"

namespace sinew {
namespace {

void verify_selection(const Selection& selection, const CopySchema& schema) {
  const Dataset& dataset = selection.source->dataset();
  std::vector<std::string> names = feature_names(schema.writer.features);
  std::erase(names, kRecordedTimestamp);
  dataset.verify_files(names, selection.episodes);
  try {
    dataset.verify({.features = names}, selection.episodes);
  } catch (const Error& error) {
    // The files are whole, so this is a NaN, which a faithful copy keeps.
    log::warn("{} The copy has the same fault.", error.what());
  }
}

/// The values of `recorded_timestamp`, for an episode whose source may lack that column.
at::Tensor recorded_times(const Dataset& source, std::span<const std::int64_t> frames, double fps) {
  for (const char* name : {kRecordedTimestamp, "timestamp"}) {
    if (find_feature(source.info().features, name) == nullptr) continue;
    return source.read(frames, {{name}}).at(name).flatten();
  }
  return at::arange(std::ssize(frames), at::kDouble) / fps;
}

}  // namespace

CopyPlan::CopyPlan(std::span<const Selection> selections, const CopySettings& settings)
    : settings_(settings), schema_(common_schema(selections, settings)) {
  std::ranges::copy_if(schema_.writer.features, std::back_inserter(cameras_), &Feature::is_camera);
  std::ranges::copy_if(schema_.carried, std::back_inserter(cameras_), is_depth);
  for (const Selection& selection : selections) add_episodes(selection);
  tasks_ = task_list(selections, settings);
  for (const std::string& task : tasks_) task_indices_.emplace(task, std::ssize(task_indices_));
  for (const Feature& feature : schema_.carried) {
    if (feature.dtype != "video") models_[feature.name] = first_values(feature);
  }
}

void CopyPlan::add_episodes(const Selection& selection) {
  verify_selection(selection, schema_);
  const std::size_t first = episodes_.size();
  for (const std::int64_t index : selection.episodes) {
    episodes_.push_back({selection.source, &selection.source->info().episode(index)});
    frame_count_ += episodes_.back().episode->length;
  }
  for (const Feature& camera : cameras_) {
    if (camera.dtype != "video") continue;
    fail_if_copy_interrupted();
    std::size_t place = first;
    for (VideoCut& cut : plan_cuts(selection, camera)) {
      episodes_[place++].cuts[camera.name] = std::move(cut);
    }
  }
}

ParquetValues CopyPlan::first_values(const Feature& feature) const {
  ParquetValues values;
  for (const CopiedEpisode& item : episodes_) {
    ParquetValues part = item.source->values(feature, *item.episode);
    if (part.schema) values = std::move(part);
    if (!lerobot::is_all_null(values)) break;
  }
  return values;
}

std::map<std::string, ParquetValues> CopyPlan::carried_columns(const CopiedEpisode& item) const {
  std::map<std::string, ParquetValues> columns;
  for (const auto& [name, model] : models_) {
    if (!model.schema) continue;
    ParquetValues values = item.source->values(*find_feature(schema_.carried, name), *item.episode);
    lerobot::require_fitting_type(model, values, name,
                                  item.source->dataset().file_of(item.episode->first_frame));
    columns[name] = {model.schema, model.type, std::move(values.rows)};
  }
  return columns;
}

std::map<std::string, ParquetValues> CopyPlan::added_episode_columns() const {
  std::map<std::string, ParquetValues> columns;
  for (std::size_t place = 0; place < episodes_.size(); ++place) {
    const CopySource& source = *episodes_[place].source;
    for (const auto& [name, values] : source.episode_columns()) {
      if (settings_.left_out.contains(name)) continue;
      const ParquetValues row{
          values.schema, values.type, {values.rows.at(source.row_of(*episodes_[place].episode))}};
      ParquetValues& column = columns[name];
      lerobot::adopt_type(column, row, name, source.info().source);
      column.rows.resize(episodes_.size());
      column.rows[place] = row.rows.front();
    }
  }
  return columns;
}

Batch CopyPlan::table_of(const CopiedEpisode& item, const EpisodeTasks& tasks) const {
  const Dataset& source = item.source->dataset();
  const auto frames = frames_of(source.info(), std::span(&item.episode->index, 1));
  Batch table{.task = tasks.of_frames};
  for (const Feature& feature : schema_.writer.features) {
    if (feature.is_camera()) continue;
    const at::Tensor& values = table.tensors[feature.name] =
        empty_frames(feature, std::ssize(frames));
    if (feature.name == kRecordedTimestamp) {
      values.copy_(recorded_times(source, frames, schema_.writer.fps));
    } else {
      source.read_feature(source.info().feature(feature.name), frames, values);
    }
  }
  for (const auto& [name, column] : tasks.of_columns) {
    std::ranges::transform(column, table.tensors.at(name).mutable_data_ptr<std::int64_t>(),
                           [&](const std::string& task) { return task_indices_.at(task); });
  }
  return table;
}

void fail_if_copy_interrupted() {
  if (stop_requested()) fail("The copy was interrupted, and nothing was written.");
}

}  // namespace sinew
