#include "data/lerobot/episode_details.h"

#include <ATen/ATen.h>

#include <algorithm>
#include <array>
#include <cmath>

#include "base/error.h"
#include "base/json.h"
#include "data/statistics.h"

namespace sinew::lerobot {
namespace {

/// The format's own, which a copy writes afresh, and the row numbers that pandas may leave.
bool is_standard_column(const std::string& name) {
  constexpr std::array kNames{"episode_index",    "tasks",
                              "length",           "dataset_from_index",
                              "dataset_to_index", "__index_level_0__"};
  constexpr std::array kFiles{"data", "meta", "videos"};
  constexpr std::array kPlaces{"chunk_index", "file_index", "from_timestamp", "to_timestamp"};
  return name.starts_with("stats/") || std::ranges::count(kNames, name) > 0 ||
         (std::ranges::any_of(kFiles, [&](const char* word) { return name.starts_with(word); }) &&
          std::ranges::any_of(kPlaces, [&](const char* word) { return name.ends_with(word); }));
}

void read_v2_details(const Metadata& metadata, EpisodeDetails& details) {
  const std::string source = (metadata.root / "meta/episodes.jsonl").string();
  std::map<std::string, std::vector<Json>> items;
  for (const Json& line : read_json_lines(source)) {
    const std::size_t place =
        metadata.place_of(json_get<std::int64_t>(line, "episode_index", source));
    for (const auto& [name, value] : line.items()) {
      if (is_standard_column(name)) continue;
      items[name].resize(metadata.episodes.size());
      items[name].at(place) = value;
    }
  }
  for (const auto& [name, column] : items) details.columns[name] = ParquetValues::of(column);
}

void read_added_column(const ParquetFile& file, const fs::path& path, const std::string& name,
                       std::span<const std::size_t> places, ParquetValues& column) {
  for (std::int64_t row = 0; row < file.rows();) {
    ParquetValues group = file.group_values(name, row);
    adopt_type(column, group, name, path.string());
    for (std::string& value : group.rows) column.rows.at(places[row++]) = std::move(value);
  }
}

void read_camera_statistics(const ParquetFile& file, const std::string& camera,
                            std::span<const std::size_t> places, std::vector<Statistics>& all) {
  std::map<std::string, at::Tensor> columns;
  try {
    for (const char* name : kStatisticNames) {
      columns[name] = file.numbers(fmt::format("stats/{}/{}", camera, name)).to(at::kDouble);
    }
  } catch (const Error&) {
    // They are missing or malformed, and will be computed.
    return;
  }
  const std::int64_t channels = columns.at("mean").size(1);
  for (const auto& [name, values] : columns) {
    if (values.size(1) != (name == "count" ? 1 : channels)) return;
    if (!values.isfinite().all().item<bool>()) return;
  }
  if (columns.at("count").min().item<double>() < 1) return;
  for (const auto& [name, values] : columns) {
    const auto* next = values.const_data_ptr<double>();
    for (const std::size_t place : places) {
      all.at(place)[camera][name].assign(next, next + values.size(1));
      next += values.size(1);
    }
  }
}

void read_v3_details(const Metadata& metadata, const fs::path& path, EpisodeDetails& details) {
  const ParquetFile file(path);
  if (file.rows() == 0) return;
  const at::Tensor indices =
      file.numbers("episode_index").select(1, 0).to(at::kDouble).contiguous();
  std::vector<std::size_t> places;
  for (const double index : std::span(indices.const_data_ptr<double>(), indices.numel())) {
    places.push_back(metadata.place_of(std::llround(index)));
  }
  for (const std::string& name : file.column_names()) {
    if (is_standard_column(name)) continue;
    details.columns[name].rows.resize(metadata.episodes.size());
    read_added_column(file, path, name, places, details.columns[name]);
  }
  for (const Feature& feature : metadata.features) {
    if (!feature.is_camera()) continue;
    read_camera_statistics(file, feature.name, places, details.camera_statistics);
  }
}

}  // namespace

EpisodeDetails read_episode_details(const Metadata& metadata) {
  EpisodeDetails details{.camera_statistics = std::vector<Statistics>(metadata.episodes.size())};
  if (metadata.is_v3()) {
    for (const fs::path& table : list_tables(metadata.root / "meta/episodes")) {
      read_v3_details(metadata, table, details);
    }
  } else if (!metadata.is_recording) {
    read_v2_details(metadata, details);
  }
  return details;
}

bool is_all_null(const ParquetValues& values) {
  return std::ranges::all_of(values.rows, &std::string::empty);
}

void require_fitting_type(const ParquetValues& column, const ParquetValues& part,
                          std::string_view name, std::string_view source) {
  if (part.type == column.type || is_all_null(part)) return;
  fail(
      "'{}' is stored as {} in {}, but as {} elsewhere. Give it one type, or leave it out with "
      "`sinew dataset edit --remove=[{}]`.",
      name, part.type, source, column.type, name);
}

void adopt_type(ParquetValues& column, const ParquetValues& part, std::string_view name,
                std::string_view source) {
  if (!column.schema || (column.type != part.type && is_all_null(column))) {
    column.schema = part.schema;
    column.type = part.type;
  }
  require_fitting_type(column, part, name, source);
}

}  // namespace sinew::lerobot
