#pragma once

#include <cstdint>
#include <optional>
#include <random>

/// NumPy's two generators, draw for draw. The benchmarks' starting states are defined by them;
/// everything else uses `Random`.
namespace sinew::numpy {

/// `numpy.random.RandomState(seed)`, and the global generator after `numpy.random.seed(seed)`.
class RandomState {
 public:
  /// Fails for a seed of more than 32 bits, as NumPy does.
  explicit RandomState(std::uint64_t seed);

  /// In [0, 1).
  double random();
  /// Takes a draw even where `low` equals `high`.
  double uniform(double low, double high) { return low + (high - low) * random(); }
  /// `randn()`. Values come in pairs, and the second waits for the next call.
  double normal();
  /// `randint(count)`, which takes no draw where `count` is 1.
  std::uint32_t below(std::uint32_t count);

 private:
  std::mt19937 engine_;
  std::optional<double> spare_normal_;
};

/// `numpy.random.default_rng(seed)`, which is also a Gymnasium environment's `np_random`.
class Generator {
 public:
  explicit Generator(std::uint64_t seed);

  /// In [0, 1).
  double random();
  double uniform(double low, double high) { return low + (high - low) * random(); }
  /// In [low, high), which must not be empty.
  std::int32_t integers(std::int32_t low, std::int32_t high);

 private:
  std::uint64_t next64();
  std::uint32_t next32();

  __uint128_t state_ = 0;
  __uint128_t increment_ = 0;
  std::optional<std::uint32_t> spare_half_;
};

}  // namespace sinew::numpy
