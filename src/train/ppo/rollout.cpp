#include "train/ppo/rollout.h"

#include <ATen/ATen.h>

#include <cmath>

#include "parallel/world.h"

namespace sinew::ppo {

Share Share::of_this_rank(std::int64_t simulations) {
  const std::int64_t first = simulations * world().rank() / world().size();
  return {.first = first, .count = (simulations * (world().rank() + 1) / world().size()) - first};
}

double Rollout::Sizes::bytes() const {
  // Measuring the observations copies them, and so does sending the noise to a card.
  constexpr std::int64_t kScalars = 16;
  return static_cast<double>((steps + 1) * simulations) *
         static_cast<double>(((2 * observation) + (3 * action) + kScalars) * sizeof(float));
}

Rollout Rollout::allocate(const Sizes& sizes, c10::Device device) {
  const auto [steps, simulations, observation, action] = sizes;
  const at::TensorOptions floats = at::TensorOptions(device).dtype(at::kFloat);
  return {.observations = at::empty({steps + 1, simulations, observation}, floats),
          .actions = at::empty({steps, simulations, action}, floats),
          .means = at::empty({steps, simulations, action}, floats),
          .rewards = at::empty({steps, simulations}, floats),
          .ended = at::empty({steps, simulations}, floats),
          .truncated = at::empty({steps, simulations}, floats)};
}

void estimate_advantages(Rollout& rollout, const Settings& settings) {
  const std::int64_t steps = rollout.rewards.size(0);
  const at::Tensor values = rollout.values.slice(0, 0, steps);
  const at::Tensor goes_on = 1 - rollout.ended;
  // The state after an episode's last step is not kept. As in rsl_rl, an episode that was only cut
  // off is worth what the state before that step was.
  const at::Tensor future =
      (goes_on * rollout.values.slice(0, 1)).addcmul_(rollout.truncated, values);
  at::Tensor advantages =
      (rollout.rewards * settings.reward_scale).add_(future, settings.gamma).sub_(values);
  const at::Tensor decay = goes_on * (settings.gamma * settings.lam);
  for (std::int64_t t = steps - 2; t >= 0; --t) advantages[t].addcmul_(decay[t], advantages[t + 1]);
  rollout.returns = advantages + values;

  constexpr double kSmallestSpread = 1e-8;
  const auto [mean, variance, count] = moments_over_ranks(advantages.view({-1, 1}));
  const double spread = std::sqrt(variance.item<double>() * static_cast<double>(count) /
                                  static_cast<double>(count - 1));
  rollout.advantages = advantages.sub_(mean.item<double>()).div_(spread + kSmallestSpread);
}

Moments moments_over_ranks(const at::Tensor& values) {
  const at::Tensor own_mean = values.mean(0);
  const at::Tensor own =
      at::stack({own_mean, (values - own_mean).square_().mean(0)}).cpu().to(at::kDouble);
  const at::Tensor sums =
      at::stack({at::ones_like(own[0]), own[0], own[1] + own[0].square()}) * values.size(0);
  world().all_reduce(sums).wait();
  const at::Tensor mean = sums[1] / sums[0];
  return {.mean = mean,
          .variance = ((sums[2] / sums[0]) - mean.square()).clamp_min_(0),
          .count = sums[0][0].item<std::int64_t>()};
}

}  // namespace sinew::ppo
