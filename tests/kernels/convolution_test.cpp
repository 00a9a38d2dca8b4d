#include "kernels/convolution.h"

#include <ATen/ATen.h>

#include <limits>

#include "kernels/twins.h"
#include "support/support.h"

namespace sinew::test {
namespace {

struct ConvolutionCase {
  std::int64_t pictures;
  std::int64_t height;
  std::int64_t width;
  std::int64_t inputs;
  std::int64_t outputs;
  std::int64_t kernel = 3;
  kernels::Stepping stepping{.padding = 1};
};

at::Tensor maybe(Random& random, at::IntArrayRef sizes) {
  return random.below(2) == 0 ? scattered(random, sizes) : at::Tensor();
}

void expect_convolution_twins(Random& random, const ConvolutionCase& sizes) {
  const kernels::Stepping stepping = sizes.stepping;
  SCOPED_TRACE(fmt::format("{} x {} x {} x {} to {}, kernel {}, stride {}, padding {}, dilation {}",
                           sizes.pictures, sizes.height, sizes.width, sizes.inputs, sizes.outputs,
                           sizes.kernel, stepping.stride, stepping.padding, stepping.dilation));
  const at::Tensor x = scattered(random, {sizes.pictures, sizes.height, sizes.width, sizes.inputs});
  const at::Tensor weight =
      scattered(random, {sizes.outputs, sizes.inputs, sizes.kernel, sizes.kernel});
  const kernels::Filter filter{weight, stepping, maybe(random, {sizes.outputs})};
  const at::Tensor sums = kernels::plain::convolution(x, filter);
  kernels::Ending ending{maybe(random, {sizes.outputs}), maybe(random, sums.sizes()),
                         random.below(2) == 0};
  if (ending.relu) {
    // Keeps every sum away from the kink, where rounding would decide the gradient.
    ending.bias = at::Tensor();
    ending.residual = sums.sign();
    ending.residual.masked_fill_(sums.abs() < 0.1, 1);
  }
  const auto with = [&](auto* convolve) {
    return [&, convolve](const Tensors& in) {
      return convolve(in[0], {in[1], stepping, filter.scale}, {in[2], in[3], ending.relu});
    };
  };
  expect_twins(random, with(kernels::convolution), with(kernels::plain::convolution),
               {x, weight, ending.bias, ending.residual});
  const at::Tensor expected = kernels::plain::finish(sums, ending);
  EXPECT_TRUE(close(kernels::PackedConvolution(filter)(x, ending), expected,
                    1e-5 * std::max(1.0, sums.abs().max().item<double>())));
}

TEST(Convolution, EqualsItsTwinWithAnyStepping) {
  for_each_case(45, [](Random& random) {
    const std::int64_t kernel = between(random, 1, 7);
    const kernels::Stepping stepping{between(random, 1, 3), between(random, 0, kernel),
                                     between(random, 1, 2)};
    const std::int64_t least =
        std::max<std::int64_t>(1, (stepping.dilation * (kernel - 1)) + 1 - (2 * stepping.padding));
    expect_convolution_twins(
        random, {between(random, 1, 3), least + random.below(9), least + random.below(9),
                 between(random, 1, 9), between(random, 1, 20), kernel, stepping});
  });
}

TEST(Convolution, EqualsItsTwinWhereWinogradApplies) {
  for_each_case(18, [](Random& random) {
    const std::int64_t longest = random.below(2) == 0 ? 4 : 23;
    expect_convolution_twins(random, {between(random, 1, 90 / longest), between(random, 1, longest),
                                      between(random, 1, longest), 16 * between(random, 1, 3),
                                      16 * between(random, 1, 5)});
  });
}

TEST(Convolution, EqualsItsTwinAcrossBlocks) {
  Random random(0, "blocks");
  expect_convolution_twins(random, {3, 41, 38, 16, 16});
  expect_convolution_twins(random, {2, 6, 5, 512, 512});
  expect_convolution_twins(random, {5, 90, 83, 3, 8, 7, {.stride = 2, .padding = 3}});
  expect_convolution_twins(random, {2, 30, 31, 200, 24, 1, {}});
}

TEST(Convolution, RefusesShapesThatDoNotFit) {
  const kernels::Filter filter{at::ones({4, 3, 3, 3})};
  EXPECT_THROW(kernels::convolution(at::ones({1, 5, 5, 2}), filter), c10::Error);
  EXPECT_THROW(kernels::convolution(at::ones({1, 2, 5, 3}), filter), c10::Error);
  EXPECT_THROW(kernels::PackedConvolution{filter}(at::ones({1, 5, 5, 3}),
                                                  {.residual = at::ones({1, 5, 5, 4})}),
               c10::Error);
}

TEST(MaxPool, EqualsItsTwinAndKeepsNan) {
  for_each_case(12, [](Random& random) {
    const at::Tensor x = scattered(random, {between(random, 1, 3), between(random, 1, 12),
                                            between(random, 1, 12), between(random, 1, 40)});
    EXPECT_TRUE(kernels::max_pool(x).equal(kernels::plain::max_pool(x)));
    x[0][0][0][0] = std::numeric_limits<float>::quiet_NaN();
    EXPECT_TRUE(kernels::max_pool(x).isnan().equal(kernels::plain::max_pool(x).isnan()));
  });
}

}  // namespace
}  // namespace sinew::test
