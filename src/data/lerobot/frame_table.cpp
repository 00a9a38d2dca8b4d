#include "data/lerobot/frame_table.h"

#include <ATen/ATen.h>
#include <ATen/Parallel.h>

#include <algorithm>
#include <tuple>

#include "base/error.h"
#include "data/frame_tensors.h"
#include "data/lerobot/episode_details.h"

namespace sinew::lerobot {
namespace {

constexpr std::int64_t kMappedTables = 1024;
/// Linux allows a process about 65,000 mappings.
constexpr std::int64_t kMappedTablesInAll = 8192;

/// A file's values for a feature, in its dtype and shape.
at::Tensor read_as_declared(const ParquetFile& file, const fs::path& path, const Feature& feature) {
  const at::Tensor stored = file.numbers(feature.name);
  if (stored.size(1) != feature.value_count()) {
    fail("{}: '{}' has {} values a frame, but {} elsewhere. Leave out or repair that file.",
         path.string(), feature.name, stored.size(1), feature.value_count());
  }
  const at::Tensor values = stored.to(tensor_type(feature.dtype).value_or(at::kDouble));
  const bool converted = values.scalar_type() != stored.scalar_type();
  if (converted && !values.is_floating_point() && !values.to(stored.scalar_type()).equal(stored)) {
    fail(
        "{}: '{}' holds values, such as NaN or fractions, that are no {}. Correct the values, or "
        "the dtype in meta/info.json.",
        path.string(), feature.name, feature.dtype);
  }
  return values.view(frames_shape(feature, stored.size(0)));
}

}  // namespace

FrameTable::FrameTable(const Metadata& metadata,
                       const std::optional<std::vector<std::int64_t>>& selection,
                       std::int64_t datasets)
    : files_(std::clamp<std::int64_t>(kMappedTablesInAll / datasets, 2, kMappedTables)) {
  const auto stated_path = [&](const EpisodeRecord& record) {
    return expand_path(metadata.root, metadata.data_path, record.table);
  };
  if (metadata.is_v3()) {
    const fs::path stated = stated_path(metadata.episodes.front());
    paths_ = list_tables(metadata.root / "data");
    if (paths_.empty()) paths_ = list_tables(stated.parent_path().parent_path());
  } else {
    std::ranges::transform(metadata.episodes, std::back_inserter(paths_), stated_path);
  }

  std::vector<std::vector<Run>> runs(paths_.size());
  std::vector<std::exception_ptr> errors(paths_.size());
  at::parallel_for(0, std::ssize(paths_), 4, [&](std::int64_t begin, std::int64_t end) {
    for (std::int64_t file = begin; file < end; ++file) {
      try {
        runs[file] = scan(metadata, file);
      } catch (const Error&) {
        errors[file] = std::current_exception();
      }
    }
  });
  std::vector<Run> found;
  for (const auto& part : runs) found.insert(found.end(), part.begin(), part.end());
  arrange(metadata, std::move(found));

  const auto damaged = std::ranges::find_if(errors, [](const auto& e) { return e != nullptr; });
  if (damaged != errors.end() && !selection) std::rethrow_exception(*damaged);
  for (const EpisodeRecord& record : metadata.episodes) {
    const bool present = std::ranges::binary_search(episodes_, record.index, {}, &Episode::index);
    if (present) continue;
    const bool needed = !selection || std::ranges::count(*selection, record.index) > 0;
    if (!episodes_.empty() && (!needed || record.length == 0)) continue;
    const ParquetFile stated(stated_path(record));
    if (damaged != errors.end()) std::rethrow_exception(*damaged);
    fail(
        "Episode {} is in no table, though it should be in {}. Download or copy that again, or "
        "leave the episode out with --dataset.episodes.",
        record.index, stated_path(record).string());
  }
}

std::shared_ptr<const ParquetFile> FrameTable::open(std::size_t file) const {
  return files_.get(
      file, [&] { return std::make_shared<ParquetFile>(paths_[file]); },
      [](const ParquetFile&) { return 1; });
}

std::vector<FrameTable::Run> FrameTable::scan(const Metadata& metadata, std::size_t file) const {
  const auto table = open(file);
  if (table->rows() == 0) return {};
  const auto integers = [&](const char* name) {
    return read_as_declared(*table, paths_[file], {name, "int64", {1}});
  };
  if (!metadata.is_v3()) {
    // Reading a column proves the stated number of rows before memory is set aside for them.
    if (table->kind("index") == ColumnKind::kNumbers) (void)integers("index");
    return {{metadata.episodes[file].index, 0, file, 0, table->rows()}};
  }
  const at::Tensor episode_column = integers("episode_index");
  const at::Tensor order_column = table->kind("frame_index") == ColumnKind::kNumbers
                                      ? integers("frame_index")
                                      : at::arange(table->rows());
  const auto* episodes = episode_column.const_data_ptr<std::int64_t>();
  const auto* order = order_column.const_data_ptr<std::int64_t>();
  std::vector<Run> runs;
  for (std::int64_t row = 0; row < table->rows(); ++row) {
    if (row == 0 || episodes[row] != episodes[row - 1] || order[row] - 1 != order[row - 1]) {
      runs.push_back({episodes[row], order[row], file, row, 0});
    }
    ++runs.back().length;
  }
  return runs;
}

void FrameTable::arrange(const Metadata& metadata, std::vector<Run> found) {
  std::ranges::stable_sort(found, {}, [](const Run& r) { return std::pair(r.episode, r.order); });
  std::int64_t frame_count = 0;
  std::vector<std::int64_t> other_length;
  for (const EpisodeRecord& record : metadata.episodes) {
    Episode episode{.index = record.index, .first_frame = frame_count, .tasks = record.tasks};
    for (Run run : std::ranges::equal_range(found, record.index, {}, &Run::episode)) {
      if (episode.length > 0 && run.order < runs_.back().order + runs_.back().length) {
        fail("Frame {} of episode {} is stored twice, in {} and in {}. Remove the stale copy.",
             run.order, record.index, paths_[runs_.back().file].string(),
             paths_[run.file].string());
      }
      run.first_frame = frame_count;
      runs_.push_back(run);
      frame_count += run.length;
      episode.length += run.length;
    }
    if (episode.length == 0) continue;
    if (record.length && record.length != episode.length) other_length.push_back(record.index);
    episodes_.push_back(std::move(episode));
  }
  if (!other_length.empty()) {
    remarks_.push_back(fmt::format(
        "The stated length of {} episodes, first of episode {}, is not their number of rows. The "
        "rows are used.",
        other_length.size(), other_length.front()));
  }
  if (runs_.size() < found.size()) {
    remarks_.emplace_back("The tables hold episodes that the metadata omits. They are left out.");
  }
}

const FrameTable::Run& FrameTable::run_of(std::int64_t frame) const {
  return *std::prev(std::ranges::upper_bound(runs_, frame, {}, &Run::first_frame));
}

const fs::path& FrameTable::path_of(std::int64_t frame) const { return paths_[run_of(frame).file]; }

std::shared_ptr<const ParquetFile> FrameTable::file_of(std::int64_t frame) const {
  return open(run_of(frame).file);
}

void FrameTable::load(const Features& features) const {
  const std::scoped_lock lock(mutex_);
  std::vector<std::pair<const Feature*, at::Tensor>> missing;
  for (const Feature& feature : features) {
    if (columns_.contains(feature.name)) continue;
    missing.emplace_back(&feature,
                         empty_frames(feature, runs_.back().first_frame + runs_.back().length));
  }
  if (missing.empty()) return;

  std::vector<std::vector<const Run*>> runs_by_file(paths_.size());
  for (const Run& run : runs_) runs_by_file[run.file].push_back(&run);
  at::parallel_for(0, std::ssize(paths_), 1, [&](std::int64_t begin, std::int64_t end) {
    for (std::int64_t file = begin; file < end; ++file) {
      if (runs_by_file[file].empty()) continue;
      for (const auto& [feature, column] : missing) {
        const at::Tensor values = read_as_declared(*open(file), paths_[file], *feature);
        const std::size_t row_bytes = values.nbytes() / values.size(0);
        for (const Run* run : runs_by_file[file]) {
          std::memcpy(
              static_cast<char*>(column.mutable_data_ptr()) + (run->first_frame * row_bytes),
              static_cast<const char*>(values.const_data_ptr()) + (run->first_row * row_bytes),
              run->length * row_bytes);
        }
      }
    }
  });
  for (const auto& [feature, column] : missing) columns_[feature->name] = column;
}

at::Tensor FrameTable::column(const Feature& feature) const {
  std::unique_lock lock(mutex_);
  if (!columns_.contains(feature.name)) {
    lock.unlock();
    load({feature});
    lock.lock();
  }
  return columns_.at(feature.name);
}

void FrameTable::set_column(const std::string& name, at::Tensor values) {
  const std::scoped_lock lock(mutex_);
  columns_[name] = std::move(values);
}

std::vector<std::string> FrameTable::items(const std::string& name, std::int64_t first,
                                           std::int64_t count) const {
  std::vector<std::string> items;
  while (std::ssize(items) < count) {
    const Run& run = run_of(first + std::ssize(items));
    const std::int64_t offset = first + std::ssize(items) - run.first_frame;
    std::ranges::move(
        open(run.file)->items(name, run.first_row + offset,
                              std::min(run.length - offset, count - std::ssize(items))),
        std::back_inserter(items));
  }
  return items;
}

ParquetValues FrameTable::values(const std::string& name, std::int64_t first,
                                 std::int64_t count) const {
  const std::scoped_lock lock(mutex_);
  RowGroup& group = last_groups_[name];
  ParquetValues values;
  while (std::ssize(values.rows) < count) {
    const Run& run = run_of(first + std::ssize(values.rows));
    const std::int64_t offset = first + std::ssize(values.rows) - run.first_frame;
    const std::int64_t wanted = std::min(run.length - offset, count - std::ssize(values.rows));
    const auto file = open(run.file);
    if (file->kind(name) == ColumnKind::kAbsent) {
      values.rows.resize(values.rows.size() + wanted);
      continue;
    }
    const std::int64_t row = run.first_row + offset;
    if (group.file != run.file || group.first_row != file->group_start(row)) {
      group = {run.file, file->group_start(row), file->group_values(name, row)};
    }
    adopt_type(values, group.values, name, paths_[run.file].string());
    const auto rest = std::span(group.values.rows).subspan(row - group.first_row);
    std::ranges::copy(rest.first(std::min(wanted, std::ssize(rest))),
                      std::back_inserter(values.rows));
  }
  return values;
}

}  // namespace sinew::lerobot
