#include "data/lerobot/metadata.h"

#include <ATen/ATen.h>

#include <algorithm>
#include <cmath>

#include "base/error.h"
#include "base/json.h"
#include "data/statistics.h"
#include "formats/parquet.h"

namespace sinew::lerobot {
namespace {

constexpr double kMaxValuesPerFrame = 1e9;

/// `names` is a list, an object of lists, or an object from labels to positions.
void collect_labels(const Json& names, std::vector<std::string>& labels) {
  if (names.is_string()) labels.push_back(names.get<std::string>());
  if (!names.is_structured()) return;
  for (const auto& [key, member] : names.items()) {
    if (names.is_object() && member.is_number()) labels.push_back(key);
    collect_labels(member, labels);
  }
}

Feature parse_feature(const std::string& name, const Json& json, const std::string& source) {
  const std::string what = fmt::format("{}: feature '{}'", source, name);
  Feature feature{.name = name, .dtype = json_get<std::string>(json, "dtype", what)};
  feature.shape = json_get_or<std::vector<std::int64_t>>(json, "shape", {}, what);
  double values = 1;
  for (const std::int64_t size : feature.shape) {
    values *= static_cast<double>(std::max<std::int64_t>(size, 1));
    if (size < 0 || values > kMaxValuesPerFrame || feature.shape.size() > 8) {
      fail("{} has the impossible shape {}. Correct it.", what, feature.shape);
    }
  }
  if (feature.is_camera()) {
    if (feature.shape.size() == 3 && feature.shape[0] <= 4 && feature.shape[2] > 4) {
      feature.shape.erase(feature.shape.begin());
    }
    feature.shape.resize(2);
    feature.shape.push_back(3);
  } else if (json.contains("names")) {
    collect_labels(json.at("names"), feature.names);
    if (std::ssize(feature.names) != feature.value_count()) feature.names.clear();
  }
  return feature;
}

bool is_depth_camera(const Json& feature, std::string_view source) {
  for (const char* section : {"info", "video_info"}) {
    const Json facts = json_get_or<Json>(feature, section, Json::object(), source);
    for (const char* key : {"is_depth_map", "video.is_depth_map"}) {
      if (json_get_or(facts, key, false, source)) return true;
    }
  }
  return false;
}

void standardise_index_features(Features& features) {
  for (const Feature& standard : index_features()) {
    const auto declared = std::ranges::find(features, standard.name, &Feature::name);
    if (declared == features.end()) {
      features.push_back(standard);
      continue;
    }
    const bool precise = standard.name == "timestamp" && declared->dtype == "float64";
    *declared = standard;
    if (precise) declared->dtype = "float64";
  }
}

/// Returns the number of episodes in a chunk of v2 files.
std::int64_t read_info(Metadata& metadata) {
  const std::string source = (metadata.root / "meta/info.json").string();
  const Json& info = metadata.info = read_json(source);
  metadata.version = json_get<std::string>(info, "codebase_version", source);
  if (!metadata.version.starts_with('v')) metadata.version.insert(0, "v");
  if (!metadata.version.starts_with("v2.") && !metadata.version.starts_with("v3.")) {
    fail("{}: the dataset has version {}, but Sinew reads v2.0, v2.1 and v3.0.", source,
         metadata.version);
  }
  const int recording = json_get_or(info, kRecordingKey, 0, source);
  if (recording > kRecordingVersion) fail("{} was recorded by a newer Sinew. Update it.", source);
  metadata.is_recording = recording > 0;
  metadata.fps = json_get<double>(info, "fps", source);
  if (!std::isfinite(metadata.fps) || metadata.fps <= 0) {
    fail("{}: fps is {}, but must be above 0.", source, metadata.fps);
  }
  metadata.robot_type = json_get_or<std::string>(info, "robot_type", "", source);
  metadata.data_path = json_get<std::string>(info, "data_path", source);
  metadata.video_path = json_get_or<std::string>(info, "video_path", "", source);
  using Total = std::optional<std::int64_t>;
  metadata.total_episodes = json_get_or<Total>(info, "total_episodes", {}, source);
  metadata.total_frames = json_get_or<Total>(info, "total_frames", {}, source);

  const Json& features = json_member(info, "features", source);
  if (!features.is_object()) fail("{}: features must map names to descriptions.", source);
  for (const auto& [name, feature] : features.items()) {
    metadata.features.push_back(parse_feature(name, feature, source));
    if (is_depth_camera(feature, source)) metadata.depth_cameras.insert(name);
  }
  standardise_index_features(metadata.features);
  return std::max<std::int64_t>(1, json_get_or<std::int64_t>(info, "chunks_size", 1000, source));
}

/// A recording's last line may have been cut off by its death, and counts only once it has ended.
std::vector<Json> read_lines(const Metadata& metadata, const fs::path& path) {
  if (!metadata.is_recording) return read_json_lines(path);
  const std::string text = read_file(path);
  std::vector<Json> lines;
  for (std::size_t begin = 0, end = 0; (end = text.find('\n', begin)) != std::string::npos;
       begin = end + 1) {
    lines.push_back(parse_json(std::string_view(text).substr(begin, end - begin), path.string()));
  }
  return lines;
}

void read_v2_lists(Metadata& metadata, std::int64_t episodes_per_chunk) {
  const std::string episodes = (metadata.root / "meta/episodes.jsonl").string();
  for (const Json& line : read_lines(metadata, episodes)) {
    EpisodeRecord& record = metadata.episodes.emplace_back();
    record.index = json_get<std::int64_t>(line, "episode_index", episodes);
    record.length = json_get_or<std::optional<std::int64_t>>(line, "length", {}, episodes);
    collect_labels(json_get_or<Json>(line, "tasks", {}, episodes), record.tasks);
    record.table = {.episode = record.index, .chunk = record.index / episodes_per_chunk};
    for (const Feature& feature : metadata.features) {
      if (feature.dtype == "video") record.videos[feature.name].numbers = record.table;
    }
  }
  const std::string tasks = (metadata.root / "meta/tasks.jsonl").string();
  for (const Json& line : read_lines(metadata, tasks)) {
    metadata.tasks[json_get<std::int64_t>(line, "task_index", tasks)] =
        json_get<std::string>(line, "task", tasks);
  }
}

/// A column of one number a row, under either of its spellings. Absent or null values are unset.
class OptionalColumn {
 public:
  OptionalColumn(const ParquetFile& file, std::string name) {
    if (file.kind(name) == ColumnKind::kAbsent) std::ranges::replace(name, '/', '_');
    if (file.kind(name) == ColumnKind::kAbsent) return;
    const at::Tensor column = file.numbers(name).to(at::kDouble).select(1, 0).contiguous();
    values_.assign(column.const_data_ptr<double>(),
                   column.const_data_ptr<double>() + column.numel());
  }

  [[nodiscard]] std::optional<double> real(std::size_t row) const {
    constexpr double kLargestExactInteger = 9e15;
    if (row < values_.size() && std::abs(values_[row]) < kLargestExactInteger) return values_[row];
    return std::nullopt;
  }

  [[nodiscard]] std::optional<std::int64_t> integer(std::size_t row) const {
    if (const auto value = real(row)) return std::llround(*value);
    return std::nullopt;
  }

 private:
  std::vector<double> values_;
};

void read_v3_videos(const ParquetFile& file, const std::string& camera,
                    std::span<EpisodeRecord> records) {
  const std::string prefix = "videos/" + camera;
  const OptionalColumn chunk(file, prefix + "/chunk_index");
  const OptionalColumn number(file, prefix + "/file_index");
  const OptionalColumn from(file, prefix + "/from_timestamp");
  const OptionalColumn to(file, prefix + "/to_timestamp");
  for (std::size_t row = 0; row < records.size(); ++row) {
    records[row].videos[camera] = {
        {records[row].index, chunk.integer(row).value_or(0), number.integer(row).value_or(0)},
        from.real(row).value_or(0),
        to.real(row)};
  }
}

void read_v3_episodes(Metadata& metadata, const ParquetFile& file) {
  if (file.rows() == 0) return;
  const OptionalColumn index(file, "episode_index");
  const OptionalColumn length(file, "length");
  const OptionalColumn chunk(file, "data/chunk_index");
  const OptionalColumn number(file, "data/file_index");
  std::vector<std::vector<std::string>> tasks;
  if (file.kind("tasks") == ColumnKind::kText) tasks = file.text_lists("tasks");
  const std::size_t first = metadata.episodes.size();
  for (std::int64_t row = 0; row < file.rows(); ++row) {
    if (!index.integer(row)) {
      fail("A table in {} has no episode_index in row {}. Download or copy it again.",
           (metadata.root / "meta/episodes").string(), row);
    }
    EpisodeRecord& record = metadata.episodes.emplace_back();
    record.index = index.integer(row).value_or(0);
    record.length = length.integer(row);
    if (!tasks.empty()) record.tasks = std::move(tasks[row]);
    record.table = {record.index, chunk.integer(row).value_or(0), number.integer(row).value_or(0)};
  }
  for (const Feature& feature : metadata.features) {
    if (feature.dtype != "video") continue;
    read_v3_videos(file, feature.name, std::span(metadata.episodes).subspan(first));
  }
}

void read_v3_tasks(Metadata& metadata) {
  const ParquetFile file(metadata.root / "meta/tasks.parquet");
  // The text is pandas' index, which had no name before LeRobot 0.5.
  const bool unnamed = file.kind("task") == ColumnKind::kAbsent &&
                       file.kind("__index_level_0__") == ColumnKind::kText;
  const auto texts = file.items(unnamed ? "__index_level_0__" : "task", 0, file.rows());
  if (texts.empty()) return;
  const OptionalColumn index(file, "task_index");
  for (std::int64_t row = 0; row < file.rows(); ++row) {
    metadata.tasks[index.integer(row).value_or(row)] = texts[row];
  }
}

}  // namespace

std::size_t Metadata::place_of(std::int64_t index) const {
  return std::ranges::lower_bound(episodes, index, {}, &EpisodeRecord::index) - episodes.begin();
}

Metadata read_metadata(const fs::path& root) {
  Metadata metadata{.root = root};
  const std::int64_t episodes_per_chunk = read_info(metadata);
  if (metadata.is_v3()) {
    for (const fs::path& table : list_tables(root / "meta/episodes")) {
      read_v3_episodes(metadata, ParquetFile(table));
    }
  } else {
    read_v2_lists(metadata, episodes_per_chunk);
  }
  const std::string list = (root / "meta/episodes").string() + (metadata.is_v3() ? "" : ".jsonl");
  if (metadata.episodes.empty()) {
    fail("{} lists no episodes. Record some, or download or copy the dataset again.", list);
  }
  if (metadata.is_v3()) read_v3_tasks(metadata);
  std::ranges::sort(metadata.episodes, {}, &EpisodeRecord::index);
  const auto twice = std::ranges::adjacent_find(metadata.episodes, {}, &EpisodeRecord::index);
  if (twice != metadata.episodes.end()) {
    fail("{} lists episode {} twice. Remove one of the two.", list, twice->index);
  }
  return metadata;
}

Statistics read_statistics(const Metadata& metadata) {
  const fs::path per_episode = metadata.root / "meta/episodes_stats.jsonl";
  if (metadata.is_v3() || !fs::exists(per_episode)) {
    const fs::path whole = metadata.root / "meta/stats.json";
    return fs::exists(whole) ? statistics_from_json(read_json(whole)) : Statistics();
  }
  std::map<std::string, std::vector<FeatureStatistics>> parts;
  for (const Json& line : read_json_lines(per_episode)) {
    const auto index = json_get<std::int64_t>(line, "episode_index", per_episode.string());
    if (!std::ranges::binary_search(metadata.episodes, index, {}, &EpisodeRecord::index)) continue;
    for (auto& [name, part] :
         statistics_from_json(json_member(line, "stats", per_episode.string()))) {
      parts[name].push_back(std::move(part));
    }
  }
  Statistics statistics;
  for (const auto& [name, episodes] : parts) {
    if (episodes.size() == metadata.episodes.size()) statistics[name] = pool_statistics(episodes);
  }
  return statistics;
}

}  // namespace sinew::lerobot
