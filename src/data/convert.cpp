#include "data/convert.h"

#include <algorithm>
#include <array>

#include "base/interrupt.h"
#include "base/log.h"
#include "data/copy/copy.h"

namespace sinew {
namespace {

/// What was not chosen, and what LeRobot could not read.
std::set<std::string> unconverted_features(const CopySource& source,
                                           const ConvertSettings& settings) {
  const auto is_chosen = [&](const Feature& feature) {
    return !settings.features || std::ranges::count(*settings.features, feature.name) > 0;
  };
  std::set<std::string> left_out;
  for (const Feature& feature : source.info().features) {
    if (!is_chosen(feature)) left_out.insert(feature.name);
  }
  std::vector<std::string> unreadable;
  for (const Feature& feature : source.carried()) {
    if (is_chosen(feature) && suits_lerobot(feature)) continue;
    left_out.insert(feature.name);
    if (is_chosen(feature)) unreadable.push_back(feature.name);
  }
  if (!unreadable.empty()) {
    log::warn("LeRobot could not read these columns, so they are left out: {}",
              fmt::join(unreadable, ", "));
  }
  return left_out;
}

}  // namespace

void convert_dataset(const Dataset& source, const fs::path& destination,
                     const ConvertSettings& settings) {
  require_new_folder(destination, "DEST");
  const DatasetInfo& info = source.info();
  const CopySource all(source);
  for (const std::string& name : settings.features.value_or(std::vector<std::string>{})) {
    if (find_feature(info.other_features, name) != nullptr) continue;
    if (find_feature(all.carried(), name) == nullptr) (void)info.feature(name);
  }

  const InterruptGuard guard;
  AtomicFolder folder(destination);
  copy_episodes(std::array{Selection{&all, info.episode_indices()}}, folder.temporary_path(),
                {.fps = settings.fps,
                 .left_out = unconverted_features(all, settings),
                 .measures_cameras = true});
  // Committing would replace what has appeared meanwhile.
  require_new_folder(destination, "DEST");
  folder.commit();
}

}  // namespace sinew
