#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "data/dataset.h"

namespace sinew {

/// What a page holds at most. Of more, it takes episodes that are evenly spread.
struct DatasetPageLimits {
  std::int64_t episodes;
  /// Of the pictures that are encoded for it. Episodes that were asked for are not held to it.
  double preview_pixels;
};

inline constexpr DatasetPageLimits kFolderPageLimits{.episodes = 10'000, .preview_pixels = 4e9};
inline constexpr DatasetPageLimits kSingleFilePageLimits{.episodes = 200, .preview_pixels = 2e9};

struct DatasetPageSettings {
  std::string name;
  /// How a command line names the dataset.
  std::string path;
  /// The `--dataset.split` within which RLDS episodes are numbered, if one was given.
  std::string split;
  double fps = 30;
  std::optional<std::vector<std::int64_t>> episodes;
  /// Unset: the cameras, and as many numbers as fit, states and actions first.
  std::optional<std::vector<std::string>> features;
  /// Unset: those of the output's kind.
  std::optional<DatasetPageLimits> limits;
};

/// Writes a page that shows each episode's videos beside its curves, and returns its path. It opens
/// from disk and uses no network. It appears whole or not at all, in place of an earlier one.
///
/// An `output` that ends in .html holds everything, with H.264 previews of the cameras. Any other
/// is a folder, whose page loads one episode at a time and plays the dataset's own videos through
/// symbolic links where browsers can.
fs::path write_dataset_page(const Dataset& dataset, const fs::path& output,
                            const DatasetPageSettings& settings);

}  // namespace sinew
