#include "eval/running_episode.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include "eval/outcome_figures.h"

namespace sinew {

RunningEpisode::RunningEpisode(Env& env, const EnvSpec& spec, const EpisodeStart& start)
    : env_(&env), max_steps_(spec.tasks.at(start.task).max_steps) {
  env.reset(start);
  result_ = {.task_group = spec.tasks[start.task].group,
             .task_id = spec.tasks[start.task].id,
             .episode = start.episode,
             .seed = start.seed,
             .instruction = env.instruction()};
}

const at::Tensor& RunningEpisode::observe(const std::string& name) {
  at::Tensor& value = observed_[name];
  if (!value.defined()) value = env_->observe(name);
  return value;
}

StepResult RunningEpisode::step(std::span<const float> action) {
  const auto is_finite = [](double value) { return std::isfinite(value); };
  StepResult step = std::ranges::all_of(action, is_finite)
                        ? env_->step(action)
                        : StepResult{.fault = "the action is NaN or infinite"};
  observed_.clear();
  if (step.fault.empty() && !is_finite(step.reward)) step.fault = "the reward is NaN or infinite";
  if (!step.fault.empty()) {
    end_in_fault(step.fault);
    return {.terminated = true, .fault = step.fault};
  }
  result_.max_reward = result_.steps == 0 ? step.reward : std::max(result_.max_reward, step.reward);
  result_.sum_reward += step.reward;
  result_.success = result_.success || step.success;
  ++result_.steps;
  if (step.terminated || result_.steps >= max_steps_) end();
  return step;
}

void RunningEpisode::end_in_fault(std::string cause) {
  result_.fault = std::move(cause);
  result_.success = false;
  end();
}

void RunningEpisode::end() {
  Json outcome = env_->outcome();
  result_.outcome =
      result_.episode < kEpisodesWithPaths ? std::move(outcome) : without_paths(std::move(outcome));
  over_ = true;
}

}  // namespace sinew
