#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "base/speedups.h"
#include "device/placement.h"
#include "train/sketch.h"

/// Whether a speed-up keeps to its exactness class, from short runs with and without it.
namespace sinew {

/// A few training steps under one choice of speed-ups.
struct Trial {
  Precision precision = Precision::kFp32;
  /// Of the first step that updates the weights. In fp16, earlier ones may overflow.
  std::int64_t compared_step = 0;
  double loss = 0;
  Sketch gradients;
  Sketch weights_before;
  Sketch weights_after;
  /// Of the steps that follow, each with its wait for data.
  std::vector<double> step_s;
  /// What it added to the device's memory, on the rank that held most. Empty if that is not known.
  std::optional<std::int64_t> peak_bytes;
};

/// Relative to the first trial.
struct TrialChange {
  /// Whether both compared the same step. If not, the figures mean nothing.
  bool is_comparable = true;
  double loss = 0;
  SketchDifference gradients;
  SketchDifference weights;
  /// The norm of the first trial's update.
  double update_norm = 0;

  static TrialChange between(const Trial& first, const Trial& second);
  [[nodiscard]] bool is_none() const {
    return loss == 0 && gradients.is_identical && weights.is_identical;
  }
  [[nodiscard]] double relative_update() const {
    return weights.distance == 0 ? 0 : weights.distance / update_norm;
  }
};

/// How far, relative to their norm, rounding may move the gradients.
double rounding_tolerance(Precision precision);

/// What an entry may change.
struct Allowance {
  Fidelity fidelity = Fidelity::kWithinRounding;
  double tolerance = 0;
  /// Only the optimizer's own entries answer for the weights: Adam's first update is the sign of
  /// the gradient, which rounding decides wherever a gradient is all but zero.
  bool covers_weights = false;
};

/// How `change` exceeds what is allowed, or "" if it does not. `repetition` is a change that no
/// entry caused, such as a card's between two trials of one choice; a few times that is excused.
std::string find_excess(const TrialChange& change, const Allowance& allowance,
                        const TrialChange& repetition);

struct TimeChange {
  /// Medians.
  double on_s = 0;
  double off_s = 0;
  /// Whether there are at least three steps on each side, and all of one were faster than all of
  /// the other. Anything less may be noise.
  bool is_clear = false;

  static TimeChange between(std::vector<double> on_s, std::vector<double> off_s);
  /// Whether the medians differ by a greater factor than the other's, in whichever direction.
  [[nodiscard]] bool exceeds(const TimeChange& other) const;
};

}  // namespace sinew
