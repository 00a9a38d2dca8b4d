#include "data/lerobot/layout.h"

#include <algorithm>
#include <charconv>
#include <cmath>
#include <optional>
#include <string>

#include "base/error.h"

namespace sinew::lerobot {
namespace {

/// The text for a Python format field such as "episode_index:06d".
std::optional<std::string> format_field(std::string_view field, const FileNumbers& numbers,
                                        std::string_view video_key) {
  const std::string_view name = field.substr(0, field.find(':'));
  if (name == "video_key") return std::string(video_key);
  std::string_view specifier = field.substr(std::min(name.size() + 1, field.size()));
  if (specifier.ends_with('d')) specifier.remove_suffix(1);
  unsigned char width = 1;
  if (!specifier.empty()) {
    const auto parsed = std::from_chars(specifier.begin(), specifier.end(), width);
    if (!specifier.starts_with('0') || parsed.ptr != specifier.end()) return std::nullopt;
  }
  const auto padded = [&](std::int64_t number) { return fmt::format("{:0{}}", number, +width); };
  if (name == "episode_index") return padded(numbers.episode);
  if (name == "chunk_index" || name == "episode_chunk") return padded(numbers.chunk);
  if (name == "file_index" || name == "episode_file") return padded(numbers.file);
  return std::nullopt;
}

}  // namespace

Json integer_if_whole(double value) {
  return value == std::round(value) ? Json(std::llround(value)) : Json(value);
}

fs::path expand_path(const fs::path& root, std::string_view pattern, const FileNumbers& numbers,
                     std::string_view video_key) {
  const fs::path source = root / "meta/info.json";
  std::string path;
  std::string_view rest = pattern;
  for (auto open = rest.find('{'); open != std::string_view::npos; open = rest.find('{')) {
    const auto close = rest.find('}', open);
    const std::string_view field = rest.substr(open + 1, close - open - 1);
    const auto text = format_field(field, numbers, video_key);
    if (close == std::string_view::npos || !text) {
      fail(
          "{}: the path template \"{}\" has the unknown field {{{}}}. Use video_key, or one of "
          "episode_index, chunk_index and file_index with a format such as :03d.",
          source.string(), pattern, field);
    }
    path.append(rest.substr(0, open)).append(*text);
    rest.remove_prefix(close + 1);
  }
  return path_inside(root, path.append(rest), source);
}

std::vector<fs::path> list_tables(const fs::path& folder) {
  // Hidden files are unfinished ones, or the "._" companions that macOS leaves in archives.
  const auto hidden = [](const fs::path& path) { return path.filename().native()[0] == '.'; };
  std::vector<fs::path> tables;
  std::error_code error;
  for (const fs::path& chunk : fs::directory_iterator(folder, error)) {
    if (hidden(chunk)) continue;
    for (const fs::path& file : fs::directory_iterator(chunk, error)) {
      if (file.extension() == ".parquet" && !hidden(file)) tables.push_back(file);
    }
  }
  std::ranges::sort(tables);
  return tables;
}

const Features& index_features() {
  static const Features features{{"timestamp", "float32", {1}},
                                 {"frame_index", "int64", {1}},
                                 {"episode_index", "int64", {1}},
                                 {"index", "int64", {1}},
                                 {"task_index", "int64", {1}}};
  return features;
}

}  // namespace sinew::lerobot
