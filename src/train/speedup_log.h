#pragma once

#include <cstddef>
#include <optional>
#include <vector>

#include "base/files.h"
#include "base/speedups.h"
#include "train/hook.h"

namespace sinew {

/// Keeps a run's speedups.json up to date from the first step on, and stops the run there if a
/// speed-up that was asked for by name has not applied. The leader speaks for all ranks.
class SpeedupLog final : public Hook {
 public:
  /// The entries `to_come` need not have applied by then. Put it after the hooks that evaluate.
  SpeedupLog(fs::path folder, std::vector<Speedup> to_come)
      : folder_(std::move(folder)), to_come_(std::move(to_come)) {}

  [[nodiscard]] bool reads_weights(const StepReport& /*report*/) const override { return false; }
  void after_step(StepReport& report) override;

 private:
  fs::path folder_;
  std::vector<Speedup> to_come_;
  /// How many entries the file lists as applied.
  std::optional<std::size_t> recorded_;
};

}  // namespace sinew
