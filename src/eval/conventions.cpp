#include "eval/conventions.h"

#include "base/log.h"

namespace sinew {

bool converts_gripper(const PolicySpec& policy, const EnvSpec& env) {
  return policy.gripper_is_openness && env.last_action_closes_gripper;
}

void convert_gripper(std::span<float> action) {
  float& gripper = action.back();
  // As with NumPy's sign, the very middle gives 0, and NaN stays.
  const float closedness = 0.5F - gripper;
  gripper = closedness;
  if (closedness > 0) gripper = 1;
  if (closedness < 0) gripper = -1;
}

EnvOptions with_conventions_of(const PolicySpec& policy, EnvOptions options) {
  if (options.type == "libero" && policy.gripper_is_openness &&
      !options.settings.contains("protocol")) {
    log::info("The policy has OpenVLA's conventions, so --env.protocol is openvla.");
    options.settings["protocol"] = "openvla";
  }
  return options;
}

}  // namespace sinew
