#pragma once

#include <cstdint>
#include <span>
#include <string_view>
#include <vector>

namespace sinew {

/// A stream of random numbers that is a function of its four coordinates alone, so that resuming,
/// threads and batch sizes cannot change what is drawn. The same on every platform.
class Random {
 public:
  Random(std::uint64_t seed, std::string_view purpose, std::uint64_t step = 0,
         std::uint64_t sample = 0);

  std::uint64_t bits();
  /// In [0, 1).
  double uniform();
  double uniform(double low, double high) { return low + ((high - low) * uniform()); }
  /// In [0, count).
  std::int64_t below(std::int64_t count);
  double normal();
  void fill_normal(std::span<float> values);
  double beta(double alpha, double beta);
  /// 0 .. count - 1 in random order.
  std::vector<std::int64_t> permutation(std::int64_t count);

 private:
  double gamma(double shape);

  std::uint64_t state_;
};

}  // namespace sinew
