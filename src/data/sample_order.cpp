#include "data/sample_order.h"

#include <algorithm>
#include <array>
#include <bit>

#include "base/random.h"

namespace sinew {

/// A Feistel network permutes a power of four; walking its cycles keeps to the numbers in range.
std::int64_t shuffled_item(std::uint64_t seed, std::int64_t count, std::int64_t position) {
  Random random(seed, "sample order", position / count);
  std::array<std::uint64_t, 8> keys{};
  for (std::uint64_t& key : keys) key = random.bits();
  const auto limit = static_cast<std::uint64_t>(count);
  const unsigned half = std::max(3U, (static_cast<unsigned>(std::bit_width(limit)) + 1) / 2);
  const std::uint64_t mask = (std::uint64_t{1} << half) - 1;

  auto item = static_cast<std::uint64_t>(position % count);
  while (true) {
    for (const std::uint64_t key : keys) {
      std::uint64_t mixed = ((item & mask) + key) * 0x9E3779B97F4A7C15U;
      mixed = (mixed ^ (mixed >> 32U)) * 0xD6E8FEB86659FD93U;
      item = ((item & mask) << half) | ((item >> half) ^ (mixed >> (64U - half)));
    }
    if (item < limit) return static_cast<std::int64_t>(item);
  }
}

}  // namespace sinew
