#pragma once

#include <map>
#include <memory>
#include <string>
#include <vector>

#include "policies/adapter.h"
#include "policies/policy.h"

namespace sinew {

/// What a policy that trains an adapter saves in place of its weights.
struct AdapterContents {
  /// adapter_config.json, but for the base.
  Json config;
  AdapterBase base;
  /// The low-rank factors, by their names in PEFT's file without its prefix.
  std::map<std::string, const Parameter*> factors;
  /// The modules that are saved whole.
  std::vector<std::string> whole_modules;
};

/// The same policy, whose folder is an adapter as LeRobot and PEFT save it.
std::unique_ptr<Policy> saved_as_adapter(std::unique_ptr<Policy> policy, AdapterContents contents);

}  // namespace sinew
