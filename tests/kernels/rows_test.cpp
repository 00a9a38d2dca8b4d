// The operators that work on one token at a time: norms, activations and RoPE.

#include <ATen/ATen.h>

#include <cmath>

#include "kernels/activation.h"
#include "kernels/norm.h"
#include "kernels/rope.h"
#include "kernels/twins.h"
#include "support/support.h"

namespace sinew::test {
namespace {

namespace plain = kernels::plain;

constexpr int kRowCases = 18;
constexpr double kNormEps = 1e-2;

std::int64_t token_count(Random& random) {
  return between(random, 1, random.below(2) == 0 ? 9 : 500);
}

TEST(Norm, LayerNormEqualsItsTwin) {
  for_each_case(kRowCases, [](Random& random) {
    const std::int64_t width = between(random, 1, 150);
    expect_twins(
        random,
        [](const Tensors& in) { return kernels::layer_norm(in[0], in[1], in[2], kNormEps); },
        [](const Tensors& in) { return plain::layer_norm(in[0], in[1], in[2], kNormEps); },
        {scattered(random, {token_count(random), width}).add_(3), scattered(random, {width}),
         scattered(random, {width})});
  });
}

TEST(Norm, RmsNormEqualsItsTwin) {
  for_each_case(kRowCases, [](Random& random) {
    const std::int64_t width = between(random, 1, 150);
    expect_twins(
        random, [](const Tensors& in) { return kernels::rms_norm(in[0], in[1], kNormEps); },
        [](const Tensors& in) { return plain::rms_norm(in[0], in[1], kNormEps); },
        {scattered(random, {token_count(random), width}), scattered(random, {width})});
    expect_twins(
        random, [](const Tensors& in) { return kernels::scaled_rms_norm(in[0], in[1], kNormEps); },
        [](const Tensors& in) { return plain::rms_norm(in[0], in[1] - 1, kNormEps); },
        {scattered(random, {token_count(random), width}), scattered(random, {width})});
  });
}

TEST(Norm, ModulatedOperatorsEqualTheirTwins) {
  for_each_case(2 * kRowCases, [](Random& random) {
    const std::int64_t width = between(random, 1, 150);
    const std::int64_t groups = between(random, 1, random.below(2) == 0 ? 2 : 9);
    const std::int64_t rows = groups * token_count(random);
    const at::Tensor x = scattered(random, {rows, width});
    const at::Tensor modulation = scattered(random, {groups, width});
    expect_twins(
        random,
        [](const Tensors& in) { return kernels::adaptive_rms_norm(in[0], in[1], in[2], kNormEps); },
        [](const Tensors& in) { return plain::adaptive_rms_norm(in[0], in[1], in[2], kNormEps); },
        {x, modulation, scattered(random, {groups, width})});
    expect_twins(
        random, [](const Tensors& in) { return kernels::gated_residual(in[0], in[1], in[2]); },
        [](const Tensors& in) { return plain::gated_residual(in[0], in[1], in[2]); },
        {x, scattered(random, {rows, width}), modulation});
  });
}

TEST(Norm, RefusesAModulationThatDoesNotDivideTheRows) {
  const at::Tensor x = at::ones({5, 4});
  EXPECT_THROW(kernels::gated_residual(x, x, at::ones({2, 4})), c10::Error);
}

TEST(Activation, EqualsItsTwin) {
  for_each_case(kRowCases, [](Random& random) {
    const at::Tensor x =
        scattered(random, {token_count(random), 2 * between(random, 1, 90)}).mul_(3);
    expect_twins(
        random, [](const Tensors& in) { return kernels::gelu(in[0]); },
        [](const Tensors& in) { return plain::gelu(in[0]); }, {x}, 1e-6);
    expect_twins(
        random, [](const Tensors& in) { return kernels::gelu_tanh(in[0]); },
        [](const Tensors& in) { return plain::gelu_tanh(in[0]); }, {x}, 1e-6);
    expect_twins(
        random, [](const Tensors& in) { return kernels::gated_gelu_tanh(in[0]); },
        [](const Tensors& in) { return plain::gated_gelu_tanh(in[0]); }, {x}, 1e-6);
    expect_twins(
        random, [](const Tensors& in) { return kernels::gated_silu(in[0]); },
        [](const Tensors& in) { return plain::gated_silu(in[0]); }, {x}, 1e-6);
  });
}

TEST(Activation, IsAccurateOverTheWholeRangeAndKeepsNaN) {
  for_each_instruction_set([] {
    const at::Tensor magnitudes = at::logspace(-20, 15, 20001);
    for (const auto& [fast, twin] :
         {std::pair{&kernels::gelu, &plain::gelu}, {&kernels::gelu_tanh, &plain::gelu_tanh}}) {
      const at::Tensor x = at::stack({magnitudes, -magnitudes}).requires_grad_();
      const at::Tensor exact = x.detach().to(at::kDouble).requires_grad_();
      const at::Tensor y = fast(x);
      y.sum().backward();
      twin(exact).sum().backward();
      EXPECT_TRUE(close(y.to(at::kDouble), twin(exact), 1e-7, 4e-7));
      EXPECT_TRUE(close(x.grad().to(at::kDouble), exact.grad(), 1e-6));
      EXPECT_TRUE(fast(at::full({1, 19}, NAN)).isnan().all().item<bool>());
    }
  });
}

TEST(Rope, EqualsItsTwin) {
  for_each_case(kRowCases, [](Random& random) {
    const std::int64_t tokens = token_count(random);
    const std::int64_t head_dim = 2 * between(random, 1, 40);
    const kernels::RopeTable table =
        kernels::make_rope_table(at::tensor(random.permutation(tokens)), head_dim, 1e4);
    expect_twins(
        random, [&](const Tensors& in) { return kernels::apply_rope(in[0], table); },
        [&](const Tensors& in) { return plain::apply_rope(in[0], table); },
        {scattered(random, {tokens, between(random, 1, 8), head_dim})});
  });
}

TEST(Rope, TurnsEachPairOfHalvesByItsOwnAngle) {
  const kernels::RopeTable table = kernels::make_rope_table(at::full({1}, 3, at::kLong), 4, 100);
  const at::Tensor x = at::tensor({1.0F, 0.0F, 0.0F, 1.0F}).view({1, 1, 4});
  const at::Tensor expected =
      at::tensor({std::cos(3.0F), -std::sin(0.3F), std::sin(3.0F), std::cos(0.3F)});
  EXPECT_TRUE(close(kernels::apply_rope(x, table).flatten(), expected, 1e-6));
}

}  // namespace
}  // namespace sinew::test
