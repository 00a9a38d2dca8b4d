#include "data/rlds/folder.h"

#include <algorithm>
#include <array>
#include <charconv>
#include <cmath>
#include <map>
#include <ranges>

#include "base/entry.h"
#include "base/json.h"
#include "base/log.h"
#include "base/text.h"

namespace sinew::rlds {
namespace {

constexpr const char* kInfoFile = "dataset_info.json";
constexpr const char* kUsualTemplate = "{DATASET}-{SPLIT}.{FILEFORMAT}-{SHARD_X_OF_Y}";
constexpr std::int64_t kMaxShardEpisodes = 1'000'000'000;

using Version = std::array<std::int64_t, 3>;

std::optional<std::int64_t> whole_number(std::string_view text) {
  const std::string digits(text);
  std::int64_t number = 0;
  const char* end = digits.data() + digits.size();
  const auto [stop, error] = std::from_chars(digits.data(), end, number);
  return error == std::errc() && stop == end ? std::optional(number) : std::nullopt;
}

std::vector<std::string_view> pieces_of(std::string_view text, char separator) {
  std::vector<std::string_view> pieces;
  for (const auto piece : std::views::split(text, separator)) {
    pieces.push_back(trim(std::string_view(piece.begin(), piece.end())));
  }
  return pieces;
}

std::optional<Version> version_of(const fs::path& folder) {
  const std::string name = folder.filename().string();
  const std::vector<std::string_view> pieces = pieces_of(name, '.');
  Version version{};
  if (pieces.size() != version.size()) return std::nullopt;
  for (std::size_t i = 0; i < version.size(); ++i) {
    const auto number = whole_number(pieces[i]);
    if (!number) return std::nullopt;
    version[i] = *number;
  }
  return version;
}

bool holds_metadata(const fs::path& folder) {
  return std::ranges::any_of(std::array{kInfoFile, "features.json"},
                             [&](const char* name) { return entry_exists(folder / name); });
}

/// The newest version of each dataset, down to PARENT/NAME/CONFIG/VERSION. The search is bounded,
/// since `root` may be any folder at all.
std::vector<fs::path> datasets_below(const fs::path& root) {
  constexpr int kDeepest = 2;
  constexpr int kMostEntries = 20'000;
  std::map<fs::path, fs::path> newest;
  std::error_code error;
  fs::recursive_directory_iterator entry(root,
                                         fs::directory_options::follow_directory_symlink |
                                             fs::directory_options::skip_permission_denied,
                                         error);
  for (int seen = 0; !error && entry != end(entry) && seen < kMostEntries; ++seen) {
    const fs::path& path = entry->path();
    const std::optional<Version> version = version_of(path);
    if (version || entry.depth() == kDeepest) entry.disable_recursion_pending();
    if (version && holds_metadata(path)) {
      fs::path& best = newest[path.parent_path()];
      if (version_of(best) < version) best = path;
    }
    entry.increment(error);
  }
  const auto found = std::views::values(newest);
  return {found.begin(), found.end()};
}

Split read_split(const Json& described, const Folder& folder, const std::string& source) {
  Split split{.name = json_get<std::string>(described, "name", source)};
  const auto lengths = json_get_or(described, "shardLengths", std::vector<std::int64_t>{}, source);
  const std::string count = fmt::format("{:05}", lengths.size());
  auto pattern = json_get_or<std::string>(described, "filepathTemplate", kUsualTemplate, source);
  for (const auto& [key, value] :
       std::map<std::string, std::string>{{"{DATASET}", folder.stated_name},
                                          {"{SPLIT}", split.name},
                                          {"{FILEFORMAT}", "tfrecord"},
                                          {"{NUM_SHARDS}", count},
                                          {"{SHARD_X_OF_Y}", "{SHARD_INDEX}-of-" + count}}) {
    pattern = replace_all(pattern, key, value);
  }
  for (const std::int64_t episodes : lengths) {
    if (episodes < 0 || episodes > kMaxShardEpisodes) {
      fail("{}: a shard of the split {} cannot have {} episodes. Restore the file.", source,
           split.name, episodes);
    }
    const std::string number = fmt::format("{:0{}}", split.shards.size(), count.size());
    split.shards.push_back(
        {.path = path_inside(folder.path, replace_all(pattern, "{SHARD_INDEX}", number), source),
         .episodes = episodes});
  }
  return split;
}

/// One end of a slice: nothing, a number of episodes or a percentage, from the end if negative.
std::optional<std::int64_t> split_bound(std::string_view text, std::int64_t absent,
                                        std::int64_t total) {
  if (text.empty()) return absent;
  const bool is_share = text.ends_with('%');
  std::optional<std::int64_t> bound =
      whole_number(text.substr(0, text.size() - (is_share ? 1 : 0)));
  if (!bound || (is_share && (*bound < -100 || *bound > 100))) return std::nullopt;
  // Halves go to the even number, as in Python.
  if (is_share) bound = std::llrint(static_cast<double>(*bound * total) / 100);
  return std::clamp<std::int64_t>(*bound < 0 ? *bound + total : *bound, 0, total);
}

SplitRange select_one(const Folder& folder, std::string_view text) {
  const std::size_t open = std::min(text.find('['), text.size());
  const auto split = std::ranges::find(folder.splits, trim(text.substr(0, open)), &Split::name);
  if (split == folder.splits.end()) {
    fail_usage("{} has no split \"{}\". Choose with --dataset.split among: {}.", folder.path,
               text.substr(0, open),
               fmt::join(std::views::transform(folder.splits, &Split::name), ", "));
  }
  const std::int64_t total = split->episodes();
  if (open == text.size()) return {.split = &*split, .first = 0, .end = total};
  const auto bounds = pieces_of(text.substr(open + 1, text.size() - open - 2), ':');
  if (text.ends_with(']') && bounds.size() == 2) {
    const auto first = split_bound(bounds[0], 0, total);
    const auto end = split_bound(bounds[1], total, total);
    if (first && end) return {.split = &*split, .first = *first, .end = std::max(*first, *end)};
  }
  fail_usage("The split \"{0}\" is not understood. Write a part as {1}[:95%] or {1}[10:20].", text,
             split->name);
}

}  // namespace

std::int64_t Split::episodes() const {
  std::int64_t total = 0;
  for (const Shard& shard : shards) total += shard.episodes;
  return total;
}

std::vector<SplitRange> Folder::select(std::string_view splits_text) const {
  std::vector<SplitRange> ranges;
  for (const std::string_view piece : pieces_of(splits_text, '+')) {
    if (piece != "all") {
      ranges.push_back(select_one(*this, piece));
      continue;
    }
    for (const Split& split : splits) ranges.push_back({.split = &split, .end = split.episodes()});
  }
  return ranges;
}

std::optional<fs::path> find_folder(const fs::path& root) {
  if (holds_metadata(root)) return root;
  const std::vector<fs::path> found = datasets_below(root);
  if (found.empty()) return std::nullopt;
  if (found.size() > 1) {
    fail("{} holds {} RLDS datasets. Name one, or list several in --dataset.root=[A,B]:\n  {}",
         root, found.size(), fmt::join(found, "\n  "));
  }
  log::info("Reading the RLDS dataset {}", found.front());
  return found.front();
}

std::string name_of_folder(const fs::path& path) {
  const fs::path folder = (fs::absolute(path) / "").lexically_normal().parent_path();
  return (version_of(folder) ? folder.parent_path() : folder).filename().string();
}

Folder read_folder(const fs::path& path) {
  const std::string source = (path / kInfoFile).string();
  const Json info = read_json(source);
  Folder folder{.path = path,
                .stated_name = json_get<std::string>(info, "name", source),
                .folder_name = name_of_folder(path)};
  if (const auto format = json_get_or<std::string>(info, "fileFormat", "tfrecord", source);
      format != "tfrecord") {
    fail("{} has the file format {}, and Sinew reads tfrecord. Build it with that --file_format.",
         source, format);
  }
  for (const Json& split : json_get_or(info, "splits", std::vector<Json>{}, source)) {
    folder.splits.push_back(read_split(split, folder, source));
  }
  if (folder.splits.empty()) {
    fail("{} lists no splits, so the dataset was never finished. Build or download it again.",
         source);
  }
  return folder;
}

}  // namespace sinew::rlds
