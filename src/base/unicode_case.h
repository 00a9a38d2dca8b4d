#pragma once

#include <string>
#include <string_view>

namespace sinew {

/// UTF-8 `text` as Python's `str.lower` gives it. Bytes that are not UTF-8 stay as they are.
/// Beyond ASCII it needs a UTF-8 locale to be installed, and fails without one.
std::string unicode_lower_case(std::string_view text);

}  // namespace sinew
