#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <string>

#include "base/options.h"
#include "train/hook.h"
#include "train/trainee.h"

namespace sinew {

/// `--ema.*`: the flags of LeRobot after 0.6.1, which drive diffusers' EMAModel.
struct EmaOptions {
  /// Unset, it follows from whether `decay` is set.
  std::optional<bool> enable;
  /// A constant, as in openpi, in place of the warm-up.
  std::optional<double> decay;
  std::int64_t update_after_step = 0;
  double inv_gamma = 1;
  double power = 0.75;
  double min_decay = 0;
  double max_decay = 0.9999;
  bool use_for_eval = true;

  void describe(Options& options);
  /// Fails if the flags contradict each other.
  void check() const;
  [[nodiscard]] bool is_on() const { return enable.value_or(decay.has_value()); }
};

/// An exponential moving average of the trained weights. A rank averages the pieces that it
/// updates.
class WeightAverage {
 public:
  /// Follows every update that `trainee` makes from now on, so it must last as long as those do.
  WeightAverage(Trainee& trainee, const EmaOptions& options);
  WeightAverage(const WeightAverage&) = delete;
  WeightAverage& operator=(const WeightAverage&) = delete;

  /// As `Sharding::piece`, of the average. Of a parameter that does not train it is the value.
  [[nodiscard]] Piece piece(const Parameter& parameter) const;

  /// Exchanges the weights and their averages. All ranks call it, and again before the next step.
  void swap();
  /// A hook that runs `hook` on the averages. `suffix` goes into the names of its measurements.
  [[nodiscard]] std::unique_ptr<Hook> apply_to(std::unique_ptr<Hook> hook, std::string suffix = {});

  /// The count of updates. The values are the weights of the checkpoint's second policy folder.
  void save_progress(const fs::path& state_folder) const;
  /// After the trainee has been resumed from the same checkpoint. If that has no average, it starts
  /// from the weights, with a warning.
  void load(const fs::path& checkpoint);

 private:
  struct Averaged {
    at::Tensor weights;
    at::Tensor average;
  };

  void update(const at::Tensor& skip);

  Trainee* trainee_;
  EmaOptions options_;
  std::map<const Parameter*, Averaged> tensors_;
  /// A float64 scalar on the device, which alone knows which steps were skipped.
  at::Tensor updates_;
};

}  // namespace sinew
