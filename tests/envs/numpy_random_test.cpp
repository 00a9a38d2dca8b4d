#include "envs/numpy_random.h"

#include <gtest/gtest.h>

#include <cstdint>
#include <limits>

#include "support/support.h"

// The expected values are NumPy 2.2's, for the same calls.
namespace sinew::numpy {
namespace {

TEST(NumpyRandom, RandomStateKeepsItsSpareNormal) {
  RandomState random(1000);
  EXPECT_DOUBLE_EQ(random.uniform(-1, 3), 1.6143583418584382);
  EXPECT_DOUBLE_EQ(random.normal(), 1.0819035467779528);
  EXPECT_DOUBLE_EQ(random.normal(), -0.051727525342846005);
  EXPECT_DOUBLE_EQ(random.normal(), -1.3949549816712998);
  EXPECT_EQ(random.random(), 0.8417407242530616);
}

TEST(NumpyRandom, RandomStateTakesSeedsOf32Bits) {
  EXPECT_DOUBLE_EQ(RandomState(0).uniform(-1, 3), 1.195254015709299);
  EXPECT_DOUBLE_EQ(RandomState(4294967295).uniform(-1, 3), -0.6094718840239448);
  EXPECT_TRUE(test::fails_with([] { RandomState(4294967296).random(); }, {"4294967295", "--seed"}));
}

TEST(NumpyRandom, GeneratorKeepsItsSpareHalfAndRejectsBiasedDraws) {
  Generator random(1000);
  EXPECT_EQ(random.integers(50, 450), 131);
  EXPECT_EQ(random.integers(7, 8), 7);
  EXPECT_DOUBLE_EQ(random.uniform(-1, 3), 1.4153673880253184);
  EXPECT_EQ(random.integers(-5, 5), 0);
  // A quarter of the draws for this range are rejected.
  for (const std::int32_t expected : {-630473936, -1475269572, -1492776199, -527360370}) {
    EXPECT_EQ(random.integers(std::numeric_limits<std::int32_t>::min(), 1 << 30), expected);
  }
}

TEST(NumpyRandom, GeneratorTakesSeedsOf64Bits) {
  EXPECT_EQ(Generator(0).integers(50, 450), 390);
  EXPECT_EQ(Generator(4294967301).integers(50, 450), 102);
  EXPECT_EQ(Generator(std::numeric_limits<std::uint64_t>::max()).integers(50, 450), 269);
}

}  // namespace
}  // namespace sinew::numpy
