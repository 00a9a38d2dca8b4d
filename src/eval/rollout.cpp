#include "eval/rollout.h"

#include <ATen/Parallel.h>

#include <algorithm>
#include <atomic>
#include <deque>
#include <map>
#include <mutex>
#include <utility>

#include "base/error.h"
#include "base/interrupt.h"
#include "base/log.h"
#include "base/progress.h"
#include "base/ranks.h"
#include "eval/chunk_player.h"
#include "policies/policy_features.h"

namespace sinew {
namespace {

constexpr std::int64_t kLoggedFaults = 3;
constexpr int kLargestUsualBatch = 64;

/// A simulation, and the episode that it is running.
struct Slot {
  std::unique_ptr<Env> env;
  std::optional<RunningEpisode> episode;
  std::shared_ptr<EpisodeWatcher> watcher;
  ChunkState chunk;
  std::int64_t position = 0;
  /// The task that counts this slot among its episodes in progress.
  std::optional<std::size_t> task;
};

/// The slots that share a call of the policy.
struct Lane {
  std::deque<Slot> slots;
  /// Those without an episode.
  std::vector<Slot*> free;
  /// Those that are on their way to the next call.
  std::atomic<std::int64_t> busy = 0;
};

/// Puts finished episodes back into the plan's order.
class Finishes {
 public:
  explicit Finishes(const RolloutPlan& plan) : plan_(&plan), successes_(plan.successes_before) {
    if (!plan.shows_progress) return;
    progress_.emplace(plan.label, plan.finished_before + plan.n_episodes, "episodes",
                      plan.finished_before);
  }

  /// Commits every finished episode that has no unfinished one before it.
  void add(std::int64_t position, EpisodeResult result, std::shared_ptr<EpisodeWatcher> watcher) {
    const std::scoped_lock lock(mutex_);
    if (plan_->on_finished) plan_->on_finished(result);
    if (!result.fault.empty() && faults_++ < kLoggedFaults) {
      log::warn("Episode {} of {}_{} failed after {} steps: {}.", result.episode, result.task_group,
                result.task_id, result.steps, result.fault);
    }
    successes_ += result.success ? 1 : 0;
    if (progress_) {
      progress_->set_note(fmt::format("{} succeeded", successes_));
      progress_->advance();
    }
    early_[position] = {.result = std::move(result), .watcher = std::move(watcher)};
    while (auto next = early_.extract(std::ssize(results_))) {
      if (next.mapped().watcher) next.mapped().watcher->commit();
      results_.push_back(std::move(next.mapped().result));
    }
  }

  std::vector<EpisodeResult> take() { return std::move(results_); }

 private:
  struct Finished {
    EpisodeResult result;
    std::shared_ptr<EpisodeWatcher> watcher;
  };

  const RolloutPlan* plan_;
  std::mutex mutex_;
  std::map<std::int64_t, Finished> early_;
  std::vector<EpisodeResult> results_;
  std::int64_t successes_;
  std::int64_t faults_ = 0;
  std::optional<Progress> progress_;
};

}  // namespace

class Rollouts {
 public:
  Rollouts(const Simulator& simulator, Actor actor, const RolloutPlan& plan)
      : simulator_(&simulator),
        plan_(&plan),
        lanes_(actor.spec() != nullptr && plan.overlap ? 2 : 1),
        finishes_(plan) {
    const PolicySpec* policy = actor.spec();
    std::vector<std::string> inputs = policy_inputs(policy, simulator.spec());
    if (policy != nullptr) {
      player_.emplace(actor, simulator.spec(), std::move(inputs),
                      plan.actions_per_call.value_or(policy->n_action_steps));
    }
    for (Lane& lane : lanes_) {
      lane.slots.resize(episodes_in_progress(plan, policy != nullptr) / lanes_.size());
      for (Slot& slot : lane.slots) lane.free.push_back(&slot);
      std::ranges::reverse(lane.free);
    }
  }

  std::vector<EpisodeResult> run() {
    deal_to(lanes_.front());
    if (lanes_.size() > 1) {
      crew_.run([this] { alternate(); });
    } else if (plan_->has_cheap_calls) {
      crew_.run([this] { drive(lanes_.front()); });
    } else {
      for (crew_.run(); !is_over(); crew_.run()) ask_policy(lanes_.front());
    }
    return finishes_.take();
  }

 private:
  /// A cheap policy needs no team. The other threads go on encoding while it is called, and none
  /// is waited for at a barrier in every step.
  void drive(Lane& lane) {
    while (true) {
      crew_.help_until([&] { return lane.busy == 0; });
      if (is_over()) return;
      ask_policy(lane);
    }
  }

  void alternate() {
    for (std::size_t turn = 0;; turn = 1 - turn) {
      crew_.help_until([&] { return lanes_[turn].busy == 0; });
      if (is_over()) return;
      deal_to(lanes_[1 - turn]);
      ask_policy(lanes_[turn]);
    }
  }

  bool is_over() {
    const std::scoped_lock lock(mutex_);
    return live_tasks_.empty() || stop_requested();
  }

  void ask_policy(Lane& lane) {
    std::vector<Slot*> waiting;
    for (Slot& slot : lane.slots) {
      if (slot.episode) waiting.push_back(&slot);
    }
    if (waiting.empty()) return;
    // Threads race for episodes, so only this order makes the batch the same in every run.
    std::vector<Slot*> ordered = waiting;
    std::ranges::sort(ordered, {}, &Slot::position);
    std::vector<ChunkState*> states;
    states.reserve(waiting.size());
    for (Slot* slot : ordered) states.push_back(&slot->chunk);
    player_->refill(states);

    // Watched episodes draw every frame. The longest jobs go first, so that threads end together.
    std::ranges::stable_partition(waiting, [](const Slot* slot) { return bool{slot->watcher}; });
    lane.busy += std::ssize(waiting);
    // After a cheap call comes a single step, which can take less time than handing it over.
    const std::size_t jobs =
        plan_->has_cheap_calls ? std::min<std::size_t>(waiting.size(), threads_) : waiting.size();
    for (std::size_t job = 0; job < jobs; ++job) {
      std::vector<Slot*> share;
      for (std::size_t i = job; i < waiting.size(); i += jobs) share.push_back(waiting[i]);
      crew_.post([this, &lane, share = std::move(share)] {
        for (Slot* slot : share) advance(lane, *slot);
      });
    }
  }

  /// One lane at a time gets new episodes: the one whose call is next. Lanes that raced for them
  /// would have other batches in each run.
  void deal_to(Lane& lane) {
    const std::scoped_lock lock(mutex_);
    dealt_lane_ = &lane;
    deal(lane);
  }

  /// A limit of 0 allows one task, as in LeRobot.
  [[nodiscard]] bool has_room_for(std::size_t task) const {
    return !plan_->max_parallel_tasks || live_tasks_.empty() || live_tasks_.contains(task) ||
           std::ssize(live_tasks_) < *plan_->max_parallel_tasks;
  }

  void deal(Lane& lane) {
    for (Slot* slot : lane.free) {
      const std::optional<std::size_t> task = std::exchange(slot->task, {});
      if (task && --live_tasks_[*task] == 0) live_tasks_.erase(*task);
    }
    while (!lane.free.empty() && next_position_ < plan_->n_episodes) {
      const EpisodeStart start = plan_->start(next_position_);
      if (!has_room_for(start.task)) break;
      Slot* slot = lane.free.back();
      lane.free.pop_back();
      slot->position = next_position_++;
      slot->task = start.task;
      ++live_tasks_[start.task];
      ++lane.busy;
      crew_.post_first([this, &lane, slot, start] {
        if (!stop_requested()) begin_episode(*slot, start);
        advance(lane, *slot);
      });
    }
    // A simulation keeps its task's model in memory.
    for (Slot* slot : lane.free) slot->env.reset();
  }

  void begin_episode(Slot& slot, const EpisodeStart& start) {
    if (!slot.env) slot.env = simulator_->make_env();
    RunningEpisode& episode = slot.episode.emplace(*slot.env, simulator_->spec(), start);
    slot.watcher = plan_->watch ? plan_->watch(start) : nullptr;
    if (slot.watcher) slot.watcher->crew_ = &crew_;
    slot.chunk = {.seed = start.seed, .instruction = episode.result().instruction};
    if (player_) player_->observe_if_read(episode, slot.chunk);
    if (lanes_.size() > 1 && !plan_->max_parallel_tasks) prepare_next_task(slot.position);
  }

  /// Has an idle thread reset a spare simulation to the task that comes next. Compiling its model
  /// would otherwise hold up a whole lane, and with it the card.
  void prepare_next_task(std::int64_t begun) {
    std::unique_lock lock(mutex_);
    if (begun < prepared_position_) return;
    const std::size_t last = plan_->start(next_position_ - 1).task;
    for (prepared_position_ = next_position_; prepared_position_ < plan_->n_episodes;
         ++prepared_position_) {
      const EpisodeStart start = plan_->start(prepared_position_);
      if (start.task == last) continue;
      lock.unlock();
      crew_.defer(preparations_, [this, start] {
        if (!spare_) spare_ = simulator_->make_env();
        spare_->reset(start);
      });
      return;
    }
  }

  /// Steps until the slot needs the policy or its episode is over.
  void advance(Lane& lane, Slot& slot) {
    while (slot.episode && !stop_requested()) {
      RunningEpisode& episode = *slot.episode;
      if (episode.over()) {
        end_episode(lane, slot);
        break;
      }
      std::vector<std::vector<float>>& queued = slot.chunk.queued;
      if (!player_) queued = {slot.env->expert_action()};
      if (queued.empty()) break;
      if (slot.watcher) slot.watcher->before_step(episode, queued.back());
      const StepResult step = episode.step(queued.back());
      note_activity();
      queued.pop_back();
      if (slot.watcher) slot.watcher->after_step(step);
      if (player_ && !episode.over()) player_->observe_if_read(episode, slot.chunk);
    }
    --lane.busy;
  }

  void end_episode(Lane& lane, Slot& slot) {
    if (slot.watcher) slot.watcher->finish(*slot.episode);
    Crew::Job hand_in = [this, position = slot.position, result = slot.episode->result(),
                         watcher = slot.watcher] {
      if (watcher) crew_.drain(watcher->chores_);
      finishes_.add(position, result, watcher);
    };
    slot.watcher.reset();
    slot.episode.reset();
    slot.chunk = {};

    const std::scoped_lock lock(mutex_);
    lane.free.push_back(&slot);
    if (&lane == dealt_lane_) deal(lane);
    // Ahead of the slot's next episode, so that finished ones do not pile up with their frames.
    crew_.post_first(std::move(hand_in));
  }

  const Simulator* simulator_;
  const RolloutPlan* plan_;
  std::size_t threads_ = at::get_num_threads();
  std::optional<ChunkPlayer> player_;
  std::vector<Lane> lanes_;
  std::unique_ptr<Env> spare_;
  Crew::Chores preparations_;
  Finishes finishes_;
  Crew crew_;

  /// Guards everything below, and the lanes' free slots.
  std::mutex mutex_;
  Lane* dealt_lane_ = nullptr;
  std::int64_t next_position_ = 0;
  std::int64_t prepared_position_ = 0;
  /// The number of episodes in progress, by task.
  std::map<std::size_t, std::int64_t> live_tasks_;
};

std::int64_t rollout_batch_size(const RolloutPlan& plan) {
  if (plan.batch_size > 0) return std::min(plan.batch_size, plan.n_episodes);
  const std::int64_t usual = plan.has_cheap_calls
                                 ? kLargestUsualBatch
                                 : std::clamp(at::get_num_threads(), 8, kLargestUsualBatch);
  return std::min({usual, plan.largest_chosen_batch.value_or(usual), plan.n_episodes});
}

std::int64_t episodes_in_progress(const RolloutPlan& plan, bool has_policy) {
  if (has_policy) return rollout_batch_size(plan) * (plan.overlap ? 2 : 1);
  const std::int64_t threads = at::get_num_threads();
  return std::min({threads, plan.largest_chosen_batch.value_or(threads), plan.n_episodes});
}

std::optional<std::int64_t> protocol_actions_per_call(const PolicySpec* policy,
                                                      const EnvSpec& env) {
  if (policy == nullptr || policy->ensemble_coefficient || !env.actions_per_call) return {};
  // OpenVLA's script executes its one action, and OFT's the whole chunk.
  if (env.protocol.value("protocol", "") == policy->type) return {};
  return std::min(*env.actions_per_call, policy->chunk_size);
}

std::vector<std::string> policy_inputs(const PolicySpec* policy, const EnvSpec& env) {
  if (policy == nullptr) {
    if (env.has_expert) return {};
    fail_usage(
        "{} has no scripted expert for these tasks and settings. Give --policy.path. There are "
        "experts for tabletop, and for libero with --env.task=libero_object in relative control.",
        env.type);
  }
  if (policy->action.value_count() != env.action.value_count()) {
    fail(
        "The policy gives actions of {} values, but {} takes {}. Use a policy that was trained "
        "for this simulator, or change --env.type.",
        policy->action.value_count(), env.type, env.action.value_count());
  }
  return match_inputs_quietly(*policy, env.observations, fmt::format("the simulator {}", env.type));
}

std::vector<EpisodeResult> roll_out(const Simulator& simulator, Actor actor,
                                    const RolloutPlan& plan) {
  return Rollouts(simulator, actor, plan).run();
}

}  // namespace sinew
