#pragma once

#include <memory>
#include <string>

#include "policies/adapter.h"
#include "policies/peft_options.h"
#include "policies/planner.h"

/// Turns a policy whose parameters are declared, but not loaded, into one that trains an adapter.
namespace sinew {

/// The base that `name` led to, which is in `folder`, as an adapter should name it. `weights` are
/// that folder's, still under their stored names.
AdapterBase describe_base(const std::string& name, const fs::path& folder,
                          const StoredWeights& weights);

/// With a new adapter, which starts from the seed.
std::unique_ptr<Policy> start_adapter(std::unique_ptr<Policy> policy, const PolicyTraits& traits,
                                      const PeftOptions& options, const AdapterBase& base);

/// With a saved one. As in LeRobot it overrules `options`, though here with a warning.
std::unique_ptr<Policy> continue_adapter(std::unique_ptr<Policy> policy, const PolicyTraits& traits,
                                         const PeftOptions& options, const AdapterBase& base,
                                         const std::shared_ptr<const Adapter>& adapter);

}  // namespace sinew
