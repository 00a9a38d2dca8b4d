#pragma once

#include <cstdint>

#include "base/files.h"
#include "base/options.h"
#include "envs/env.h"
#include "eval/results.h"
#include "policies/policy.h"

namespace sinew {

/// LeRobot's default for `--seed`.
inline constexpr std::uint64_t kEvalSeed = 1000;

/// The `--eval.*` flags; declare them with `options.group("eval", eval)`.
struct EvalOptions {
  std::int64_t n_episodes = 50;
  /// 0 chooses by the number of threads.
  std::int64_t batch_size = 0;
  std::int64_t max_episodes_rendered = 10;

  void describe(Options& options);
};

struct EvalRun {
  EvalOptions eval;
  /// Episode I of each task is seeded with `seed + I`.
  std::uint64_t seed = kEvalSeed;
  /// Gets `GROUP_ID/eval_episode_I.mp4`. Without it, no episode is filmed.
  fs::path videos_dir;
};

/// Fails unless the simulator gives what the policy reads and takes the actions that it gives.
/// `evaluate` checks this too; call it earlier to fail before weights are loaded.
void check_policy_fits(const PolicySpec& policy, const EnvSpec& env);

/// Rolls out `policy`, or the simulator's scripted expert if it is null, on every task. Under an
/// `InterruptGuard`, a signal ends it early with the episodes before the first unfinished one.
EvalResults evaluate(const Simulator& simulator, Policy* policy, const EvalRun& run);

}  // namespace sinew
