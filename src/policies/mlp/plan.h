#pragma once

#include <memory>
#include <vector>

#include "base/declarations.h"
#include "policies/plan_request.h"

namespace sinew::mlp {

/// Of an `ActorCritic`. A new one reads all the vectors among the data's observations. A trained
/// one keeps its sizes and its range of actions, and the data must have as many values.
std::unique_ptr<PolicyPlan> plan(const PlanRequest& request);
std::vector<Declaration> declare_settings();

}  // namespace sinew::mlp
