#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "data/loader.h"
#include "policies/policy.h"
#include "train/hook.h"

namespace sinew {

/// Measures `eval_loss` on held-out episodes every `period` steps and at the end. The frames, noise
/// and times are the same on every occasion, so the figure moves only when the weights do.
/// A mixture's datasets are measured apart, as `eval_loss/NAME`, and `eval_loss` weights those
/// figures as training weights the datasets.
class Validation final : public Hook {
 public:
  struct Settings {
    LoaderSettings loader;
    std::int64_t period = 0;
    /// Above 0, only so many frames are used, drawn once from all the episodes. A mixture's
    /// datasets have equal parts of them.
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
  struct HeldOut {
    /// Empty if there is no mixture.
    std::string name;
    double weight = 1;
    std::vector<std::int64_t> episodes;
    LoaderSettings loader;
  };

  /// By their names in the metrics. These are empty if a signal cut them short.
  [[nodiscard]] std::map<std::string, double> measure() const;
  [[nodiscard]] std::optional<double> measure(const HeldOut& part) const;

  Policy* policy_;
  const Dataset* dataset_;
  std::vector<HeldOut> parts_;
  std::int64_t period_;
};

}  // namespace sinew
