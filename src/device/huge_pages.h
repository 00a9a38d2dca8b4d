#pragma once

#include <cstddef>

namespace sinew {

inline constexpr std::size_t kHugePage = std::size_t{2} << 20U;

/// Asks the system to back a large, fresh allocation with huge pages, which are far cheaper to
/// fault in. It is only advice, and does nothing for a small one.
void ask_for_huge_pages(void* memory, std::size_t bytes);

}  // namespace sinew
