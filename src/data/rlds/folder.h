#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "base/files.h"

// A dataset's folder as TensorFlow Datasets lays it out, and its dataset_info.json.
namespace sinew::rlds {

struct Shard {
  fs::path path;
  std::int64_t episodes = 0;
};

struct Split {
  std::string name;
  std::vector<Shard> shards;

  [[nodiscard]] std::int64_t episodes() const;
};

/// The episodes [first, end) of a split.
struct SplitRange {
  const Split* split = nullptr;
  std::int64_t first = 0;
  std::int64_t end = 0;
};

struct Folder {
  /// NAME/VERSION.
  fs::path path;
  /// What dataset_info.json calls the dataset, and NAME. People rename the folder, and OpenVLA
  /// knows datasets by that name.
  std::string stated_name;
  std::string folder_name;
  std::vector<Split> splits;

  /// Reads TensorFlow Datasets' notation: `train`, `train[:95%]`, `train[10:20]+val` or `all`. The
  /// result refers to this object.
  [[nodiscard]] std::vector<SplitRange> select(std::string_view splits_text) const;
};

/// `root` if it is a NAME/VERSION folder, or else the newest version of the one dataset below it.
/// Fails with a list if there are several.
std::optional<fs::path> find_folder(const fs::path& root);

Folder read_folder(const fs::path& path);

/// The last part of the path, or the one before it if that is a version such as 1.0.0.
std::string name_of_folder(const fs::path& path);

}  // namespace sinew::rlds
