#pragma once

#include <ATen/core/Tensor.h>

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "base/files.h"
#include "base/options.h"
#include "batch/batch.h"
#include "envs/env.h"
#include "eval/evaluate.h"

namespace sinew {

struct ReplayOptions {
  /// The start is that of this evaluation episode.
  std::uint64_t seed = kEvalSeed;
  std::int64_t episode = 0;
  /// The steps whose pictures are kept, 0 being the start. Unset keeps all.
  std::optional<std::vector<std::int64_t>> images;
  /// The task is the first of the simulator's that matches those of these which are set.
  std::string task_group;
  std::optional<std::int64_t> task_id;

  void describe(Options& options);
};

/// The tensor `action` of a safetensors file, as float32 [T, A]. Fails unless it is finite and
/// fits the simulator.
at::Tensor read_actions(const fs::path& path, const EnvSpec& spec);

/// Plays float32 `actions` [T, A] until they or the episode end, after N steps. Gives every
/// observation [N + 1, ...], `reward` [N], `success` [N] and the one instruction. Cameras hold the
/// steps among `options.images` that were reached, in that order, and are absent if none was.
/// A step that ends in a fault is left out, with a warning.
Batch replay(const Simulator& simulator, const at::Tensor& actions, const ReplayOptions& options);

}  // namespace sinew
