#pragma once

#include <cstdint>
#include <functional>
#include <optional>

#include "base/files.h"
#include "base/options.h"
#include "device/placement.h"
#include "envs/env.h"
#include "eval/actor.h"
#include "eval/results.h"
#include "policies/policy.h"

namespace sinew {

class EvalJournal;

/// LeRobot's default for `--seed`.
inline constexpr std::uint64_t kEvalSeed = 1000;

/// The `--eval.*` flags; declare them with `options.group("eval", eval)`.
struct EvalOptions {
  std::int64_t n_episodes = 50;
  /// 0 chooses by the number of threads.
  std::int64_t batch_size = 0;
  std::int64_t max_episodes_rendered = 10;
  /// As `RolloutPlan::overlap`. Unset: if the policy is on a card.
  std::optional<bool> overlap;

  void describe(Options& options);
};

struct EvalRun {
  EvalOptions eval;
  /// Episode I of each task is seeded with `seed + I`.
  std::uint64_t seed = kEvalSeed;
  /// Gets `GROUP_ID/eval_episode_I.mp4`. Without it, no episode is filmed.
  fs::path videos_dir;
  /// Where the policy runs.
  Placement placement;
  /// Whether the user chose the policy's `n_action_steps`. It then wins over the simulator's.
  bool keeps_action_steps = false;
  /// The most tasks with an episode in progress.
  std::optional<std::int64_t> max_parallel_tasks;
  /// What the protocol says of the policy's origin.
  Json checkpoint = Json::object();
  /// If set, the episodes that it holds are not run again, and the others are added to it.
  /// Only the leader has one.
  EvalJournal* journal = nullptr;
  /// If set, it is given the part in which each rank runs its own episodes, and must call it.
  std::function<void(const std::function<void()>&)> around_episodes;
};

/// Fails unless the simulator gives what the policy reads and takes the actions that it gives.
/// `evaluate` checks this too; call it earlier to fail before weights are loaded.
void check_policy_fits(const PolicySpec& policy, const EnvSpec& env);

/// The start of an evaluation's episode `number`, counted by task and then within it.
EpisodeStart evaluation_start(std::int64_t number, std::int64_t per_task, std::uint64_t seed);

/// Everything that the score depends on. A null `policy` is the expert.
Json eval_protocol(const EnvSpec& env, const PolicySpec* policy, const EvalRun& run);

/// Rolls out the actor on every task. Under an `InterruptGuard`, a signal ends it early with the
/// episodes before the first unfinished one. All ranks call it, take turns at the episodes, and get
/// all results.
EvalResults evaluate(const Simulator& simulator, Actor actor, const EvalRun& run);

}  // namespace sinew
