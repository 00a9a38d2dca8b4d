#pragma once

#include <exception>
#include <optional>
#include <string>
#include <string_view>

namespace sinew {

/// If `error` is a failed allocation, on the host or on a card, a message that names the flags of
/// `command` ("train") that would help.
std::optional<std::string> explain_out_of_memory(const std::exception& error,
                                                 std::string_view command);

}  // namespace sinew
