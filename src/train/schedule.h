#pragma once

#include <cstdint>
#include <string>

#include "base/options.h"

namespace sinew {

/// LeRobot's `--scheduler.*`: how the learning rate changes during a run.
struct Schedule {
  std::string type = "cosine_decay_with_warmup";
  std::int64_t num_warmup_steps = 1000;
  std::int64_t num_decay_steps = 30000;
  /// As in LeRobot, only the ratio of these two counts. The optimizer has the rate itself.
  double peak_lr = 1;
  double decay_lr = 0;
  /// Which schedule of the `diffusers` package the type "diffuser" is.
  std::string name = "cosine";

  void describe(Options& options);
  /// The share of the optimizer's rate at `step`, counted from 0, in a run of `total_steps`.
  [[nodiscard]] double factor(std::int64_t step, std::int64_t total_steps) const;
  /// The rate itself, for an optimizer whose own is `lr`.
  [[nodiscard]] double rate(double lr, std::int64_t step, std::int64_t total_steps) const;
  /// Only the keys that this type has, since LeRobot refuses others. Null for the type "none".
  [[nodiscard]] Json to_lerobot_json() const;
  bool operator==(const Schedule& other) const {
    return to_lerobot_json() == other.to_lerobot_json();
  }
};

}  // namespace sinew
