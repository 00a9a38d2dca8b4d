#pragma once

#include <memory>
#include <vector>

#include "base/declarations.h"
#include "policies/plan_request.h"

namespace sinew::pi05 {

/// Combines defaults, checkpoint, flags and dataset, and checks that they fit together.
std::unique_ptr<PolicyPlan> plan(const PlanRequest& request);

std::vector<Declaration> declare_settings();

}  // namespace sinew::pi05
