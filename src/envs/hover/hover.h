#pragma once

#include <array>
#include <cstdint>
#include <memory>
#include <optional>

#include "base/options.h"
#include "envs/env.h"
#include "envs/hover/task.h"

namespace sinew {

struct HoverOptions {
  std::int64_t episode_length = 1501;
  std::optional<std::array<double, 3>> target;

  double motor_lag_s = 0;
  int action_delay = 0;
  double drag = 0;
  double sensor_noise = 0;
  double mass_spread = 0;

  int visualization_height = 480;
  int visualization_width = 640;
  bool visualize_target = true;

  void describe(Options& options);
  /// Refuses a target at which every episode would crash.
  [[nodiscard]] hover::Settings settings() const;
};

/// Genesis's hover example: a small quadrotor flies from target to target. See docs/hover.md.
std::unique_ptr<Simulator> make_hover(const HoverOptions& options);

}  // namespace sinew
