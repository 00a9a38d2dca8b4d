#pragma once

#include <span>

#include "envs/registry.h"
#include "policies/policy.h"

// What OpenVLA's evaluation scripts do between a policy and a simulator.
namespace sinew {

/// Whether the policy gives a gripper's openness where the simulator takes a command to close it.
bool converts_gripper(const PolicySpec& policy, const EnvSpec& env);

/// Turns the last value from openness in 0..1 into 1 for closing or -1 for opening.
void convert_gripper(std::span<float> action);

/// The same options, but that a policy which was trained on OpenVLA's form of LIBERO gets that
/// protocol, unless the user chose one.
EnvOptions with_conventions_of(const PolicySpec& policy, EnvOptions options);

}  // namespace sinew
