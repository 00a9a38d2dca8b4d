#pragma once

#include <memory>
#include <string>

#include "policies/plan_request.h"

namespace sinew::smolvla {

std::unique_ptr<PolicyPlan> plan(const PlanRequest& request);

/// `--help` for its flags.
std::string settings_help();

}  // namespace sinew::smolvla
