#pragma once

#include <ATen/ATen.h>

#include <cstdint>
#include <vector>

#include "base/random.h"
#include "envs/hover/hover.h"
#include "envs/vector_env.h"

namespace sinew::test {

/// Every option that Genesis lacks, and short episodes whose first target is reached at once.
inline HoverOptions realistic_hover() {
  return {.episode_length = 25,
          .target = {{0, 0.05, 1}},
          .motor_lag_s = 0.03,
          .action_delay = 2,
          .drag = 0.01,
          .sensor_noise = 0.01,
          .mass_spread = 0.2};
}

/// [steps, count, 4], the same on every platform.
inline at::Tensor rotor_actions(std::int64_t steps, std::int64_t count, double deviation) {
  const at::Tensor actions = at::empty({steps, count, hover::kActionSize}, at::kFloat);
  Random(3, "rotors").fill_normal(std::span(actions.mutable_data_ptr<float>(), actions.numel()));
  return actions * deviation;
}

/// Plays `actions` [T, N, 4]. Each tensor of the result has T in front.
inline Transition fly_through(VectorEnv& drones, const at::Tensor& actions) {
  const std::int64_t steps = actions.size(0);
  const std::int64_t count = actions.size(1);
  Transition all{.observations = actions.new_empty({steps, count, hover::kObservationSize}),
                 .rewards = actions.new_empty({steps, count}),
                 .ended = actions.new_empty({steps, count}),
                 .truncated = actions.new_empty({steps, count})};
  for (std::int64_t t = 0; t < steps; ++t) {
    drones.step(actions[t].contiguous(),
                {all.observations[t], all.rewards[t], all.ended[t], all.truncated[t]});
  }
  return all;
}

/// All of it as one tensor on the CPU, [T, N, 20].
inline at::Tensor joined(const Transition& all) {
  return at::cat({all.observations.cpu(),
                  at::stack({all.rewards.cpu(), all.ended.cpu(), all.truncated.cpu()}, -1)},
                 -1);
}

}  // namespace sinew::test
