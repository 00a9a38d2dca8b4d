#pragma once

#include <optional>
#include <string_view>

#include "base/json.h"
#include "policies/policy.h"

// The metadata with which `sinew serve` greets a client. docs/serving.md lists its keys.
namespace sinew {

/// `{"sinew": {"version": 1, ...}}`: all of `spec` that matters to whoever calls the policy.
Json greeting_of(const PolicySpec& spec);

/// That spec again, or nothing for the metadata of another kind of server. `source` names the
/// server in errors.
std::optional<PolicySpec> spec_in_greeting(const Json& metadata, std::string_view source);

}  // namespace sinew
