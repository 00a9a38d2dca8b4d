#pragma once

#include <optional>
#include <string>
#include <vector>

#include "cli/command.h"
#include "train/speedup_verdict.h"

namespace sinew {

/// `sinew opt verify`.
int verify_speedups(Arguments arguments, const CommandHelp& help);

enum class Verdict : std::uint8_t { kHolds, kExceeds, kNotApplied, kNotCompared };

/// What switching one entry, or all of them, did.
struct SpeedupFinding {
  /// Empty for all together.
  std::optional<Speedup> speedup;
  Verdict verdict = Verdict::kNotApplied;
  /// For every verdict but kHolds.
  std::string reason;
  /// Whether the user's own flags have it on.
  bool is_chosen = true;
  /// Whether both sides had seen every sample before.
  bool is_warm = false;
  /// Whether it holds only in view of the model's `sensitivity`.
  bool is_excused = false;
  TrialChange change;
  TimeChange time;
  std::optional<std::int64_t> peak_on;
  std::optional<std::int64_t> peak_off;

  [[nodiscard]] std::string_view name() const;
  [[nodiscard]] Fidelity fidelity() const;
  [[nodiscard]] bool is_measured() const {
    return verdict == Verdict::kHolds || verdict == Verdict::kExceeds;
  }
};

struct Verification {
  std::string subject;
  double loss = 0;
  double tolerance = 0;
  std::int64_t timed_steps = 0;
  /// The user's own choice at the start against the same at the end, as `on` and `off`.
  SpeedupFinding repetition;
  /// What nudging the weights does. It is measured only if an entry is past the tolerance.
  std::optional<TrialChange> sensitivity;
  std::vector<SpeedupFinding> findings;
};

std::string format_verification(const Verification& verification);
Json verification_as_json(const Verification& verification);

}  // namespace sinew
