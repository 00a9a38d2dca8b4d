#pragma once

#include <memory>
#include <optional>

#include "base/options.h"
#include "envs/registry.h"
#include "eval/actor.h"
#include "eval/remote_policy.h"
#include "policies/registry.h"

namespace sinew {

/// The flags with which `eval` and `record` choose who acts: a checkpoint, a server, or else the
/// expert.
struct ActorFlags {
  PolicyOptions policy;
  RemotePolicyOptions server;
  std::optional<RenameMap> rename_map;

  void describe(Options& options);
  struct Prepared {
    std::unique_ptr<Simulator> simulator;
    /// The checkpoint, checked against the simulator but not yet loaded.
    std::unique_ptr<PolicyPlan> plan;
    /// Or the server's policy, likewise checked.
    std::unique_ptr<RemotePolicy> remote;

    /// Null for the expert.
    [[nodiscard]] const PolicySpec* spec() const;
    /// `built` is the plan's policy, if there is a plan.
    [[nodiscard]] Actor actor(Policy* built) const { return remote ? Actor(*remote) : built; }
  };
  /// Each of the two may settle what the other's flags leave open.
  [[nodiscard]] Prepared prepare(const EnvOptions& env) const;
  /// Whether the user chose how many actions of a chunk are executed.
  [[nodiscard]] bool gives_action_steps() const {
    return policy.settings.contains("n_action_steps");
  }
  /// The checkpoint's `path`, the flags that override it, and a `digest` of its files.
  [[nodiscard]] Json describe_checkpoint() const;
};

/// Of the checkpoint's weights, settings and statistics. It reads 4 MB of each file at most, spread
/// over all of it.
std::string sampled_digest_of(const PolicyOptions& policy);

}  // namespace sinew
