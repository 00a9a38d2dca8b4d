#include "envs/vector_env.h"

#include <ATen/ATen.h>
#include <ATen/Parallel.h>

#include <algorithm>
#include <cmath>
#include <mutex>
#include <span>
#include <utility>
#include <vector>

#include "base/error.h"
#include "base/random.h"

namespace sinew {
namespace {

bool are_finite(std::span<const float> values) {
  return std::ranges::all_of(values, [](float value) { return std::isfinite(value); });
}

/// Ordinary simulations, on the host. An episode's start and its actions decide its state,
/// so those are what is saved, and restoring plays them again.
class EnvPool final : public VectorEnv {
 public:
  EnvPool(const Simulator& simulator, const VectorEnvRequest& request)
      : spec_(&simulator.spec()),
        request_(request),
        features_(vector_observations(*spec_)),
        action_size_(spec_->action.value_count()),
        members_(request.count) {
    for (const Feature& feature : features_) observation_size_ += feature.value_count();
    observations_ = at::empty({request.count, observation_size_}, at::kFloat);
    for (std::int64_t i = 0; i < request.count; ++i) {
      members_[i].env = simulator.make_env();
      start(i, 0);
    }
  }

  void observe(const at::Tensor& observations) override { observations.copy_(observations_); }

  void step(const at::Tensor& actions, const Transition& result) override {
    const at::Tensor on_host = actions.cpu();
    const std::span all(on_host.const_data_ptr<float>(), request_.count * action_size_);
    const at::Tensor columns = at::empty({3, request_.count}, at::kFloat);
    auto column = columns.accessor<float, 2>();
    const auto step_one = [&](std::int64_t i) {
      const StepResult outcome = advance(i, all.subspan(i * action_size_, action_size_));
      const Member& member = members_[i];
      const bool is_cut =
          !outcome.fault.empty() || (!outcome.terminated && steps_of(member) >= member.step_limit);
      column[0][i] = static_cast<float>(outcome.reward);
      column[1][i] = is_cut || outcome.terminated ? 1 : 0;
      column[2][i] = is_cut ? 1 : 0;
      if (is_cut || outcome.terminated) finish(i, outcome);
    };
    at::parallel_for(0, request_.count, 1, [&](std::int64_t begin, std::int64_t end) {
      for (std::int64_t i = begin; i < end; ++i) step_one(i);
    });
    observe(result.observations);
    result.rewards.copy_(columns[0]);
    result.ended.copy_(columns[1]);
    result.truncated.copy_(columns[2]);
  }

  EpisodeSums take_episode_sums() override { return std::exchange(sums_, no_episodes()); }

  [[nodiscard]] NamedTensors state() const override {
    const at::Tensor progress = at::empty({request_.count, 2}, at::kLong);
    const at::Tensor actions = at::zeros({request_.count, longest_episode() * action_size_});
    for (std::int64_t i = 0; i < request_.count; ++i) {
      progress.accessor<std::int64_t, 2>()[i][0] = members_[i].episode;
      progress.accessor<std::int64_t, 2>()[i][1] = steps_of(members_[i]);
      std::ranges::copy(members_[i].actions, actions[i].mutable_data_ptr<float>());
    }
    return {{"progress", progress}, {"actions", actions}};
  }

  void restore(const NamedTensors& state) override {
    const auto progress = state.at("progress").accessor<std::int64_t, 2>();
    for (std::int64_t i = 0; i < request_.count; ++i) {
      start(i, progress[i][0]);
      const auto* action = state.at("actions")[i].const_data_ptr<float>();
      const std::int64_t steps = std::min(progress[i][1], members_[i].step_limit - 1);
      for (std::int64_t step = 0; step < steps; ++step, action += action_size_) {
        advance(i, std::span(action, action_size_));
      }
    }
  }

 private:
  struct Member {
    std::unique_ptr<Env> env;
    std::int64_t episode = 0;
    std::int64_t step_limit = 0;
    double reward = 0;
    /// Those of this episode.
    std::vector<float> actions;
  };

  static EpisodeSums no_episodes() {
    return {{"episodes", 0},
            {"episode_reward", 0},
            {"episode_length", 0},
            {"faults", 0},
            {"episode_success", 0}};
  }

  [[nodiscard]] std::int64_t steps_of(const Member& member) const {
    return std::ssize(member.actions) / action_size_;
  }

  [[nodiscard]] std::int64_t longest_episode() const {
    return std::ranges::max(spec_->tasks, {}, &EnvTask::max_steps).max_steps;
  }

  /// Returns whether it is finite.
  bool read_observation(std::int64_t i) {
    float* const row = observations_.mutable_data_ptr<float>() + (i * observation_size_);
    float* next = row;
    for (const Feature& feature : features_) {
      const at::Tensor values = members_[i].env->observe(feature.name).contiguous();
      next = std::copy_n(values.const_data_ptr<float>(), values.numel(), next);
    }
    return are_finite({row, next});
  }

  void start(std::int64_t i, std::int64_t episode) {
    Member& member = members_[i];
    const std::int64_t number = request_.first + i;
    Random random(request_.seed, "training episode", episode, number);
    const std::size_t task = number % spec_->tasks.size();
    member.env->reset({.task = task, .episode = episode, .seed = random.bits()});
    member.episode = episode;
    member.step_limit = spec_->tasks[task].max_steps;
    if (episode == 0 && request_.staggers_episodes) {
      member.step_limit -= random.below(member.step_limit);
    }
    member.reward = 0;
    member.actions.clear();
    if (!read_observation(i)) fail("{} starts an episode with NaN or infinity.", spec_->type);
  }

  StepResult advance(std::int64_t i, std::span<const float> action) {
    Member& member = members_[i];
    member.actions.insert(member.actions.end(), action.begin(), action.end());
    if (!are_finite(action)) return {.fault = "the action is NaN or infinite"};
    StepResult outcome = member.env->step(action);
    if (!outcome.fault.empty()) return {.fault = outcome.fault};
    if (!std::isfinite(outcome.reward) || !read_observation(i)) {
      return {.fault = "the state is NaN or infinite"};
    }
    member.reward += outcome.reward;
    return outcome;
  }

  void finish(std::int64_t i, const StepResult& outcome) {
    const Member& member = members_[i];
    std::unique_lock lock(sums_mutex_);
    sums_["episodes"] += 1;
    sums_["episode_reward"] += member.reward;
    sums_["episode_length"] += static_cast<double>(steps_of(member));
    sums_["faults"] += outcome.fault.empty() ? 0 : 1;
    sums_["episode_success"] += outcome.success ? 1 : 0;
    lock.unlock();
    start(i, member.episode + 1);
  }

  const EnvSpec* spec_;
  VectorEnvRequest request_;
  Features features_;
  std::int64_t action_size_;
  std::int64_t observation_size_ = 0;
  std::vector<Member> members_;
  at::Tensor observations_;
  std::mutex sums_mutex_;
  EpisodeSums sums_ = no_episodes();
};

}  // namespace

Features vector_observations(const EnvSpec& spec) {
  Features features = spec.observations;
  std::erase_if(features, [](const Feature& feature) { return feature.is_camera(); });
  return features;
}

std::unique_ptr<VectorEnv> Simulator::make_vector_env(const VectorEnvRequest& request) const {
  return std::make_unique<EnvPool>(*this, request);
}

}  // namespace sinew
