#include "eval/running_episode.h"

#include <algorithm>
#include <cmath>

#include "base/error.h"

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
  if (!std::ranges::all_of(action, [](float value) { return std::isfinite(value); })) {
    fail(
        "The action at step {} of episode {} is not finite: [{}]. The policy's weights or "
        "statistics may hold NaN; try an earlier checkpoint.",
        result_.steps, result_.episode, fmt::join(action, ", "));
  }
  const StepResult step = env_->step(action);
  observed_.clear();
  result_.max_reward = result_.steps == 0 ? step.reward : std::max(result_.max_reward, step.reward);
  result_.sum_reward += step.reward;
  result_.success = result_.success || step.success;
  ++result_.steps;
  over_ = step.terminated || result_.steps >= max_steps_;
  if (over_) result_.outcome = env_->outcome();
  return step;
}

}  // namespace sinew
