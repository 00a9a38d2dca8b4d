#pragma once

#include "policies/mlp/policy.h"
#include "policies/mlp/saved.h"

// An actor alone, as a safetensors file. The tensors are rsl_rl 5's `actor_state_dict`, and the
// metadata has `version`, `activation` and `interface`.
namespace sinew::mlp {

/// The policy must have been loaded for training.
void write_actor_file(const fs::path& path, const ActorCritic& policy);

/// Whether this safetensors file is one. Fails if it cannot be read.
bool is_actor_file(const fs::path& path);
Saved read_actor_file(const fs::path& path);

}  // namespace sinew::mlp
