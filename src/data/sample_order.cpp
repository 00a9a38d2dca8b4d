#include "data/sample_order.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>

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

Blend::Blend(std::uint64_t seed, std::span<const double> weights) {
  // Scaling by a power of two keeps the ratios of whole numbers exact.
  constexpr int kWeightBits = 44;
  const int shift = kWeightBits - std::ilogb(std::ranges::max(weights));
  Random random(seed, "blend");
  for (const double weight : weights) {
    const auto whole = static_cast<std::uint64_t>(std::ldexp(weight, shift));
    sums_.push_back(sums_.back() + std::max<std::uint64_t>(whole, 1));
    phases_.push_back(random.bits());
  }
}

// The sources are halved again and again. Each halving deals positions as a line of slope
// left / total is drawn on a grid, so the number that went left before any position is one
// division.
Blend::Draw Blend::at(std::int64_t position) const {
  std::size_t first = 0;
  std::size_t end = phases_.size();
  while (end - first > 1) {
    const std::size_t middle = (first + end) / 2;
    const std::uint64_t left = sums_[middle] - sums_[first];
    const std::uint64_t total = sums_[end] - sums_[first];
    const __uint128_t height =
        (static_cast<__uint128_t>(position) * left) + (phases_[middle] % total);
    const auto went_left = static_cast<std::int64_t>(height / total);
    if ((height % total) + left >= total) {
      position = went_left;
      end = middle;
    } else {
      position -= went_left;
      first = middle;
    }
  }
  return {.source = static_cast<std::int64_t>(first), .ordinal = position};
}

}  // namespace sinew
