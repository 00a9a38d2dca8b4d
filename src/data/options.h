#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "base/options.h"

namespace sinew {

/// LeRobot's `--dataset.image_transforms.*`.
struct ImageTransformOptions {
  bool enable = false;
  std::int64_t max_num_transforms = 3;
  bool random_order = false;
  /// From a name to `weight`, `type` and `kwargs`. Null means LeRobot's six.
  Json tfs;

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

  void describe(Options& options);
  /// The values under the keys that LeRobot knows, for a train_config.json that it must read.
  [[nodiscard]] Json to_lerobot_json() const;
};

}  // namespace sinew
