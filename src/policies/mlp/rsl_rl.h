#pragma once

#include <optional>

#include "policies/mlp/policy.h"
#include "policies/mlp/saved.h"

// The checkpoints of rsl-rl-lib 2 to 6. They are read as data, and nothing that they name is run.
namespace sinew::mlp {

/// Whether rsl_rl wrote this file of `torch.save`. Fails if it cannot be read.
bool is_rsl_rl_file(const fs::path& path);
/// The model_N.pt in `folder` with the highest N, if there is any.
std::optional<fs::path> latest_rsl_rl_file(const fs::path& folder);

/// With the activation that Genesis's cfgs.pkl gives, if that lies beside it.
Saved read_rsl_rl_file(const fs::path& path);

/// The `actor_state_dict` of rsl_rl 5, on the CPU, for a policy that was loaded for training.
NamedTensors actor_state_dict(const ActorCritic& policy);
/// The reverse, for one that came from `path`. The critic and the activation are left open.
Saved from_actor_state_dict(NamedTensors state, const fs::path& path);

}  // namespace sinew::mlp
