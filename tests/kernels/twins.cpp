#include "kernels/twins.h"

#include <ATen/ATen.h>
#include <ATen/Parallel.h>

#include <limits>

#include "support/support.h"

namespace sinew::test {
namespace {

/// The result, then the gradient of each defined input.
Tensors result_and_gradients(const Operator& function, const Tensors& inputs,
                             const at::Tensor& grad, at::ScalarType dtype) {
  Tensors leaves;
  for (const at::Tensor& input : inputs) {
    leaves.push_back(input.defined() ? input.detach().to(dtype).requires_grad_() : input);
  }
  const at::Tensor result = function(leaves);
  result.backward(grad.to(dtype));
  Tensors all{result.detach()};
  for (const at::Tensor& leaf : leaves) {
    if (leaf.defined()) all.push_back(leaf.grad());
  }
  return all;
}

}  // namespace

void for_each_case(int count, const std::function<void(Random&)>& check) {
  const int threads = at::get_num_threads();
  for_each_instruction_set([&] {
    for (int index = 0; index < count && !::testing::Test::HasFailure(); ++index) {
      SCOPED_TRACE(fmt::format("case {}", index));
      at::set_num_threads(1 + (3 * index / count));
      Random random(index, ::testing::UnitTest::GetInstance()->current_test_info()->name());
      check(random);
    }
  });
  at::set_num_threads(threads);
}

std::int64_t between(Random& random, std::int64_t low, std::int64_t high) {
  return low + random.below(high - low + 1);
}

at::Tensor scattered(Random& random, at::IntArrayRef sizes) {
  at::Tensor values = at::empty(sizes);
  random.fill_normal({values.mutable_data_ptr<float>(), static_cast<std::size_t>(values.numel())});
  const std::int64_t layout = random.below(5);
  if (layout == 0) return values;
  constexpr float kGap = std::numeric_limits<float>::quiet_NaN();
  if (layout == 1) return at::stack({values, at::full_like(values, kGap)}, -1).select(-1, 0);
  if (sizes.size() == 1) return values;
  const at::Tensor gap = at::full({sizes[0], between(random, 1, 9)}, kGap);
  const at::Tensor rows = values.flatten(1);
  return at::cat({gap, rows, gap}, 1).narrow(1, gap.size(1), rows.size(1)).view(sizes);
}

void expect_twins(Random& random, const Operator& fast, const Operator& plain,
                  const Tensors& inputs, double tolerance) {
  const at::Tensor result = fast(inputs);
  EXPECT_FALSE(result.requires_grad());
  const at::Tensor grad = scattered(random, result.sizes());
  const Tensors actual = result_and_gradients(fast, inputs, grad, at::kFloat);
  const Tensors again = result_and_gradients(fast, inputs, grad, at::kFloat);
  const Tensors expected = result_and_gradients(plain, inputs, grad, at::kDouble);
  EXPECT_TRUE(result.equal(actual[0]));
  for (std::size_t i = 0; i < expected.size(); ++i) {
    SCOPED_TRACE(i == 0 ? "result" : fmt::format("gradient {}", i - 1));
    const double largest = std::max(1.0, expected[i].abs().max().item<double>());
    EXPECT_TRUE(close(actual[i].to(at::kDouble), expected[i], tolerance * largest));
    EXPECT_TRUE(actual[i].equal(again[i]));
  }
}

}  // namespace sinew::test
