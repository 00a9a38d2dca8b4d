#pragma once

#include <cstddef>
#include <optional>
#include <utility>

#include "base/files.h"
#include "train/hook.h"

namespace sinew {

/// Keeps a run's speedups.json up to date from the first step on, and stops the run there if a
/// speed-up that was asked for by name has not applied. The leader speaks for all ranks.
class SpeedupLog final : public Hook {
 public:
  /// Put it after the hooks that evaluate.
  explicit SpeedupLog(fs::path folder) : folder_(std::move(folder)) {}

  [[nodiscard]] bool reads_weights(const StepReport& /*report*/) const override { return false; }
  void after_step(StepReport& report) override;

 private:
  fs::path folder_;
  /// How many notes the file reflects. None is ever taken back.
  std::optional<std::size_t> recorded_;
};

}  // namespace sinew
