#pragma once

#include <cstdint>
#include <map>
#include <set>
#include <span>
#include <string>
#include <vector>

#include "base/json.h"
#include "data/dataset.h"

namespace sinew::report {

/// A preview of a larger picture is scaled down to this.
inline constexpr std::int64_t kMaxPreviewSide = 640;

enum class ClipStorage : std::uint8_t {
  /// Files in `videos`, which are links to the dataset's own where browsers play those.
  kInFolder,
  /// Previews, as `data:` addresses.
  kEmbedded,
};

struct ClipSettings {
  fs::path folder;
  ClipStorage storage;
  double fps;
};

/// The videos of a dataset's page.
class DatasetClips {
 public:
  /// Makes the links. All references must outlive it.
  DatasetClips(const Dataset& dataset, const Features& cameras,
               std::span<const Episode* const> episodes, ClipSettings settings);

  /// Gives up on episodes, evenly, until about so many pixels are left to encode.
  void limit_previews(double pixels);
  [[nodiscard]] bool shows(const Episode& episode) const {
    return !skipped_.contains(episode.index);
  }

  /// For each camera the video's `src` and `codec`, the time `start_s` of the episode's first frame
  /// in it and each frame's `period_s`; or a `note` that says why there is none. Thread-safe.
  [[nodiscard]] Json of(const Episode& episode) const;

 private:
  void link_videos(const Feature& camera, std::span<const Episode* const> episodes);
  [[nodiscard]] Json preview(std::size_t camera, const Episode& episode) const;

  const Dataset& dataset_;
  const Features& cameras_;
  ClipSettings settings_;
  /// By camera and episode.
  std::map<std::pair<std::string, std::int64_t>, Json> linked_;
  std::map<fs::path, std::string> links_;
  /// The pixels of each episode that has some to encode.
  std::vector<std::pair<std::int64_t, double>> costs_;
  std::set<std::int64_t> skipped_;
};

}  // namespace sinew::report
