#include "base/random.h"

#include <algorithm>
#include <cmath>
#include <functional>
#include <set>

#include "support/support.h"

namespace sinew::test {
namespace {

void expect_moments(const std::function<double()>& draw, double mean, double variance) {
  constexpr int kDraws = 100000;
  double sum = 0;
  double squares = 0;
  for (int i = 0; i < kDraws; ++i) {
    const double value = draw();
    sum += value;
    squares += (value - mean) * (value - mean);
  }
  EXPECT_NEAR(sum / kDraws, mean, 4 * std::sqrt(variance / kDraws));
  EXPECT_NEAR(squares / kDraws, variance, 0.03 * variance);
}

TEST(Random, DistributionsHaveTheirMoments) {
  Random random(1, "moments");
  expect_moments([&] { return random.uniform(); }, 0.5, 1.0 / 12);
  expect_moments([&] { return random.normal(); }, 0, 1);
  expect_moments([&] { return random.beta(1.5, 1); }, 0.6, 1.5 / (6.25 * 3.5));
  expect_moments([&] { return random.beta(0.5, 0.5); }, 0.5, 0.125);
  std::vector<float> values(100001);
  random.fill_normal(values);
  expect_moments([&, i = 0]() mutable { return values[i++]; }, 0, 1);
}

TEST(Random, EachCoordinateGivesAnotherStream) {
  std::set<std::uint64_t> firsts;
  for (std::uint64_t i = 0; i < 1000; ++i) {
    for (const char* purpose : {"a", "b"})
      firsts.insert(Random(i % 10, purpose, i / 10 % 10, i / 100).bits());
  }
  EXPECT_EQ(firsts.size(), 2000);
}

TEST(Random, PermutationsHoldEveryIndexOnce) {
  std::vector<std::int64_t> order = Random(3, "order").permutation(50);
  EXPECT_FALSE(std::ranges::is_sorted(order));
  std::ranges::sort(order);
  for (std::int64_t i = 0; i < 50; ++i) EXPECT_EQ(order[i], i);
}

}  // namespace
}  // namespace sinew::test
