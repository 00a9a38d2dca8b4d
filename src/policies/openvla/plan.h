#pragma once

#include <memory>
#include <string>

#include "policies/plan_request.h"

namespace sinew::openvla {

std::unique_ptr<PolicyPlan> plan(const PlanRequest& request);
std::string settings_help();

}  // namespace sinew::openvla
