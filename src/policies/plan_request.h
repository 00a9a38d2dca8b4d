#pragma once

#include <map>
#include <memory>
#include <optional>
#include <string>

#include "layers/parameters.h"
#include "policies/registry.h"

namespace sinew {

/// What the registry hands to a policy type, once the common options are checked.
struct PlanRequest {
  /// The folder whose weights and processors are loaded, or a .pt file. Empty for a new model.
  fs::path checkpoint;
  /// Whether its config.json is loaded too: `--policy.path` as opposed to `pretrained_path`.
  bool uses_saved_config = false;
  /// "full" or "tiny".
  std::string size;
  /// The type's own flags, without `policy.`.
  Json settings;
  std::optional<RenameMap> rename_map;
  /// Null where the checkpoint's statistics stay.
  const TrainingData* data = nullptr;
  /// The files that gave some of the `settings`, by key.
  std::map<std::string, std::string> setting_sources;
  /// Whether openpi wrote the checkpoint.
  bool is_openpi = false;
  /// As in PolicyOptions.
  std::string unnorm_key;
  std::string adapter_base;
  c10::Device device = c10::kCPU;
  PeftOptions peft;
  /// What the user called the checkpoint: a path, or a name on the Hub.
  std::string checkpoint_name;
  Deployment deployment;
};

/// The plan of a policy whose parameters are declared but not loaded. `fill` reads the weights, or
/// is empty for a new model. See `PolicyPlan::pretrained_part` for the last argument.
std::unique_ptr<PolicyPlan> plan_to_load(std::unique_ptr<Policy> policy, ParameterSet::Fill fill,
                                         std::string pretrained_part = {});

}  // namespace sinew
