#pragma once

#include <memory>
#include <optional>

#include "base/options.h"
#include "envs/env.h"
#include "policies/registry.h"

namespace sinew {

/// The flags with which `eval` and `record` choose who acts: a checkpoint, or else the expert.
struct ActorFlags {
  PolicyOptions policy;
  std::optional<RenameMap> rename_map;

  void describe(Options& options);
  /// The checkpoint, checked against the simulator but not yet loaded. Null for the expert.
  [[nodiscard]] std::unique_ptr<PolicyPlan> plan(const EnvSpec& env) const;
};

}  // namespace sinew
