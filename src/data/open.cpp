#include "base/entry.h"
#include "base/error.h"
#include "base/log.h"
#include "data/dataset.h"
#include "data/dataset_view.h"
#include "data/lerobot/download.h"
#include "data/lerobot/reader.h"
#include "data/mixture.h"
#include "data/rlds/folder.h"
#include "data/rlds/reader.h"
#include "storage/bucket_copy.h"

namespace sinew {
namespace {

[[noreturn]] void fail_as_no_dataset(const fs::path& root) {
  fail(
      "{} is not a LeRobot dataset: it has no meta/info.json. Name the folder that holds `meta`, "
      "or for RLDS the one that holds dataset_info.json and features.json.",
      root.string());
}

/// The descriptions come first, and tell which other files are needed.
std::unique_ptr<Dataset> open_in_bucket(const fs::path& url, const DatasetOptions& options) {
  const BucketCopy copy(url.native(), "The dataset");
  if (copy.is_file()) fail_as_no_dataset(url);
  const fs::path root = copy.fetch({"meta/**", "**dataset_info.json", "**features.json"});
  if (fs::exists(root / "meta/info.json")) {
    const auto fetch = [&](const std::vector<std::string>& files) { copy.fetch(files); };
    return lerobot::fetch_episodes_and_open(root, url, fetch, options);
  }
  const std::optional<fs::path> folder = rlds::find_folder(root);
  if (!folder) fail_as_no_dataset(url);
  copy.fetch({(folder->lexically_relative(root) / "**").lexically_normal()});
  return rlds::open(*folder, options);
}

std::unique_ptr<Dataset> open_files(const DatasetOptions& options) {
  if (options.root.empty() && options.repo_id.empty()) {
    fail_usage(
        "No dataset was given. Name its folder with --dataset.root=DIR, or its repository "
        "on the Hub with --dataset.repo_id=OWNER/NAME.");
  }
  if (options.root.empty() && !is_object_url(options.repo_id)) {
    return lerobot::open_by_name(options);
  }
  const fs::path root = options.root.empty() ? fs::path(options.repo_id) : options.root;
  if (!options.revision.empty()) {
    log::warn("--dataset.revision has no effect: {} is read as it is.", root);
  }
  if (is_object_url(root.native())) return open_in_bucket(root, options);
  std::error_code error;
  if (!fs::is_directory(root, error)) {
    fail("There is no dataset at {}: that is not a folder. Check the path{}.", root.string(),
         options.repo_id.empty()
             ? ""
             : fmt::format(", or leave out --dataset.root to download {}", options.repo_id));
  }
  if (entry_exists(root / "meta/info.json")) {
    return lerobot::open(root, options);
  }
  if (const auto folder = rlds::find_folder(root)) return rlds::open(*folder, options);
  fail_as_no_dataset(root);
}

void warn_of_rlds_options(const RldsOptions& options, const DatasetInfo& info) {
  const bool names_mapping = !options.mapping.is_null() && options.mapping != kStoredMapping &&
                             options.mapping != kAutomaticMapping;
  const bool names_split = !options.split.empty() && options.split != "train";
  if (info.rlds || !(names_mapping || names_split || options.skip_unlabeled == true)) return;
  log::warn("--dataset.split, mapping and skip_unlabeled have no effect on {}, which is not RLDS.",
            info.source);
}

}  // namespace

std::unique_ptr<Dataset> open_dataset(const DatasetOptions& options) {
  if (options.is_mixture()) return open_mixture(options);
  if (options.weights && options.weights->size() > 1) {
    fail_usage(
        "--dataset.weights has {} numbers for one dataset. List several, as in "
        "--dataset.root=[A,B].",
        options.weights->size());
  }
  std::unique_ptr<Dataset> files = open_files(options);
  warn_of_rlds_options(options.rlds, files->info());
  return view_of(std::move(files), options.composition);
}

std::unique_ptr<Dataset> open_dataset(const fs::path& root) {
  return open_dataset(DatasetOptions{.root = root});
}

}  // namespace sinew
