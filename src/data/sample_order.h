#pragma once

#include <cstdint>

namespace sinew {

/// The item at `position` of an endless stream in which each pass shows 0 .. count - 1 once, in an
/// order of its own. It takes constant time and no memory, so any rank can start anywhere.
std::int64_t shuffled_item(std::uint64_t seed, std::int64_t count, std::int64_t position);

}  // namespace sinew
