#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <string>

#include "base/files.h"
#include "base/progress.h"
#include "train/hook.h"

namespace sinew {

class TensorBoardLog;

/// Writes metrics.jsonl and LeRobot's log line: every `period` steps, at the end, and whenever an
/// earlier hook has measured something. Figures are means since the line before. Steps that a
/// profiler has slowed down count towards the times and the speed only if there are no others.
///
/// Of several ranks only the leader writes, so the reports must describe the whole job.
class MetricsLog final : public Hook {
 public:
  struct Settings {
    fs::path path;
    std::int64_t period = 0;
    /// Lines after this step are from work that a resumed run does again, and are removed.
    std::int64_t resumed_step = 0;
    /// The samples in one pass over the data, or 0 where there is no such thing.
    std::int64_t epoch_samples = 0;
    /// `--parallel`, which is logged if there are several ranks.
    std::string parallel;
    /// If set, it gets each line too.
    std::shared_ptr<TensorBoardLog> tensorboard;
  };

  explicit MetricsLog(Settings settings);
  void after_step(StepReport& report) override;
  [[nodiscard]] bool reads_weights(const StepReport& /*report*/) const override { return false; }
  void on_interrupt(const StepReport& report) override;

 private:
  struct Pace {
    std::int64_t steps = 0;
    std::int64_t samples = 0;
    double update_s = 0;
    double data_s = 0;
  };

  void drop_lines_after_resumed_step();
  void write_line(const StepReport& report);

  Settings settings_;
  Stopwatch clock_;
  double earlier_s_ = 0;
  std::map<std::string, double> sums_;
  /// A step whose gradient overflowed has no norm.
  std::map<std::string, std::int64_t> counts_;
  Pace untraced_;
  Pace traced_;
};

}  // namespace sinew
