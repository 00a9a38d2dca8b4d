#include "envs/numpy_random.h"

#include <array>
#include <bit>
#include <cmath>
#include <limits>
#include <utility>

#include "base/error.h"

namespace sinew::numpy {
namespace {

std::uint32_t legacy_seed(std::uint64_t seed) {
  constexpr std::uint32_t kLargest = std::numeric_limits<std::uint32_t>::max();
  if (seed > kLargest) {
    fail(
        "An episode's seed is {}, but this benchmark's starts are defined only for seeds from 0 to "
        "{}. Lower --seed.",
        seed, kLargest);
  }
  return static_cast<std::uint32_t>(seed);
}

/// A hash of 32-bit words whose constant moves on with each of them.
class RunningHash {
 public:
  RunningHash(std::uint32_t first, std::uint32_t factor) : constant_(first), factor_(factor) {}

  std::uint32_t operator()(std::uint32_t word) {
    word ^= constant_;
    constant_ *= factor_;
    word *= constant_;
    return word ^ (word >> 16U);
  }

 private:
  std::uint32_t constant_;
  std::uint32_t factor_;
};

/// `SeedSequence(seed).generate_state(4, uint64)`.
std::array<std::uint64_t, 4> seed_sequence(std::uint64_t seed) {
  RunningHash absorb(0x43b0d7e5, 0x931e8875);
  std::array<std::uint32_t, 4> pool{static_cast<std::uint32_t>(seed),
                                    static_cast<std::uint32_t>(seed >> 32U)};
  for (std::uint32_t& word : pool) word = absorb(word);
  for (const std::uint32_t& source : pool) {
    for (std::uint32_t& word : pool) {
      if (&word == &source) continue;
      word = 0xca01f9ddU * word - 0x4973f715U * absorb(source);
      word ^= word >> 16U;
    }
  }
  RunningHash emit(0x8b51f9dd, 0x58f38ded);
  std::array<std::uint64_t, 4> state{};
  for (std::size_t half = 0; half < 2 * state.size(); ++half) {
    state[half / 2] |= std::uint64_t{emit(pool[half % pool.size()])} << (half % 2 * 32);
  }
  return state;
}

constexpr __uint128_t wide_integer(std::uint64_t high, std::uint64_t low) {
  return (__uint128_t{high} << 64U) | low;
}

}  // namespace

// NOLINTNEXTLINE(bugprone-random-generator-seed): repeatable draws are the purpose.
RandomState::RandomState(std::uint64_t seed) : engine_(legacy_seed(seed)) {}

double RandomState::random() {
  const std::uint64_t high = engine_() >> 5U;
  const std::uint64_t low = engine_() >> 6U;
  return static_cast<double>((high << 26U) | low) * 0x1p-53;
}

std::uint32_t RandomState::below(std::uint32_t count) {
  if (count <= 1) return 0;
  const std::uint32_t mask = ~std::uint32_t{0} >> std::countl_zero(count - 1);
  while (true) {
    const auto value = static_cast<std::uint32_t>(engine_()) & mask;
    if (value < count) return value;
  }
}

double RandomState::normal() {
  if (spare_normal_) return *std::exchange(spare_normal_, std::nullopt);
  // Marsaglia's polar method.
  while (true) {
    const double x = uniform(-1, 1);
    const double y = uniform(-1, 1);
    const double square = x * x + y * y;
    if (square >= 1 || square == 0) continue;
    const double scale = std::sqrt(-2 * std::log(square) / square);
    spare_normal_ = scale * x;
    return scale * y;
  }
}

Generator::Generator(std::uint64_t seed) {
  const std::array<std::uint64_t, 4> words = seed_sequence(seed);
  increment_ = (wide_integer(words[2], words[3]) << 1U) | 1U;
  state_ = increment_ + wide_integer(words[0], words[1]);
  next64();
}

double Generator::random() { return static_cast<double>(next64() >> 11U) * 0x1p-53; }

std::int32_t Generator::integers(std::int32_t low, std::int32_t high) {
  const auto count = static_cast<std::uint32_t>(std::int64_t{high} - low);
  if (count == 1) return low;
  // Lemire's method: the high half of a product, drawn again where the low half shows a bias.
  const std::uint32_t biased = (0U - count) % count;
  while (true) {
    const std::uint64_t product = std::uint64_t{next32()} * count;
    if (static_cast<std::uint32_t>(product) >= biased) {
      return static_cast<std::int32_t>(low + static_cast<std::int64_t>(product >> 32U));
    }
  }
}

/// PCG64, with the output function XSL-RR.
std::uint64_t Generator::next64() {
  state_ = state_ * wide_integer(2549297995355413924, 4865540595714422341) + increment_;
  return std::rotr(static_cast<std::uint64_t>((state_ >> 64U) ^ state_),
                   static_cast<int>(state_ >> 122U));
}

std::uint32_t Generator::next32() {
  if (spare_half_) return *std::exchange(spare_half_, std::nullopt);
  const std::uint64_t both = next64();
  spare_half_ = static_cast<std::uint32_t>(both >> 32U);
  return static_cast<std::uint32_t>(both);
}

}  // namespace sinew::numpy
