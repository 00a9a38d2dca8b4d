#pragma once

#include "policies/policy.h"

namespace sinew {

class RemotePolicy;

/// Who chooses the actions: a policy in this process, a server's, or else the simulator's scripted
/// expert. It owns neither.
struct Actor {
  // NOLINTBEGIN(google-explicit-constructor): a caller passes whichever it has.
  Actor(Policy* policy) : local(policy) {}
  Actor(const RemotePolicy& policy) : remote(&policy) {}
  // NOLINTEND(google-explicit-constructor)

  /// Null for the expert.
  [[nodiscard]] const PolicySpec* spec() const;

  Policy* local = nullptr;
  const RemotePolicy* remote = nullptr;
};

}  // namespace sinew
