#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <vector>

#include "data/loader.h"
#include "policies/policy.h"
#include "train/hook.h"

namespace sinew {

/// Measures `eval_loss` on held-out episodes every `period` steps and at the end. The frames, noise
/// and times are the same on every occasion, so the figure moves only when the weights do.
class Validation final : public Hook {
 public:
  struct Settings {
    LoaderSettings loader;
    std::int64_t period = 0;
    /// Above 0, only so many frames are used, drawn once from all the episodes.
    std::int64_t max_samples = 0;
  };

  /// The policy and the dataset must outlive this object.
  Validation(Policy& policy, const Dataset& dataset, std::span<const std::int64_t> episodes,
             const Settings& settings);
  /// Logs the loss that a new run starts from.
  void on_start(std::int64_t steps_done) override;
  void after_step(StepReport& report) override;
  [[nodiscard]] bool reads_weights(const StepReport& report) const override {
    return report.is_due(period_);
  }

 private:
  /// Empty if a signal cut it short.
  [[nodiscard]] std::optional<double> measure() const;

  Policy* policy_;
  const Dataset* dataset_;
  std::vector<std::int64_t> episodes_;
  LoaderSettings loader_;
  std::int64_t period_;
};

}  // namespace sinew
