#pragma once

#include <charconv>
#include <memory>
#include <string_view>
#include <utility>

namespace sinew::ascend {

/// Huawei pairs each PyTorch with one CANN, and Sinew needs PyTorch 2.11 or later.
inline constexpr std::string_view kReleasesThatFit =
    "Use CANN 9.1.0 or later, with PyTorch 2.11 or later and the libtorch_npu of that PyTorch.";

/// For "9.1.0" or "8.3.RC1". A release that cannot be read is given the benefit of the doubt.
inline bool is_cann_too_old(std::string_view release) {
  constexpr std::pair kOldest(9, 1);
  std::pair<int, int> found;
  const char* const end = std::to_address(release.end());
  const auto [dot, error] = std::from_chars(std::to_address(release.begin()), end, found.first);
  if (error != std::errc() || dot == end) return false;
  return std::from_chars(dot + 1, end, found.second).ec == std::errc() && found < kOldest;
}

}  // namespace sinew::ascend
