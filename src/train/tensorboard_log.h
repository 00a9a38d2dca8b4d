#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <set>
#include <string>

#include "base/json.h"
#include "formats/tensorboard.h"

namespace sinew {

/// A run's event files, in `OUTPUT_DIR/tensorboard`. They only repeat what the run has elsewhere,
/// so a failure to write them gets one warning and ends nothing.
class TensorBoardLog {
 public:
  /// Null on all ranks but the leader, and if the files cannot be written. Events after
  /// `steps_done` are from work that a resumed run does again, and are removed.
  static std::shared_ptr<TensorBoardLog> open(const fs::path& output_dir, std::int64_t steps_done);

  explicit TensorBoardLog(EventWriter writer) : writer_(std::move(writer)) {}

  /// Each number in a line of metrics.jsonl, under its name there.
  void add_metrics(const Json& row);
  /// Six frames from the first to the last, as one picture.
  void add_video(std::int64_t step, const std::string& tag, const fs::path& video);

 private:
  void attempt(const std::string& what, const std::function<void()>& write);

  EventWriter writer_;
  std::set<std::string> warned_of_;
};

}  // namespace sinew
