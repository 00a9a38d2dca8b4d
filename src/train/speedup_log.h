#pragma once

#include <cstddef>
#include <optional>

#include "base/files.h"
#include "train/hook.h"

namespace sinew {

/// Keeps a run's speedups.json up to date from the first step on, and stops the run there if a
/// speed-up that was asked for by name has not applied. The leader speaks for all ranks.
class SpeedupLog final : public Hook {
 public:
  /// With `has_rollouts`, entries for predictions and simulators are left to the first rollout.
  /// Put it after the hooks that evaluate.
  SpeedupLog(fs::path folder, bool has_rollouts)
      : folder_(std::move(folder)), has_rollouts_(has_rollouts) {}

  [[nodiscard]] bool reads_weights(const StepReport& /*report*/) const override { return false; }
  void after_step(StepReport& report) override;

 private:
  fs::path folder_;
  bool has_rollouts_;
  /// How many entries the file lists as applied.
  std::optional<std::size_t> recorded_;
};

}  // namespace sinew
