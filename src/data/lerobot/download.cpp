#include "data/lerobot/download.h"

#include <charconv>
#include <optional>
#include <set>
#include <utility>

#include "base/error.h"
#include "base/log.h"
#include "data/lerobot/metadata.h"
#include "data/lerobot/reader.h"
#include "storage/hub.h"
#include "storage/hub_cache.h"

namespace sinew::lerobot {
namespace {

using FormatVersion = std::pair<int, int>;
constexpr FormatVersion kOldestFormat{2, 0};
constexpr FormatVersion kNewestFormat{3, 0};

std::optional<FormatVersion> parse_format_version(std::string_view text) {
  if (text.starts_with('v')) text.remove_prefix(1);
  const char* begin = std::to_address(text.begin());
  const char* end = std::to_address(text.end());
  FormatVersion version;
  const auto major = std::from_chars(begin, end, version.first);
  if (major.ec != std::errc() || major.ptr == end || *major.ptr != '.') return std::nullopt;
  const auto minor = std::from_chars(major.ptr + 1, end, version.second);
  if (minor.ec != std::errc() || minor.ptr != end) return std::nullopt;
  return version;
}

/// The files that the metadata places those episodes in, or all episodes if none are chosen.
std::vector<std::string> episode_files(const Metadata& metadata, const DatasetOptions& options) {
  const std::optional<std::vector<std::int64_t>>& selection = options.episodes;
  const std::set<std::int64_t> chosen =
      selection ? std::set(selection->begin(), selection->end()) : std::set<std::int64_t>();
  std::set<std::string> paths;
  const auto add = [&](const fs::path& path) {
    paths.insert(path.lexically_relative(metadata.root));
  };
  for (const EpisodeRecord& episode : metadata.episodes) {
    if (selection && !chosen.contains(episode.index)) continue;
    add(expand_path(metadata.root, metadata.data_path, episode.table));
    for (const auto& [camera, video] : episode.videos) {
      if (metadata.video_path.empty()) continue;
      if (metadata.depth_cameras.contains(camera) && !options.fetches_depth) continue;
      add(expand_path(metadata.root, metadata.video_path, video.numbers, camera));
    }
  }
  if (paths.empty()) {
    fail_usage(
        "--dataset.episodes names none of the {} episodes of the dataset, which count from 0.",
        metadata.episodes.size());
  }
  return {paths.begin(), paths.end()};
}

std::unique_ptr<Dataset> download_and_open(HubRequest request, const DatasetOptions& options) {
  const auto fetch = [&](const std::vector<std::string>& files) {
    request.files = files;
    return fetch_from_hub(request);
  };
  const fs::path root = fetch({"meta/info.json", "meta/**"});
  if (!fs::exists(root / "meta/info.json")) {
    fail(
        "{} is not a LeRobot dataset: at revision {} it has no meta/info.json. Check the name and "
        "--dataset.revision.",
        request.name, request.revision);
  }
  return fetch_episodes_and_open(root, request.name, fetch, options);
}

}  // namespace

std::unique_ptr<Dataset> fetch_episodes_and_open(const fs::path& root, const std::string& name,
                                                 const FetchFiles& fetch,
                                                 const DatasetOptions& options) {
  const Metadata metadata = read_metadata(root);
  std::vector<std::string> files = episode_files(metadata, options);
  // Converters have left wrong table numbers in the metadata, so the whole folder is the truth.
  const std::string all_tables = "data/*/*.parquet";
  if (!options.episodes) files.push_back(all_tables);
  fetch(files);
  if (!options.episodes || !metadata.is_v3()) return open(root, options);
  try {
    return open(root, options);
  } catch (const Error&) {
    log::warn("The chosen episodes of {} are not where its metadata says. Fetching all its tables.",
              name);
  }
  fetch({all_tables});
  return open(root, options);
}

std::string choose_revision(const std::string& asked, std::span<const std::string> offered) {
  const std::optional<FormatVersion> highest =
      asked.empty() ? kNewestFormat : parse_format_version(asked);
  if (!highest) return asked;
  if (offered.empty()) return fmt::format("v{}.{}", highest->first, highest->second);
  FormatVersion best = asked.empty() ? kOldestFormat : FormatVersion{highest->first, 0};
  std::string choice = asked.empty() ? "main" : asked;
  for (const std::string& name : offered) {
    const std::optional<FormatVersion> version = parse_format_version(name);
    if (!version || *version < best || *version > *highest) continue;
    best = *version;
    choice = name;
  }
  return choice;
}

std::unique_ptr<Dataset> open_by_name(const DatasetOptions& options) {
  const auto [name, named_revision] = split_revision(options.repo_id);
  if (!named_revision.empty() && !options.revision.empty() && named_revision != options.revision) {
    fail_usage("--dataset.repo_id is {}, and --dataset.revision is {}. Name only one revision.",
               options.repo_id, options.revision);
  }
  const std::string asked = options.revision.empty() ? named_revision : options.revision;
  const fs::path home = huggingface_folder("HF_LEROBOT_HOME", "lerobot");
  const fs::path recorded = path_inside(home, name, "--dataset.repo_id");
  std::error_code error;
  if (asked.empty() && fs::exists(recorded / "meta", error)) return open(recorded, options);
  if (!is_hub_name(name) || (asked.empty() && fs::exists(fs::path(name) / "meta", error))) {
    fail(
        "The dataset {} is not in {}. Name a folder with --dataset.root=DIR, or a repository on "
        "the Hub as OWNER/NAME[@REVISION].",
        name, home);
  }

  HubRequest request{.name = name,
                     .kind = HubKind::kDataset,
                     .revision = asked,
                     .cache = home / "hub",
                     .folder_flag = "--dataset.root"};
  if (asked.empty() || parse_format_version(asked)) {
    request.revision = choose_revision(asked, list_hub_revisions(request));
    if (!asked.empty() && parse_format_version(asked) != parse_format_version(request.revision)) {
      log::warn("{} has no {}, so as in LeRobot {} is used.", name, asked, request.revision);
    }
  }
  return download_and_open(request, options);
}

}  // namespace sinew::lerobot
