#include "eval/rollout.h"

#include <ATen/ATen.h>
#include <ATen/Parallel.h>

#include <algorithm>
#include <atomic>
#include <deque>
#include <map>
#include <mutex>
#include <optional>

#include "base/error.h"
#include "base/interrupt.h"
#include "base/progress.h"
#include "eval/ensemble.h"

namespace sinew {
namespace {

/// A simulation, and the episode that it is running.
struct Slot {
  std::unique_ptr<Env> env;
  std::optional<RunningEpisode> episode;
  std::unique_ptr<EpisodeWatcher> watcher;
  std::int64_t position = 0;
  std::uint64_t policy_calls = 0;
  /// The rows of the last chunk that are still to be executed, the next one last.
  std::vector<std::vector<float>> queued;
  /// What the next call reads, oldest first: one frame, or as many as the policy's history has.
  std::deque<NamedTensors> frames;
  std::optional<TemporalEnsemble> ensemble;
};

class Rollouts {
 public:
  Rollouts(const Simulator& simulator, Policy* policy, const RolloutPlan& plan)
      : simulator_(&simulator),
        policy_(policy),
        plan_(&plan),
        inputs_(policy_inputs(policy != nullptr ? &policy->spec() : nullptr, simulator.spec())),
        slots_(policy != nullptr ? rollout_batch_size(plan) : at::get_num_threads()),
        progress_(plan.label, plan.n_episodes, "episodes") {}

  std::vector<EpisodeResult> run() {
    while (true) {
      advance_all();
      std::vector<Slot*> waiting;
      for (Slot& slot : slots_) {
        if (slot.episode) waiting.push_back(&slot);
      }
      if (waiting.empty() || stop_requested()) return std::move(results_);
      // Threads race for episodes, so only this order makes the batch the same in every run.
      std::ranges::sort(waiting, {}, &Slot::position);
      ask_policy(waiting);
    }
  }

 private:
  struct Finished {
    EpisodeResult result;
    std::unique_ptr<EpisodeWatcher> watcher;
  };

  /// Slots take unequal times, so each thread fetches its next one when it is free.
  void advance_all() {
    std::atomic<std::size_t> next_slot = 0;
    at::parallel_for(0, at::get_num_threads(), 1, [&](std::int64_t, std::int64_t) {
      try {
        for (std::size_t i = next_slot++; i < slots_.size(); i = next_slot++) advance(slots_[i]);
      } catch (...) {
        failed_ = true;
        throw;
      }
    });
  }

  /// Steps through episodes until the slot needs the policy or there is nothing left to do.
  void advance(Slot& slot) {
    while (!failed_ && !stop_requested() && (slot.episode || begin_episode(slot))) {
      RunningEpisode& episode = slot.episode.value();
      if (policy_ == nullptr) slot.queued = {slot.env->expert_action()};
      if (slot.queued.empty()) return;
      if (slot.watcher) slot.watcher->before_step(episode, slot.queued.back());
      const StepResult step = episode.step(slot.queued.back());
      slot.queued.pop_back();
      if (slot.watcher) slot.watcher->after_step(step);
      if (episode.over()) {
        if (slot.watcher) slot.watcher->finish(episode);
        hand_in(slot.position, {.result = episode.result(), .watcher = std::move(slot.watcher)});
        slot.episode.reset();
      } else {
        keep_frame_if_read(slot);
      }
    }
  }

  /// Makes the present observation only if the policy's next call is near enough to read it. An
  /// episode's first frame fills the whole history, as in LeRobot.
  void keep_frame_if_read(Slot& slot) const {
    if (policy_ == nullptr) return;
    const std::int64_t steps = policy_->spec().history_steps.value_or(1);
    if (std::ssize(slot.queued) >= steps) return;
    NamedTensors frame;
    for (const std::string& name : inputs_) frame[name] = slot.episode->observe(name);
    if (!slot.frames.empty()) slot.frames.pop_front();
    slot.frames.resize(steps, frame);
  }

  bool begin_episode(Slot& slot) {
    slot.position = next_position_++;
    if (slot.position >= plan_->n_episodes) return false;
    const EpisodeStart start = plan_->start(slot.position);
    if (!slot.env) slot.env = simulator_->make_env();
    slot.episode.emplace(*slot.env, simulator_->spec(), start);
    slot.watcher = plan_->watch ? plan_->watch(start) : nullptr;
    slot.policy_calls = 0;
    slot.queued.clear();
    slot.frames.clear();
    slot.ensemble.reset();
    keep_frame_if_read(slot);
    return true;
  }

  /// Commits every finished episode that has no unfinished one before it.
  void hand_in(std::int64_t position, Finished finished) {
    const std::scoped_lock lock(mutex_);
    early_.emplace(position, std::move(finished));
    while (auto next = early_.extract(std::ssize(results_))) {
      if (next.mapped().watcher) next.mapped().watcher->commit();
      successes_ += next.mapped().result.success ? 1 : 0;
      results_.push_back(std::move(next.mapped().result));
      progress_.set_note(fmt::format("{} succeeded", successes_));
      progress_.advance();
    }
  }

  void ask_policy(std::span<Slot* const> slots) {
    Batch batch;
    std::map<std::string, std::vector<at::Tensor>> rows;
    std::vector<Random> streams;
    for (Slot* slot : slots) {
      RunningEpisode& episode = slot->episode.value();
      for (const NamedTensors& frame : slot->frames) {
        for (const auto& [name, value] : frame) rows[name].push_back(value);
      }
      batch.task.push_back(episode.result().instruction);
      streams.emplace_back(episode.result().seed, "policy call", slot->policy_calls++);
    }
    const PolicySpec& spec = policy_->spec();
    for (const auto& [name, values] : rows) {
      const at::Tensor stacked = at::stack(values);
      batch.tensors[name] = spec.history_steps ? stacked.unflatten(0, {batch.size(), -1}) : stacked;
    }

    if (spec.ensemble_coefficient) {
      queue_ensembled(slots, policy_->predict(batch, streams), *spec.ensemble_coefficient);
      return;
    }
    const at::Tensor chunks = policy_->predict_first(batch, streams, spec.n_action_steps);
    for (std::int64_t i = 0; i < std::ssize(slots); ++i) {
      for (std::int64_t row = spec.n_action_steps - 1; row >= 0; --row) {
        const at::Tensor action = chunks[i][row].contiguous();
        const auto* values = action.const_data_ptr<float>();
        slots[i]->queued.emplace_back(values, values + action.numel());
      }
    }
  }

  static void queue_ensembled(std::span<Slot* const> slots, const at::Tensor& chunks,
                              double coefficient) {
    for (std::int64_t i = 0; i < std::ssize(slots); ++i) {
      if (!slots[i]->ensemble) slots[i]->ensemble.emplace(coefficient);
      slots[i]->queued = {slots[i]->ensemble->next_action(chunks[i])};
    }
  }

  const Simulator* simulator_;
  Policy* policy_;
  const RolloutPlan* plan_;
  std::vector<std::string> inputs_;
  std::vector<Slot> slots_;
  std::atomic<std::int64_t> next_position_ = 0;
  std::atomic<bool> failed_ = false;

  /// Guards everything below.
  std::mutex mutex_;
  std::map<std::int64_t, Finished> early_;
  std::vector<EpisodeResult> results_;
  std::int64_t successes_ = 0;
  Progress progress_;
};

}  // namespace

std::int64_t rollout_batch_size(const RolloutPlan& plan) {
  const std::int64_t wanted =
      plan.batch_size > 0 ? plan.batch_size : std::clamp(at::get_num_threads(), 8, 64);
  return std::min(wanted, plan.n_episodes);
}

std::vector<std::string> policy_inputs(const PolicySpec* policy, const EnvSpec& env) {
  if (policy == nullptr) {
    if (!env.has_expert) fail_usage("{} has no scripted expert. Give --policy.path.", env.type);
    return {};
  }
  if (policy->action.value_count() != env.action.value_count()) {
    fail(
        "The policy gives actions of {} values, but {} takes {}. Use a checkpoint that was "
        "trained for this simulator.",
        policy->action.value_count(), env.type, env.action.value_count());
  }
  return match_inputs(*policy, env.observations, fmt::format("the simulator {}", env.type));
}

std::vector<EpisodeResult> roll_out(const Simulator& simulator, Policy* policy,
                                    const RolloutPlan& plan) {
  return Rollouts(simulator, policy, plan).run();
}

}  // namespace sinew
