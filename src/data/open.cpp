#include "base/error.h"
#include "base/log.h"
#include "data/dataset.h"
#include "data/lerobot/reader.h"
#include "storage/hub_cache.h"

namespace sinew {
namespace {

/// Where LeRobot has recorded or downloaded a dataset.
fs::path find_in_lerobot_home(const std::string& repo_id) {
  const fs::path home = huggingface_folder("HF_LEROBOT_HOME", "lerobot");
  fs::path recorded = path_inside(home, repo_id, "--dataset.repo_id");
  std::error_code error;
  if (fs::exists(recorded / "meta", error)) return recorded;

  std::string name = "datasets/" + repo_id;
  for (auto slash = name.find('/'); slash != std::string::npos; slash = name.find('/')) {
    name.replace(slash, 1, "--");
  }
  const fs::path download = home / "hub" / name;
  for (const char* revision : {"v3.0", "main", "v2.1", "v2.0"}) {
    const fs::path reference = download / "refs" / revision;
    if (!fs::exists(reference, error)) continue;
    return path_inside(download / "snapshots", read_file(reference, 256), reference);
  }
  fail(
      "The dataset {} is not in {}, and Sinew does not download datasets. Run `hf download {} "
      "--repo-type dataset --local-dir DIR` and pass --dataset.root=DIR.",
      repo_id, home.string(), repo_id);
}

}  // namespace

std::unique_ptr<Dataset> open_dataset(const DatasetOptions& options) {
  if (options.root.empty() && options.repo_id.empty()) {
    fail_usage("No dataset was given. Name its folder with --dataset.root=DIR.");
  }
  if (options.root.empty() && !options.revision.empty()) {
    fail_usage(
        "--dataset.revision would change the result and is not supported: download that "
        "revision and name its folder with --dataset.root.");
  }
  if (!options.revision.empty())
    log::warn("--dataset.revision has no effect: {} is read as it is.", options.root);
  const fs::path root = options.root.empty() ? find_in_lerobot_home(options.repo_id) : options.root;
  std::error_code error;
  if (!fs::is_directory(root, error)) {
    fail("There is no dataset at {}: that is not a folder. Check the path.", root.string());
  }
  if (fs::exists(fs::symlink_status(root / "meta/info.json", error))) {
    return lerobot::open(root, options);
  }
  fail("{} is not a LeRobot dataset: it has no meta/info.json. Name the folder that holds `meta`.",
       root.string());
}

std::unique_ptr<Dataset> open_dataset(const fs::path& root) {
  return open_dataset(DatasetOptions{.root = root});
}

}  // namespace sinew
