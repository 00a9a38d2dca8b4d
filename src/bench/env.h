#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "base/files.h"
#include "base/json.h"
#include "base/options.h"
#include "envs/registry.h"

namespace sinew {

/// The flags of `sinew bench env`.
struct EnvBenchOptions {
  EnvOptions env{.type = "tabletop"};
  /// Unset: true, but for hover.
  std::optional<bool> render;
  double seconds = 3;
  /// The cameras are drawn once in this many steps.
  std::int64_t actions_per_call = 1;
  /// Above 0, whole episodes are timed in place of steps: this many of each task.
  std::int64_t episodes = 0;
  /// A safetensors file with `action` [T, A], which every episode plays round and round.
  fs::path actions;
  /// Times a `VectorEnv` of this many simulations. Unset: 8192 for hover, unless it is to be drawn
  /// or to play episodes.
  std::optional<std::int64_t> num_envs;
  /// Where that `VectorEnv` is.
  std::string device = "cpu";

  void describe(Options& options);
};

/// Steps one simulation of the first task on each of ATen's threads. The actions are the given
/// ones, or else the expert's, or zeros. Gives `median_ms` (one step with its observations),
/// `per_s` (steps of all threads, resets included), `per_s_without_resets`, `reset_ms`,
/// `peak_rss_mb` and what was measured.
///
/// With `episodes`, runs the evaluator with a policy that takes no time. `seconds` is then all of
/// it, from starting the simulator on, `per_s` its steps, and `median_ms` the mean time of a thread
/// for one.
///
/// With `num_envs`, steps them together under uniformly random actions. `median_ms` is then one
/// step of them all, and `per_s` counts each one's steps, with observations, rewards and resets.
Json bench_env(const EnvBenchOptions& requested);

}  // namespace sinew
