#pragma once

#include <memory>
#include <string>

#include "policies/plan_request.h"

namespace sinew::pi05 {

/// Combines defaults, checkpoint, flags and dataset, and checks that they fit together.
std::unique_ptr<PolicyPlan> plan(const PlanRequest& request);

std::string settings_help();

}  // namespace sinew::pi05
