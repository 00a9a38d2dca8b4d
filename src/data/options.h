#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "base/options.h"

namespace sinew {

class ReaderCaches;

/// LeRobot's `--dataset.image_transforms.*`.
struct ImageTransformOptions {
  bool enable = false;
  std::int64_t max_num_transforms = 3;
  bool random_order = false;
  /// From a name to `weight`, `type` and `kwargs`. Null means LeRobot's six.
  Json tfs;

  void describe(Options& options);
};

/// The columns that `observation.state` and `action` are made of, each NAME, NAME[INDEX] or
/// NAME[FIRST:END]. Where a list is empty, the dataset's own feature is used.
struct Composition {
  std::vector<std::string> state;
  std::vector<std::string> action;

  void describe(Options& options);
};

/// Words for `RldsOptions::mapping`: the built-in transform of the dataset's name if there is one,
/// and no transform.
inline constexpr const char* kAutomaticMapping = "auto";
inline constexpr const char* kStoredMapping = "stored";

/// What is read of an RLDS dataset.
struct RldsOptions {
  /// Empty means `train`.
  std::string split;
  /// One of those words, a built-in transform's name, a file, or a map. Null means automatic.
  Json mapping;
  /// Unset: true for OpenVLA, as in its own code, unless the episodes are listed.
  std::optional<bool> skip_unlabeled;

  void describe(Options& options);
};

/// One dataset of several. What it leaves unset comes from `DatasetOptions`.
struct MixtureEntry {
  fs::path root;
  std::string repo_id;
  std::string revision;
  /// For the log and the metrics. By default the `repo_id`, or the folder's name.
  std::string name;
  std::optional<double> weight;
  /// Datasets of one robot share their statistics.
  std::string robot;
  std::optional<std::vector<std::int64_t>> episodes;
  std::optional<double> eval_split;
  Composition composition;
  std::map<std::string, std::string> rename_map;
  RldsOptions rlds;

  void describe(Options& options);
};

/// LeRobot's `--dataset.*`: declare it with `options.group("dataset", dataset)`.
struct DatasetOptions {
  fs::path root;
  std::string repo_id;
  std::string revision;
  std::optional<std::vector<std::int64_t>> episodes;
  double eval_split = 0;
  ImageTransformOptions image_transforms;
  bool use_imagenet_stats = true;
  bool recompute_stats = false;
  /// The budget of the decoded-frame cache. Unset: 4096, or a quarter of the free memory if less.
  std::optional<std::int64_t> cache_mb;
  Composition composition;
  /// Lists that were given for `root` and `repo_id`.
  std::vector<fs::path> roots;
  std::vector<std::string> repo_ids;
  std::optional<std::vector<double>> weights;
  std::vector<MixtureEntry> mixture;
  /// No flag: caches to share with other datasets, in place of new ones of `cache_mb`.
  std::shared_ptr<ReaderCaches> caches;
  /// No flag: `cache_mb` was filled in, not asked for. RLDS has a frame cache only if it is.
  bool has_default_cache = false;
  RldsOptions rlds;
  /// Where RLDS indices are kept. Empty: in the user's cache folder.
  fs::path index_dir;
  /// No flag: builds an RLDS index again, which checks every record.
  bool renews_index = false;
  /// No flag: RLDS gives OpenVLA the gripper and the mask that its own code would.
  bool is_for_openvla = false;
  /// No flag: a download includes the videos of depth cameras, which only a copy needs.
  bool fetches_depth = false;

  void describe(Options& options);
  /// The part of that which says what data there is.
  void describe_sources(Options& options);

  [[nodiscard]] bool is_mixture() const;
  /// A mixture's datasets, however they were named, each with all of its settings.
  [[nodiscard]] std::vector<MixtureEntry> members() const;
  /// The same data, with absolute paths, and a mixture wholly in `mixture`.
  [[nodiscard]] DatasetOptions for_saving() const;
  /// Takes the other's folders, repositories, revision and episodes.
  void adopt_sources(const DatasetOptions& other);
  /// The values under the keys that LeRobot knows, for a train_config.json that it must read. It
  /// knows no mixtures, so the first dataset stands for one.
  [[nodiscard]] Json to_lerobot_json() const;
};

/// What a dataset is called unless the user names it: its repository, or else its folder.
std::string natural_name(const std::string& repo_id, const fs::path& root);

}  // namespace sinew
