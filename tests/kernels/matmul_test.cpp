#include "kernels/matmul.h"

#include <ATen/ATen.h>

#include <array>

#include "kernels/frozen_linear.h"
#include "kernels/onednn.h"
#include "kernels/twins.h"
#include "support/support.h"

namespace sinew::test {
namespace {

/// T, K and N of which one or two are large enough to cross every block's edge.
std::array<std::int64_t, 3> product_sizes(Random& random) {
  std::array<std::int64_t, 3> sizes{between(random, 1, 70), between(random, 1, 70),
                                    between(random, 1, 70)};
  const std::int64_t kind = random.below(8);
  if (kind < 3) sizes.at(kind) = between(random, 500, 2300);
  if (kind > 4) {
    sizes.at(kind - 5) = between(random, 380, 900);
    sizes.at((kind - 4) % 3) = between(random, 380, 900);
  }
  return sizes;
}

void expect_linear_twins(Random& random, std::int64_t tokens, std::int64_t inputs,
                         std::int64_t outputs) {
  SCOPED_TRACE(fmt::format("{} x {} x {}", tokens, inputs, outputs));
  expect_twins(
      random, [](const Tensors& in) { return kernels::linear(in[0], in[1], in[2]); },
      [](const Tensors& in) { return kernels::plain::linear(in[0], in[1], in[2]); },
      {scattered(random, {tokens, inputs}), scattered(random, {outputs, inputs}),
       random.below(2) == 0 ? scattered(random, {outputs}) : at::Tensor()});
}

TEST(Linear, EqualsItsTwin) {
  for_each_case(30, [](Random& random) {
    const auto [tokens, inputs, outputs] = product_sizes(random);
    expect_linear_twins(random, tokens, inputs, outputs);
  });
}

TEST(Linear, EqualsItsTwinOnTheSmallestShapes) {
  for_each_case(60, [](Random& random) {
    expect_linear_twins(random, between(random, 1, 14), between(random, 1, 5),
                        between(random, 1, 5));
  });
}

TEST(Linear, LeavesFrozenInputsWithoutGradient) {
  const at::Tensor x = at::ones({3, 2});
  const at::Tensor weight = at::ones({4, 2});
  const at::Tensor bias = at::ones({4}).requires_grad_();
  kernels::linear(x, weight, bias).sum().backward();
  EXPECT_TRUE(close(bias.grad(), at::full({4}, 3.0F), 0));
  EXPECT_FALSE(weight.grad().defined());
}

TEST(Linear, IsItsTwinWhenSwitchedOff) {
  Random random(0, "off");
  const at::Tensor x = scattered(random, {40, 700});
  const at::Tensor weight = scattered(random, {30, 700});
  const ScopedSpeedups off({.all = false});
  EXPECT_TRUE(kernels::linear(x, weight, {}).equal(at::linear(x, weight)));
}

TEST(Linear, TakesNoTokensAndRefusesWrongShapes) {
  EXPECT_EQ(kernels::linear(at::ones({0, 3}), at::ones({2, 3}), {}).sizes(),
            at::IntArrayRef({0, 2}));
  EXPECT_THROW(kernels::linear(at::ones({1, 4}), at::ones({2, 3}), {}), c10::Error);
  EXPECT_THROW(kernels::linear(at::ones({1, 3}), at::ones({2, 3}), at::ones({3})), c10::Error);
}

TEST(PackedMatrix, EqualsLinearForAnyNumberOfTokens) {
  for_each_case(24, [](Random& random) {
    const auto [tokens, inputs, outputs] = product_sizes(random);
    const at::Tensor weight = scattered(random, {outputs, inputs});
    const at::Tensor bias = scattered(random, {outputs});
    const at::Tensor wide = weight.to(at::kDouble);
    ASSERT_TRUE(kernels::PackedMatrix::supports(weight));
    const kernels::PackedMatrix packed(weight);
    weight.zero_();
    for (const std::int64_t rows : {tokens, std::int64_t{1}}) {
      const at::Tensor x = scattered(random, {rows, inputs});
      const at::Tensor expected = at::linear(x.to(at::kDouble), wide);
      EXPECT_TRUE(close(packed.multiply(x, {}).to(at::kDouble), expected, 5e-4));
      EXPECT_TRUE(close(packed.multiply(x, bias).to(at::kDouble), expected + bias, 5e-4));
    }
    EXPECT_EQ(packed.multiply(at::ones({0, inputs}), bias).sizes(), at::IntArrayRef({0, outputs}));
  });
  EXPECT_FALSE(kernels::PackedMatrix::supports(at::ones({2, 2}, at::kDouble)));
}

// PackedMatrix goes this way only with AVX-512, but the code is the same on any CPU.
TEST(PackedMatrix, EqualsLinearThroughOneDnn) {
  Random random(0, "oneDNN");
  const at::Tensor weight = scattered(random, {531, 1030}).contiguous();
  const at::Tensor bias = scattered(random, {531}).contiguous();
  const auto packed = kernels::pack_for_onednn(weight);
  if (packed == nullptr) GTEST_SKIP() << "built without SINEW_WITH_ONEDNN";
  for (const std::int64_t tokens : {1, 2, 50, 563}) {
    const at::Tensor x = scattered(random, {tokens, 1030});
    EXPECT_TRUE(close(packed->multiply(x, {}), at::linear(x, weight), 5e-4));
    EXPECT_TRUE(close(packed->multiply(x, bias), at::linear(x, weight, bias), 5e-4));
  }
}

TEST(FrozenLinear, EqualsTheMergedWeightsProduct) {
  for_each_case(18, [](Random& random) {
    // Some are deep enough for several blocks, and for threads to share the depth.
    const std::int64_t inputs = between(random, 1, random.below(3) == 0 ? 1100 : 40);
    const std::int64_t outputs = between(random, 3, random.below(3) == 0 ? 600 : 40);
    const std::array types{at::kFloat, at::kBFloat16, at::kHalf};
    const at::Tensor weight = scattered(random, {outputs, inputs}).to(types.at(random.below(3)));
    const at::Tensor bias = random.below(2) == 0 ? scattered(random, {outputs}) : at::Tensor();
    Tensors operands{scattered(random, {between(random, 1, 50), inputs})};
    std::vector<std::int64_t> firsts;
    for (std::int64_t third = 0; third < 3; ++third) {
      if (random.below(2) == 0) continue;
      const std::int64_t rank = between(random, 1, 20);
      firsts.push_back(third * (outputs / 3));
      operands.push_back(scattered(random, {rank, inputs}));
      operands.push_back(scattered(random, {outputs / 3, rank}));
    }
    const auto updates_of = [&](const Tensors& in) {
      std::vector<kernels::LowRank> updates;
      updates.reserve(firsts.size());
      for (std::size_t i = 0; i < firsts.size(); ++i) {
        updates.push_back(
            {in[1 + (2 * i)], in[2 + (2 * i)], firsts[i], 0.5 / (1.0 + static_cast<double>(i))});
      }
      return updates;
    };
    expect_twins(
        random,
        [&](const Tensors& in) {
          return kernels::frozen_linear(in[0], weight, bias, updates_of(in));
        },
        [&](const Tensors& in) {
          const at::Tensor merged = weight.to(at::kDouble);
          for (const auto& [down, up, first, scale] : updates_of(in)) {
            merged.narrow(0, first, up.size(0)).add_(up.mm(down), scale);
          }
          return at::linear(in[0], merged, bias.defined() ? bias.to(at::kDouble) : bias);
        },
        operands);
  });
}

TEST(FrozenLinear, KeepsItsInputOnlyForAnUpdateThatTrains) {
  const at::Tensor leaf = at::ones({3, 8}).requires_grad_();
  const kernels::LowRank update{at::ones({2, 8}).requires_grad_(), at::ones({5, 2})};
  for (const std::size_t count : {0, 1}) {
    at::Tensor x = leaf + 1;
    const c10::weak_intrusive_ptr<c10::StorageImpl> memory = x.storage().getWeakStorageImpl();
    const at::Tensor y = kernels::frozen_linear(x, at::ones({5, 8}), {}, {&update, count});
    x.reset();
    EXPECT_TRUE(y.requires_grad());
    EXPECT_EQ(memory.expired(), count == 0);
  }
}

}  // namespace
}  // namespace sinew::test
