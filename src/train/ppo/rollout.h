#pragma once

#include <ATen/core/Tensor.h>

#include <cstdint>

#include "train/ppo/options.h"

namespace sinew::ppo {

/// The simulations of one rank: `count` of the run's, from `first` on.
struct Share {
  std::int64_t first = 0;
  std::int64_t count = 0;

  static Share of_this_rank(std::int64_t simulations);
};

/// T steps of a rank's N simulations, in contiguous float32 tensors on the policy's device.
struct Rollout {
  /// [T + 1, N, O], before normalisation.
  at::Tensor observations;
  /// [T, N, A]: what the actor drew, and the means that it drew around. Then its deviation, [A].
  at::Tensor actions;
  at::Tensor means;
  at::Tensor deviation;
  /// [T, N], as in `Transition`.
  at::Tensor rewards;
  at::Tensor ended;
  at::Tensor truncated;
  /// [T + 1, N].
  at::Tensor values;
  /// [T, N], which `estimate_advantages` sets.
  at::Tensor returns;
  at::Tensor advantages;

  struct Sizes {
    std::int64_t steps = 0;
    std::int64_t simulations = 0;
    std::int64_t observation = 0;
    std::int64_t action = 0;

    /// The most memory that such a rollout and its estimates take.
    [[nodiscard]] double bytes() const;
  };
  static Rollout allocate(const Sizes& sizes, c10::Device device);
};

/// Generalised advantage estimation (Schulman et al., 2016). The advantages are normalised over the
/// rollouts of all ranks, which all call this.
void estimate_advantages(Rollout& rollout, const Settings& settings);

struct Moments {
  /// float64 [D], on the CPU. The variance is the biased one.
  at::Tensor mean;
  at::Tensor variance;
  std::int64_t count = 0;
};

/// Of the columns of all ranks' `values` [rows, D].
Moments moments_over_ranks(const at::Tensor& values);

}  // namespace sinew::ppo
