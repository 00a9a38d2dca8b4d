#pragma once

#include <functional>
#include <string>
#include <string_view>

#include "base/random.h"
#include "fuzz/target.h"

namespace sinew::fuzz {

using ByteMutation = std::function<void(std::string&)>;

/// `input` with a change in one of its parts. A part that is JSON is mostly changed as a tree,
/// since a changed byte would seldom get past the syntax to the code that uses the values.
std::string mutated(std::string_view input, const Target& target, Random& random,
                    const ByteMutation& mutate_bytes);

}  // namespace sinew::fuzz
