#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <string>

#include "cli/train_options.h"
#include "train/speedup_verdict.h"

namespace sinew {

struct TrialSettings {
  /// As `all` and `entries`. None of them has to apply.
  SpeedupOptions choice;
  /// Unset: as `--precision` says. Its `auto` depends on the speed-ups, so it is asked only once.
  std::optional<Precision> precision;
  std::int64_t timed_steps = 1;
  /// Whether the caches have seen every sample before, as in a second epoch.
  bool is_warm = false;
  /// Whether each weight is first moved by up to 2^-14 of itself, which shows how sensitive the
  /// model is. Rounding itself tips so few ReLUs that a change as small would measure mostly luck.
  bool is_nudged = false;
};

/// A trial, and the same on every rank but for its times.
struct FinishedTrial : Trial {
  /// "pi05 in fp32 on cpu ...".
  std::string subject;
  /// For each entry "" if a rank applied it, and otherwise the reason.
  std::array<std::string, kSpeedupCount> obstacles;
  /// Whether the command's device, ranks and policy exclude the entry.
  std::array<bool, kSpeedupCount> is_ruled_out{};
};

/// Trains for a few steps as `options` say, from the start of the stream and with the optimizer's
/// full rate. It builds the dataset, model and optimizer anew, and leaves nothing in memory or on
/// disk. Every rank must call it.
FinishedTrial run_trial(TrainOptions options, const TrialSettings& settings);

}  // namespace sinew
