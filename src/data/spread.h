#pragma once

#include <algorithm>
#include <cstdint>
#include <vector>

namespace sinew {

/// At most `count` of the `length` numbers from `first` on, evenly spread and with both ends.
inline std::vector<std::int64_t> spread_evenly(std::int64_t length, std::int64_t count,
                                               std::int64_t first = 0) {
  std::vector<std::int64_t> chosen(std::min(count, length));
  const std::int64_t steps = std::max<std::int64_t>(std::ssize(chosen) - 1, 1);
  for (std::int64_t i = 0; i < std::ssize(chosen); ++i) {
    chosen[i] = first + (i * (length - 1) / steps);
  }
  return chosen;
}

}  // namespace sinew
