#pragma once

#include <span>
#include <string>
#include <vector>

#include "doctor/check.h"

namespace sinew::doctor {

/// A failure in a few words: "the backward pass of sum fails with ACL error 500001".
std::string describe_failure(const Finding& finding);

/// What to try about a finding. Empty if there is nothing to add to what it says.
std::string advice_for(const Finding& finding);

/// Whether a device can do one kind of work.
struct Ability {
  /// The `--precision`s that work.
  std::vector<std::string> precisions;
  /// "yes, fp16 or fp32", or "no, " and the reason.
  std::string summary;
  std::vector<std::string> advice;
};

/// From the findings of `device_checks`, for those of `precisions` that the work can use, in order.
Ability judge(std::span<const Finding> findings, Stake work,
              std::span<const std::string> precisions);

}  // namespace sinew::doctor
