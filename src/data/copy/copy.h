#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <set>
#include <span>
#include <string>
#include <vector>

#include "data/copy/source.h"

namespace sinew {

/// Some episodes of one dataset, by ascending index.
struct Selection {
  const CopySource* source;
  std::vector<std::int64_t> episodes;
};

struct CopySettings {
  /// In place of the sources'. No frame is added or dropped.
  std::optional<double> fps;
  /// In place of the sources', which then need not agree.
  std::optional<std::string> robot_type;
  /// Features, and columns of the list of episodes.
  std::set<std::string> left_out;
  /// If set, gives the task that replaces one of an episode's.
  std::function<std::string(const Episode&, const std::string&)> retask;
  /// Whether cameras' statistics come from their pictures even where the episodes store them.
  bool measures_cameras = false;
};

/// Writes the episodes, in this order, as a LeRobot v3.0 dataset into the empty `folder`, and reads
/// it back. It fails on a request to stop, and the caller removes whatever a failure leaves.
///
/// Pictures and video packets are copied as they are where that is possible, and the log says where
/// it was not. No picture of another episode gets in. Episodes, frames and tasks are numbered
/// afresh and timestamps become frame / fps; ones that differed are kept as `recorded_timestamp`.
void copy_episodes(std::span<const Selection> selections, const fs::path& folder,
                   const CopySettings& settings);

}  // namespace sinew
