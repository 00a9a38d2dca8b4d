#pragma once

#include <string>
#include <string_view>

#include "policies/mlp/policy.h"

namespace sinew::mlp {

/// Whether `name` can begin identifiers that neither C nor C++ reserves: a letter, then letters,
/// digits and single underscores, not ending in one, 40 characters at most.
bool is_c_prefix(std::string_view name);

/// The text of a header for C99 and C++ that includes nothing. Its function NAME_act gives what
/// `predict` does. The policy must have been loaded for training, and its values must be finite.
std::string c_header(const ActorCritic& policy, std::string_view name);

}  // namespace sinew::mlp
