#pragma once

#include <cstdint>
#include <string>

#include "base/options.h"

namespace sinew::ppo {

/// The `--ppo.*` flags, under rsl_rl's names where it has one. The defaults are the quick recipe of
/// docs/ppo.md.
struct Settings {
  /// The quick recipe's `--steps`.
  static constexpr std::int64_t kIterations = 1000;

  /// On all ranks together.
  std::int64_t num_envs = 128;
  std::int64_t num_steps_per_env = 128;
  std::int64_t num_learning_epochs = 2;
  std::int64_t num_mini_batches = 16;
  double gamma = 0.9965;
  double lam = 0.96;
  double reward_scale = 5;
  double clip_param = 0.2;
  bool use_clipped_value_loss = false;
  double value_loss_coef = 1;
  double entropy_coef = 0.004;
  double learning_rate = 3e-3;
  /// "linear", "adaptive" or "fixed".
  std::string schedule = "linear";
  double desired_kl = 0.01;
  double max_grad_norm = 1;

  [[nodiscard]] std::int64_t rollout_size() const { return num_envs * num_steps_per_env; }
  [[nodiscard]] std::int64_t minibatch_size() const { return rollout_size() / num_mini_batches; }

  void describe(Options& options);
  /// Fails unless the rollout divides into the minibatches, and every rank gets a simulation.
  void check(int ranks) const;
};

}  // namespace sinew::ppo
