#pragma once

#include <functional>
#include <string>
#include <string_view>

namespace sinew {

/// Whether a whole name matches.
using NamePattern = std::function<bool(const std::string&)>;

/// A user's regular expression, in the syntax that Python and ECMAScript share. Fails, naming it as
/// `what`, if it is malformed, and when matching if that would take for ever.
NamePattern name_pattern(const std::string& expression, std::string_view what);

}  // namespace sinew
