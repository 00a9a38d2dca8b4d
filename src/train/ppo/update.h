#pragma once

#include <cstdint>
#include <map>
#include <span>
#include <string>
#include <vector>

#include "train/optimizer.h"
#include "train/ppo/networks.h"

namespace sinew::ppo {

/// Adam as rsl_rl has it. `Updater` clips the gradients itself, network by network.
OptimizerOptions adam();

/// Learns from a rollout, as rsl_rl's `PPO.update` does. Its arguments must outlive it.
class Updater {
 public:
  Updater(const mlp::ActorCritic& policy, Networks& networks, Optimizer& optimizer,
          Settings settings);

  /// `order` is a permutation of [T x N] over the simulations of all ranks, which all call this.
  /// Every epoch cuts it into the same minibatches. The adaptive schedule changes `rate`. Returns
  /// figures for the log. Fails, before it changes a weight by it, if a gradient is not finite.
  std::map<std::string, double> update(const Rollout& rollout, std::span<const std::int64_t> order,
                                       double& rate);

 private:
  /// This rank's samples of each minibatch, as positions in its own rollout. They ascend, so that
  /// memory is read in order.
  [[nodiscard]] std::vector<std::vector<std::int64_t>> own_minibatches(
      std::span<const std::int64_t> order) const;
  [[nodiscard]] double adapted(double rate, double kl) const;
  /// Returns the norm that they had.
  double clip(std::span<const float> on_host, std::int64_t begin, std::int64_t end) const;

  const mlp::ActorCritic* policy_;
  Networks* networks_;
  Optimizer* optimizer_;
  Settings settings_;
  TrainedParameters trained_;
  /// What `Networks::differentiate` fills, and a view of it for each parameter.
  at::Tensor result_;
  std::vector<at::Tensor> gradients_;
};

}  // namespace sinew::ppo
