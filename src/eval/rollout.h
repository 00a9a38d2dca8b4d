#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "envs/env.h"
#include "eval/actor.h"
#include "eval/crew.h"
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
  /// Sees the last state, which must not be drawn if the episode ended in a fault.
  virtual void finish(RunningEpisode& episode) = 0;
  /// Called in the order of episodes, one call at a time, for those that count.
  virtual void commit() {}

 protected:
  /// Leaves slow work, such as encoding, to a thread that is idle. A watcher's chores run in order,
  /// and all of them before its episode counts as finished.
  void defer(Crew::Job chore) { crew_->defer(chores_, std::move(chore)); }

 private:
  friend class Rollouts;
  Crew* crew_ = nullptr;
  Crew::Chores chores_;
};

struct RolloutPlan {
  /// The progress bar's.
  std::string label;
  std::int64_t n_episodes = 0;
  /// Episodes that share a call of the policy; 0 chooses by the number of threads.
  std::int64_t batch_size = 0;
  /// Whether a call of the policy costs about the same for any batch. A larger one is then chosen,
  /// and the policy gets one thread.
  bool has_cheap_calls = false;
  /// Lowers the batch size that is chosen, and the number of the expert's episodes in progress.
  std::optional<std::int64_t> largest_chosen_batch;
  /// Both are called from several threads, with an episode's position in the plan. Episodes begin
  /// in that order, so those of one task should be neighbours.
  std::function<EpisodeStart(std::int64_t)> start;
  /// May be empty, and may give null.
  std::function<std::unique_ptr<EpisodeWatcher>(const EpisodeStart&)> watch;
  /// Told of each episode as soon as it is finished, whatever its position, one call at a time.
  std::function<void(const EpisodeResult&)> on_finished;
  /// In place of the policy's `n_action_steps`.
  std::optional<std::int64_t> actions_per_call;
  /// The most tasks with an episode in progress.
  std::optional<std::int64_t> max_parallel_tasks;
  /// Keeps two batches in progress: the policy works on one, with this thread alone, while the
  /// other threads simulate the other. That suits a policy on a card or a server.
  bool overlap = false;
  /// Of earlier work, for the progress bar.
  std::int64_t finished_before = 0;
  std::int64_t successes_before = 0;
  /// False if the caller shows the progress of several plans together.
  bool shows_progress = true;
};

/// The batch size that `roll_out` uses for a policy.
std::int64_t rollout_batch_size(const RolloutPlan& plan);

/// The most episodes that `roll_out` has in progress at once.
std::int64_t episodes_in_progress(const RolloutPlan& plan, bool has_policy);

/// The actions of a chunk that the simulator's protocol has executed, as far as the policy's chunk
/// reaches. Empty where the protocol is silent or is the policy's own, for the expert, and under
/// temporal ensembling.
std::optional<std::int64_t> protocol_actions_per_call(const PolicySpec* policy, const EnvSpec& env);

/// Fails unless the simulator gives what the policy reads and takes the actions that it gives, or,
/// for a null policy, has an expert. Returns the names of the observations to make.
std::vector<std::string> policy_inputs(const PolicySpec* policy, const EnvSpec& env);

/// Runs the plan. Simulations step on ATen's threads, and a finished episode's place in the batch
/// goes to the next at once. The policy is called on this thread, with noise that depends only on
/// the episode's seed and the call's number, and with the same batches in every run of a plan.
/// After `stop_requested`, the result ends before the first unfinished episode: keeping later ones
/// would favour short, successful episodes.
std::vector<EpisodeResult> roll_out(const Simulator& simulator, Actor actor,
                                    const RolloutPlan& plan);

}  // namespace sinew
