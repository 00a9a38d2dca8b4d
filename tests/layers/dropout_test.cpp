#include "layers/dropout.h"

#include <ATen/ATen.h>

#include <array>

#include "support/support.h"

namespace sinew::test {
namespace {

TEST(Dropout, DropsItsShareIndependentlyAndKeepsTheMean) {
  std::array streams{Random(0, "a"), Random(0, "b")};
  const Dropout dropout(0.2, streams);
  const at::Tensor y = dropout(at::ones({2, 600, 500}));
  EXPECT_NEAR(y.mean().item<double>(), 1, 4e-3);
  const at::Tensor dropped = y.eq(0).to(at::kFloat);
  EXPECT_TRUE(close(dropped.mean(1), at::full({2, 500}, 0.2), 0.08));
  EXPECT_TRUE(close(dropped.mean(2), at::full({2, 600}, 0.2), 0.08));
  for (const std::int64_t axis : {0, 1, 2}) {
    EXPECT_NEAR((dropped * dropped.roll(1, axis)).mean().item<double>(), 0.04, 2e-3) << axis;
  }
  const at::Tensor pairs = dropped * dropped.roll(1, 1);
  EXPECT_NEAR((pairs * pairs.roll(1, 2)).mean().item<double>(), 0.0016, 3e-4);
  EXPECT_FALSE(dropout(at::ones({2, 600, 500})).equal(y));
}

}  // namespace
}  // namespace sinew::test
