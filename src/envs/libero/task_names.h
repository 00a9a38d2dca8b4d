#pragma once

#include <span>
#include <string_view>

namespace sinew::libero {

/// The stems of a suite's files, in the order of their task ids. Empty for an unknown suite.
std::span<const std::string_view> task_names(std::string_view suite);

}  // namespace sinew::libero
