// Products in bf16, fp16 and int8, and weights that are held compactly.

#include <ATen/ATen.h>

#include <cmath>

#include "kernels/matmul.h"
#include "kernels/onednn.h"
#include "kernels/twins.h"
#include "support/support.h"

namespace sinew::test {
namespace {

using kernels::PackedMatrix;
using kernels::simd::Int8Sums;

struct Operands {
  at::Tensor x;
  at::Tensor weight;
  at::Tensor bias;
};

/// Few or many tokens, and now and then sizes that cross the edges of blocks.
Operands random_operands(Random& random) {
  const std::int64_t tokens = between(random, 1, random.below(2) == 0 ? 20 : 70);
  const std::int64_t inputs = between(random, 1, random.below(3) == 0 ? 2300 : 150);
  const std::int64_t outputs = between(random, 1, random.below(3) == 0 ? 400 : 70);
  return {scattered(random, {tokens, inputs}), scattered(random, {outputs, inputs}),
          random.below(2) == 0 ? scattered(random, {outputs}) : at::Tensor()};
}

double relative_error(const at::Tensor& actual, const at::Tensor& expected) {
  return ((actual - expected).norm() / expected.norm()).item<double>();
}

at::Tensor rounded(const at::Tensor& x, Precision precision) {
  return x.detach().to(operand_type(precision)).to(at::kFloat);
}

at::Tensor multiply_in_int8(const Operands& in, Int8Sums sums) {
  return kernels::pack_as_int8(in.weight.contiguous(), kernels::simd::int8_loops(sums))
      ->multiply(kernels::with_dense_rows(in.x), kernels::with_dense_rows(in.bias));
}

class Reduced : public ::testing::Test {
 protected:
  void SetUp() override {
    if (!PackedMatrix::supports(at::ones({1, 1}))) GTEST_SKIP() << "built without Highway";
  }
};

TEST_F(Reduced, SixteenBitProductsRoundBothOperandsAndNothingElse) {
  for_each_case(18, [](Random& random) {
    const auto [x, weight, bias] = random_operands(random);
    for (const Precision precision : {Precision::kBf16, Precision::kFp16}) {
      const at::Tensor expected =
          at::linear(rounded(x, precision), rounded(weight, precision), bias);
      const at::Tensor short_weight = weight.to(operand_type(precision));
      for (const at::Tensor& y : {PackedMatrix(weight, precision).multiply(x, bias),
                                  kernels::linear(x, weight, bias, precision),
                                  kernels::linear(x, short_weight, bias, precision),
                                  kernels::plain::linear(x, weight, bias, precision)}) {
        EXPECT_LT(relative_error(y, expected), 1e-5);
      }
    }
  });
}

TEST_F(Reduced, GradientsAreFloat32ProductsOfRoundedOperands) {
  for_each_case(12, [](Random& random) {
    const Operands in = random_operands(random);
    const Precision precision = random.below(3) == 0 ? Precision::kFp16 : Precision::kBf16;
    const at::Tensor x = in.x.requires_grad_();
    const at::Tensor weight = in.weight.requires_grad_();
    const at::Tensor bias = at::zeros({weight.size(0)}).requires_grad_();
    const at::Tensor grad = scattered(random, {x.size(0), weight.size(0)});
    kernels::linear(x, weight, bias, precision).backward(grad);
    const at::Tensor incoming = rounded(grad, precision);
    EXPECT_LT(relative_error(x.grad(), incoming.mm(rounded(weight, precision))), 1e-5);
    EXPECT_LT(relative_error(weight.grad(), incoming.t().mm(rounded(x, precision))), 1e-5);
    EXPECT_TRUE(close(bias.grad(), grad.sum(0), 1e-4));
  });
}

TEST_F(Reduced, Fp16OverflowsAsTheHardwareDoes) {
  const at::Tensor y =
      PackedMatrix(at::ones({3, 2}), Precision::kFp16).multiply(at::full({1, 2}, 7e4F), {});
  EXPECT_TRUE(y.isinf().all().item<bool>());
}

// The code is the same for float32, which every CPU can run.
TEST_F(Reduced, OneDnnMultipliesInEveryOrientation) {
  Random random(0, "oneDNN");
  const at::ScalarType type = kernels::cpu_has_bf16() ? at::kBFloat16 : at::kFloat;
  const at::Tensor a = scattered(random, {37, 301}).to(type).contiguous();
  const at::Tensor b = scattered(random, {301, 259}).to(type).contiguous();
  const at::Tensor bias = scattered(random, {259}).contiguous();
  if (!kernels::multiply_with_onednn(a, b, {}).defined()) GTEST_SKIP() << "built without oneDNN";
  const at::Tensor expected = a.to(at::kFloat).mm(b.to(at::kFloat)) + bias;
  for (const at::Tensor& left : {a, a.t().contiguous().t()}) {
    for (const at::Tensor& right : {b, b.t().contiguous().t()}) {
      EXPECT_LT(relative_error(kernels::multiply_with_onednn(left, right, bias), expected), 1e-5);
    }
  }
}

TEST_F(Reduced, CompactWeightsChangeNoBit) {
  for_each_case(18, [](Random& random) {
    const auto [x, weight, bias] = random_operands(random);
    const at::Tensor stored = weight.to(random.below(3) == 0 ? at::kHalf : at::kBFloat16);
    const at::Tensor compact = PackedMatrix(stored).multiply(x, bias);
    EXPECT_LT(relative_error(compact, at::linear(x, stored.to(at::kFloat), bias)), 1e-5);
    if (stored.scalar_type() == at::kBFloat16) {
      EXPECT_TRUE(compact.equal(PackedMatrix(stored.to(at::kFloat)).multiply(x, bias)));
    }
    SpeedupOptions options;
    options[Speedup::kCompactWeights] = false;
    const ScopedSpeedups off(options);
    EXPECT_TRUE(compact.equal(PackedMatrix(stored).multiply(x, bias)));
  });
}

TEST_F(Reduced, OneValueThatDoesNotFitKeepsAWeightInFloat32) {
  const at::Tensor weight = at::ones({300, 100});
  weight[299][99] = 1 + 0x1p-20F;
  EXPECT_TRUE(PackedMatrix(weight).multiply(at::eye(100), {}).equal(weight.t()));
}

TEST_F(Reduced, Int8EqualsItsTwinWithAndWithoutVnni) {
  for_each_case(24, [](Random& random) {
    Operands in = random_operands(random);
    if (random.below(2) == 0) in.weight = in.weight.to(at::kBFloat16);
    const at::Tensor y = PackedMatrix(in.weight, Precision::kInt8).multiply(in.x, in.bias);
    // A value that lies halfway between two integers may round either way.
    EXPECT_LT(relative_error(y, kernels::linear(in.x, in.weight, in.bias, Precision::kInt8)), 4e-3);
    EXPECT_LT(relative_error(y, at::linear(in.x, in.weight.to(at::kFloat), in.bias)), 0.03);
    EXPECT_TRUE(y.equal(multiply_in_int8(in, Int8Sums::kAsWithVnni)));
  });
}

// A row times itself or its negative reaches the bound on the 16-bit sums. Few large values of one
// sign reach that on the pairs.
TEST_F(Reduced, Int8NeverSaturates) {
  for_each_case(3, [](Random& random) {
    Tensors rows;
    for (int count = 1; count <= 64; ++count) {
      const at::Tensor ones = (at::arange(64) < count).to(at::kFloat);
      const at::Tensor by_quads = ones.view({16, 4}).t().flatten();
      for (const at::Tensor& row : {ones, by_quads, by_quads * (scattered(random, {64}) + 9)}) {
        rows.insert(rows.end(), {row, -row});
      }
    }
    const at::Tensor x = at::stack(rows);
    const at::Tensor y = multiply_in_int8({x, x}, Int8Sums::kQuickest);
    EXPECT_TRUE(close(y, x.mm(x.t()), 1e-6, 0.06));
    EXPECT_TRUE(y.equal(multiply_in_int8({x, x}, Int8Sums::kAsWithVnni)));
  });
}

TEST_F(Reduced, Int8ConfinesAnOutlierToItsGroupAndKeepsNaN) {
  for_each_case(1, [](Random& random) {
    const at::Tensor x = scattered(random, {8, 4096}).contiguous();
    const at::Tensor weight = scattered(random, {40, 4096});
    x.select(1, 70).fill_(1e4);
    weight.select(1, 70).zero_();
    const PackedMatrix packed(weight, Precision::kInt8);
    // The other 63 values of the group are lost, which are 1/64 of the sum's variance.
    EXPECT_LT(relative_error(packed.multiply(x, {}), at::linear(x, weight)), 0.15);
    x[0].zero_();
    x[1][5] = NAN;
    x[3][40] = NAN;
    x[2][4095] = INFINITY;
    const at::Tensor y = packed.multiply(x, {});
    EXPECT_TRUE(y[0].equal(at::zeros({40})));
    EXPECT_FALSE(y.slice(0, 1, 4).isfinite().any().item<bool>());
    EXPECT_TRUE(y.slice(0, 4).isfinite().all().item<bool>());
  });
}

TEST_F(Reduced, Int8WeightsEqualTheirTwin) {
  for_each_case(24, [](Random& random) {
    Operands in = random_operands(random);
    if (random.below(2) == 0) in.x = in.x.slice(0, 0, between(random, 1, 2));
    in.weight = in.weight.to(std::array{at::kFloat, at::kBFloat16, at::kHalf}.at(random.below(3)));
    const at::Tensor y = PackedMatrix(in.weight, Precision::kInt8Weights).multiply(in.x, in.bias);
    EXPECT_LT(relative_error(y, kernels::linear(in.x, in.weight, in.bias, Precision::kInt8Weights)),
              1e-5);
    EXPECT_LT(relative_error(y, at::linear(in.x, in.weight.to(at::kFloat), in.bias)), 0.02);
  });
}

TEST_F(Reduced, Int8WeightsAreUnharmedByOutliersAndKeepNaN) {
  for_each_case(1, [](Random& random) {
    const at::Tensor x = scattered(random, {8, 4096}).contiguous();
    const at::Tensor weight = scattered(random, {40, 4096}).contiguous();
    x.slice(1, 0, 4096, 500).fill_(1e4);
    weight.slice(1, 0, 4096, 500).zero_();
    const auto product = [&](Precision precision) {
      return PackedMatrix(weight, precision).multiply(x, {});
    };
    EXPECT_GT(relative_error(product(Precision::kInt8), at::linear(x, weight)), 0.2);
    EXPECT_LT(relative_error(product(Precision::kInt8Weights), at::linear(x, weight)), 0.01);
    weight[0].zero_();
    weight[1][5] = NAN;
    weight[2][4095] = INFINITY;
    const at::Tensor y = product(Precision::kInt8Weights).t();
    EXPECT_TRUE(y[0].equal(at::zeros({8})));
    EXPECT_FALSE(y.slice(0, 1, 3).isfinite().any().item<bool>());
    EXPECT_TRUE(y.slice(0, 3).isfinite().all().item<bool>());
  });
}

/// Every run of rows must give what it gives among all of them.
void expect_independent_rows(const at::Tensor& x,
                             const std::function<at::Tensor(const at::Tensor&)>& multiply) {
  const at::Tensor together = multiply(x);
  for (std::int64_t count = 1; count < x.size(0); ++count) {
    for (const std::int64_t first : {std::int64_t{0}, x.size(0) - count}) {
      EXPECT_TRUE(multiply(x.narrow(0, first, count)).equal(together.narrow(0, first, count)))
          << count << " rows from " << first;
    }
  }
}

TEST_F(Reduced, AmongFewRowsNoBitOfOneDependsOnTheOthers) {
  for_each_case(6, [](Random& random) {
    const std::int64_t inputs = between(random, 1, 2300);
    const at::Tensor x = scattered(random, {kernels::kIndependentRows, inputs});
    const at::Tensor weight = scattered(random, {between(random, 1, 300), inputs});
    const at::Tensor bias = scattered(random, {weight.size(0)});
    for (const at::ScalarType stored : {at::kFloat, at::kBFloat16}) {
      for (std::size_t i = 0; i < kPrecisionNames.size(); ++i) {
        SCOPED_TRACE(kPrecisionNames.at(i));
        const PackedMatrix packed(weight.to(stored), static_cast<Precision>(i));
        expect_independent_rows(x, [&](const auto& rows) { return packed.multiply(rows, bias); });
      }
    }
    if (const auto packed = kernels::pack_for_onednn(weight.contiguous())) {
      expect_independent_rows(x, [&](const auto& rows) { return packed->multiply(rows, {}); });
    }
  });
}

TEST(Int8, HasNoGradient) {
  EXPECT_THROW(
      kernels::linear(at::ones({1, 2}), at::ones({2, 2}).requires_grad_(), {}, Precision::kInt8),
      c10::Error);
}

}  // namespace
}  // namespace sinew::test
