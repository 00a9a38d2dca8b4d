#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "envs/env.h"
#include "eval/results.h"
#include "eval/running_episode.h"
#include "policies/policy.h"

namespace sinew {

/// Follows one episode, to film it or to store it. Episodes are followed on several threads.
class EpisodeWatcher {
 public:
  EpisodeWatcher() = default;
  EpisodeWatcher(const EpisodeWatcher&) = delete;
  EpisodeWatcher& operator=(const EpisodeWatcher&) = delete;
  virtual ~EpisodeWatcher() = default;

  /// Sees the state and the action chosen in it, and may change what is executed.
  virtual void before_step(RunningEpisode& episode, std::vector<float>& action) = 0;
  virtual void after_step(const StepResult& /*step*/) {}
  /// Sees the last state. Slow work belongs here, where it holds up no other episode.
  virtual void finish(RunningEpisode& episode) = 0;
  /// Called in the order of episodes, one call at a time, for those that count.
  virtual void commit() {}
};

struct RolloutPlan {
  /// The progress bar's.
  std::string label;
  std::int64_t n_episodes = 0;
  /// Episodes that share a call of the policy; 0 chooses by the number of threads.
  std::int64_t batch_size = 0;
  /// Both are called from several threads, with an episode's position in the plan.
  std::function<EpisodeStart(std::int64_t)> start;
  /// May be empty, and may give null.
  std::function<std::unique_ptr<EpisodeWatcher>(const EpisodeStart&)> watch;
};

/// The batch size that `roll_out` uses for a policy.
std::int64_t rollout_batch_size(const RolloutPlan& plan);

/// Fails unless the simulator gives what the policy reads and takes the actions that it gives, or,
/// for a null policy, has an expert. Returns the names of the observations to make.
std::vector<std::string> policy_inputs(const PolicySpec* policy, const EnvSpec& env);

/// Runs the plan with `policy`, or with the scripted expert if it is null. Simulations step on
/// ATen's threads, and a finished episode's place in the batch goes to the next at once. The policy
/// is called on this thread, with noise that depends only on the episode's seed and the call's
/// number. After `stop_requested`, the result ends before the first unfinished episode: keeping
/// later ones would favour short, successful episodes.
std::vector<EpisodeResult> roll_out(const Simulator& simulator, Policy* policy,
                                    const RolloutPlan& plan);

}  // namespace sinew
