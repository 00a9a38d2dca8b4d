#pragma once

#include <ATen/core/Tensor.h>

#include <cstdint>
#include <string>
#include <vector>

#include "envs/assets.h"
#include "envs/libero/bddl.h"
#include "envs/libero/catalogue.h"
#include "envs/libero/suites.h"

namespace sinew::libero {

/// An On or In fact of `:init`.
struct Placement {
  /// In the order in which LIBERO samples them.
  enum class Kind : std::uint8_t { kOnWorkspace, kOnRegion, kInRegion, kOnObject };

  Kind kind = Kind::kOnWorkspace;
  Fact fact;
  /// The object or fixture that it is put on or in. Empty on the table or floor.
  std::string support;
};

/// A task that has been read and checked, but not compiled. That takes a few milliseconds, so a
/// simulator reads all of its tasks before the first episode.
struct Task {
  TaskSource source;
  /// What the policy is told. In a user's own task it is the file's `:language`.
  std::string instruction;
  Problem problem;
  const Arena* arena = nullptr;
  /// The facts of `:init`, in the order in which they are sampled.
  std::vector<Fact> joint_facts;
  std::vector<Placement> placements;
  /// Float64 [states, 1 + nq + nv], each row being time, qpos and qvel. Undefined if there are
  /// none.
  at::Tensor init_states;
};

/// Whether episodes start from the benchmark's stored states, or from newly sampled ones.
enum class InitStates : std::uint8_t { kStored, kSampled };

/// Fails, with line and column, on an unknown arena, category, object or region, and on a predicate
/// that its arguments do not support, such as `Open` of a bowl. A missing asset is named.
Task read_task(const LiberoAssets& assets, const TaskSource& source, InitStates init_states);

}  // namespace sinew::libero
