#pragma once

#include <memory>
#include <vector>

#include "base/declarations.h"
#include "policies/plan_request.h"

namespace sinew::openvla {

std::unique_ptr<PolicyPlan> plan(const PlanRequest& request);
std::vector<Declaration> declare_settings();

}  // namespace sinew::openvla
