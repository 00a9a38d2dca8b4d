#include "base/random.h"

#include <cmath>
#include <numbers>
#include <numeric>
#include <utility>

namespace sinew {
namespace {

// SplitMix64: a counter passed through a mixing function.
constexpr std::uint64_t kIncrement = 0x9E3779B97F4A7C15;

std::uint64_t mix(std::uint64_t z) {
  z = (z ^ (z >> 30U)) * 0xBF58476D1CE4E5B9;
  z = (z ^ (z >> 27U)) * 0x94D049BB133111EB;
  return z ^ (z >> 31U);
}

std::uint64_t absorb(std::uint64_t state, std::uint64_t value) {
  return mix(mix(state + kIncrement) ^ value);
}

}  // namespace

Random::Random(std::uint64_t seed, std::string_view purpose, std::uint64_t step,
               std::uint64_t sample)
    : state_(seed) {
  for (const char c : purpose) state_ = absorb(state_, static_cast<unsigned char>(c));
  state_ = absorb(absorb(state_, step), sample);
}

std::uint64_t Random::bits() { return mix(state_ += kIncrement); }

double Random::uniform() { return static_cast<double>(bits() >> 11U) * 0x1p-53; }

std::int64_t Random::below(std::int64_t count) {
  // The bias of the remainder is count / 2^64.
  return static_cast<std::int64_t>(bits() % static_cast<std::uint64_t>(count));
}

double Random::normal() {
  const double radius = std::sqrt(-2 * std::log(1 - uniform()));
  return radius * std::cos(2 * std::numbers::pi * uniform());
}

void Random::fill_normal(std::span<float> values) {
  // Box-Muller in single precision: one draw gives two values.
  for (std::size_t i = 0; i < values.size(); i += 2) {
    const std::uint64_t draw = bits();
    const float radius = std::sqrt(-2 * std::log(static_cast<float>((draw >> 40U) + 1) * 0x1p-24F));
    const float angle = static_cast<float>(draw & 0xFFFFFFU) * 0x1p-23F * std::numbers::pi_v<float>;
    values[i] = radius * std::cos(angle);
    if (i + 1 < values.size()) values[i + 1] = radius * std::sin(angle);
  }
}

// Marsaglia and Tsang (2000).
double Random::gamma(double shape) {
  if (shape < 1) {
    const double boost = std::pow(1 - uniform(), 1 / shape);
    return boost * gamma(shape + 1);
  }
  const double d = shape - (1.0 / 3);
  while (true) {
    const double x = normal();
    const double v = std::pow(1 + (x / std::sqrt(9 * d)), 3);
    if (v > 0 && std::log(1 - uniform()) < (x * x / 2) + d - (d * v) + (d * std::log(v))) {
      return d * v;
    }
  }
}

double Random::beta(double alpha, double beta) {
  const double x = gamma(alpha);
  return x / (x + gamma(beta));
}

std::vector<std::int64_t> Random::permutation(std::int64_t count) {
  std::vector<std::int64_t> order(static_cast<std::size_t>(count));
  std::iota(order.begin(), order.end(), 0);
  for (std::int64_t i = count - 1; i > 0; --i) std::swap(order[i], order[below(i + 1)]);
  return order;
}

}  // namespace sinew
