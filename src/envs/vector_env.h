#pragma once

#include <ATen/core/Tensor.h>

#include <cstdint>
#include <map>
#include <string>

#include "batch/batch.h"
#include "envs/env.h"

namespace sinew {

/// Simulations `first` to `first + count - 1` of a run. All that happens in one depends on the
/// seed, its number and its actions, and not on how the run's simulations are divided.
struct VectorEnvRequest {
  std::int64_t first = 0;
  std::int64_t count = 1;
  std::uint64_t seed = 0;
  /// Where all tensors are.
  c10::Device device = c10::kCPU;
  /// Whether each one's first episode is cut off after a random share of the step limit, so that
  /// they do not all end together.
  bool staggers_episodes = true;
};

/// What a step fills: contiguous float32 tensors, with a row for each simulation.
struct Transition {
  /// [N, O]. Where an episode has ended, the first observation of the next.
  at::Tensor observations;
  /// [N].
  at::Tensor rewards;
  /// [N]: 1 where an episode has ended, for any reason, and else 0.
  at::Tensor ended;
  /// [N]: 1 where it was cut off by the step limit or by a fault, and so might have gone on.
  at::Tensor truncated;
};

/// Sums over the episodes that have ended. All have "episodes", "episode_reward", "episode_length"
/// and "faults". A simulator may add its own, such as "targets_reached".
using EpisodeSums = std::map<std::string, double>;

/// Simulations that step together, and start a new episode as soon as one ends. A simulation whose
/// state is no longer finite is reset and counted as a fault: its reward is 0, and nothing that is
/// not finite ever leaves this class. One thread at a time may use it.
class VectorEnv {
 public:
  VectorEnv() = default;
  VectorEnv(const VectorEnv&) = delete;
  VectorEnv& operator=(const VectorEnv&) = delete;
  virtual ~VectorEnv() = default;

  /// Fills [N, O] with the present values of `vector_observations`, side by side. They are those
  /// that the last step gave.
  virtual void observe(const at::Tensor& observations) = 0;
  /// `actions` is contiguous float32 [N, A].
  virtual void step(const at::Tensor& actions, const Transition& result) = 0;
  /// Since the last call. It always has the same keys, and may wait for the device.
  virtual EpisodeSums take_episode_sums() = 0;

  /// All that decides what follows, in new tensors on the CPU with a row for each simulation.
  [[nodiscard]] virtual NamedTensors state() const = 0;
  /// Takes the rows of these simulations, however they were divided when they were saved.
  virtual void restore(const NamedTensors& state) = 0;
};

/// The observations that are not pictures, in the simulator's order.
Features vector_observations(const EnvSpec& spec);

}  // namespace sinew
