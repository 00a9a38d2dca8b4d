#pragma once

#include <ATen/core/Tensor.h>

#include <cstdint>
#include <functional>
#include <string>

#include "batch/batch.h"

namespace sinew {

class Options;
struct PolicySpec;

// Real-time chunking (Black et al., 2025), for a policy with `PolicySpec::chunks_in_real_time`. A
// batch has all three of these tensors, or none.

/// [B, chunk_size, A], unnormalised: the rows of each robot's previous chunk that it has yet to
/// execute, the next one first. What lies beyond them is ignored.
inline constexpr const char* kLeftoverActions = "leftover.actions";
/// [B], int64: how many such rows there are. A sample with none is predicted as usual.
inline constexpr const char* kLeftoverRows = "leftover.rows";
/// [B], int64: how many of them will be executed before the new chunk arrives.
inline constexpr const char* kInferenceDelay = "leftover.delay";

/// LeRobot's `rtc_config`. It matters only to a batch with those tensors, so a checkpoint without
/// one has it enabled.
struct RealTimeConfig {
  bool enabled = true;
  std::string prefix_attention_schedule = "LINEAR";
  double max_guidance_weight = 10;
  std::int64_t execution_horizon = 10;
  bool debug = false;
  std::int64_t debug_maxlen = 100;

  void describe(Options& options);
};

/// Whether the batch has any of those tensors. Fails if it has, and the policy would ignore them.
bool asks_for_guidance(const Batch& batch, const PolicySpec& policy);

/// Pulls a flow's sampler towards the leftover actions. Without tensors it changes nothing.
struct Guidance {
  /// [B, rows, padded A], as the model sees actions.
  at::Tensor target;
  /// [B, rows, 1]: how much each row of the target counts, from 0 to 1.
  at::Tensor weights;
  double max_strength = 0;

  /// Gives the batch's actions of that name, as the model sees them.
  using ModelActions = std::function<at::Tensor(const std::string& name)>;
  /// For the first `rows` of each chunk, on the CPU. Fails on tensors that break the rules above.
  static Guidance of(const Batch& batch, const PolicySpec& policy, const RealTimeConfig& config,
                     std::int64_t rows, const ModelActions& model_actions);

  /// The same with copies of its tensors, such as those on a card.
  [[nodiscard]] Guidance with(const at::Tensor& other_target,
                              const at::Tensor& other_weights) const;
  /// Corrects the `velocity` that the model gave for `x` at `step` of `steps`. It reads no value
  /// back, and leaves a row of weight 0 exactly as it is.
  [[nodiscard]] at::Tensor steer(const at::Tensor& velocity, const at::Tensor& x, std::int64_t step,
                                 std::int64_t steps) const;
};

}  // namespace sinew
