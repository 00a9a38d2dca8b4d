#pragma once

#include <ATen/core/Tensor.h>

#include <cstdint>

// LeRobot's `adapt_to_pi_aloha`: between ALOHA's joints and those of the runtime that pi0 was
// trained on. Four joints change sign, and the grippers change their scale. As in LeRobot, it is
// applied to normalised values, along the last axis.
namespace sinew::smolvla {

inline constexpr std::int64_t kAlohaJoints = 14;

at::Tensor state_from_aloha(const at::Tensor& state);
at::Tensor actions_from_aloha(const at::Tensor& actions);
at::Tensor actions_to_aloha(const at::Tensor& actions);

}  // namespace sinew::smolvla
