#include "cli/actor.h"

#include "eval/evaluate.h"

namespace sinew {

void ActorFlags::describe(Options& options) {
  options.group("policy", policy);
  options.add("rename_map", rename_map, "from the simulator's feature names to the policy's");
}

std::unique_ptr<PolicyPlan> ActorFlags::plan(const EnvSpec& env) const {
  if (!policy.checkpoint().empty()) {
    std::unique_ptr<PolicyPlan> planned = plan_policy(policy, rename_map);
    check_policy_fits(planned->spec(), env);
    return planned;
  }
  if (!policy.type.empty() || !policy.size.empty() || !policy.settings.empty() || rename_map) {
    fail_usage(
        "--policy.* and --rename_map need a checkpoint at --policy.path. Leave them out to run "
        "the scripted expert.");
  }
  return nullptr;
}

}  // namespace sinew
