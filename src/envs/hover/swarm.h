#pragma once

#include <ATen/core/Tensor.h>

#include <cstdint>
#include <memory>

#include "envs/hover/task.h"
#include "envs/vector_env.h"

/// Many drones as a `VectorEnv`. Its two kinds save the same state, so either restores the other's.
namespace sinew::hover {

/// On the CPU: in vector registers, or without `--opt.vector_physics` one drone after another.
std::unique_ptr<VectorEnv> make_host_swarm(const Settings& settings,
                                           const VectorEnvRequest& request);
/// As tensor operations on the request's device, which may be the CPU. A step never waits for it.
std::unique_ptr<VectorEnv> make_tensor_swarm(const Settings& settings,
                                             const VectorEnvRequest& request);

/// The state of drones, contiguous on the CPU.
struct SavedDrones {
  /// float32 [N, real_count].
  at::Tensor reals;
  /// int64 [N, kWordCount].
  at::Tensor words;

  static SavedDrones at_start(const Settings& settings, const VectorEnvRequest& request);
  /// Refuses what `count` drones with these settings cannot have saved.
  static SavedDrones from(const NamedTensors& state, const Settings& settings, std::int64_t count);
  [[nodiscard]] NamedTensors named() const;
};

}  // namespace sinew::hover
