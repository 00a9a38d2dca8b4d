#include "kernels/optimizer.h"

#include <ATen/ATen.h>

#include "kernels/twins.h"
#include "support/support.h"

namespace sinew::test {
namespace {

TEST(Optimizer, AdamWEqualsItsTwinAndPyTorchsFusedStep) {
  for_each_case(9, [](Random& random) {
    const std::vector<std::int64_t> sizes{between(random, 1, 300), between(random, 1, 200)};
    const at::Tensor start = scattered(random, sizes).contiguous();
    const auto new_state = [&] {
      return Tensors{start.clone(), at::zeros(sizes), at::zeros(sizes)};
    };
    const Tensors fast = new_state();
    const Tensors plain = new_state();
    const Tensors pytorch = new_state();
    kernels::AdamWStep step{.lr = 0.01,
                            .beta1 = 0.9,
                            .beta2 = 0.95,
                            .eps = 1e-3,
                            .weight_decay = 0.1,
                            .grad_scale = 0.3};
    for (; step.step <= 3; ++step.step) {
      const at::Tensor grad = scattered(random, sizes);
      kernels::adamw_update(fast[0], grad, fast[1], fast[2], step);
      kernels::plain::adamw_update(plain[0], grad, plain[1], plain[2], step);
      at::_fused_adamw_({pytorch[0]}, {grad.contiguous() * step.grad_scale}, {pytorch[1]},
                        {pytorch[2]}, {}, {at::scalar_tensor(step.step)}, step.lr, step.beta1,
                        step.beta2, step.weight_decay, step.eps, false, false);
    }
    for (std::size_t i = 0; i < fast.size(); ++i) {
      EXPECT_TRUE(close(fast[i], pytorch[i], 1e-7, 1e-6));
      EXPECT_TRUE(close(plain[i], pytorch[i], 1e-7, 1e-6));
    }
  });
}

TEST(Optimizer, SquaredNormSumsEveryTensor) {
  for_each_case(9, [](Random& random) {
    const Tensors tensors{scattered(random, {between(random, 1, 40)}), at::Tensor(),
                          scattered(random, {between(random, 1, 700), 301})};
    const auto expected =
        at::cat({tensors[0], tensors[2].flatten()}).to(at::kDouble).square().sum().item<double>();
    EXPECT_NEAR(kernels::squared_norm(tensors), expected, 1e-6 * expected);
    EXPECT_NEAR(kernels::plain::squared_norm(tensors), expected, 1e-4 * expected);
  });
  EXPECT_EQ(kernels::squared_norm({}), 0);
}

TEST(Optimizer, OrthogonalizeEqualsItsTwinAndLeavesItsInput) {
  for_each_case(15, [](Random& random) {
    const at::Tensor matrix = scattered(random, {between(random, 1, 150), between(random, 1, 150)});
    const at::Tensor expected = kernels::plain::orthogonalize(matrix);
    const at::Tensor before = matrix.clone();
    EXPECT_TRUE(close(kernels::orthogonalize(matrix), expected, 5e-5));
    EXPECT_TRUE(matrix.equal(before));
  });
}

TEST(Optimizer, OrthogonalizeBringsSingularValuesNearOne) {
  Random random(0, "singular values");
  const at::Tensor values = at::linalg_svdvals(kernels::orthogonalize(scattered(random, {90, 20})));
  EXPECT_GT(values.min().item<double>(), 0.65);
  EXPECT_LT(values.max().item<double>(), 1.25);
  EXPECT_TRUE(close(kernels::orthogonalize(at::zeros({3, 2})), at::zeros({3, 2}), 0));
}

}  // namespace
}  // namespace sinew::test
