#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include "base/json.h"
#include "policies/policy.h"

namespace sinew {

/// A policy that is ready to act in another's program.
struct EmbeddedPolicy {
  /// The flags that hold for the whole process, for as long as any policy has them.
  std::shared_ptr<const Json> runtime;
  std::unique_ptr<Policy> policy;
  std::uint64_t seed = 0;
};

/// See `v1::Policy` for the arguments. Call it from one thread at a time.
EmbeddedPolicy load_embedded(const std::string& path, const std::vector<std::string>& flags);

}  // namespace sinew
