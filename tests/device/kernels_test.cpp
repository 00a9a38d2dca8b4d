// The fast paths of a card against the plain twins on the CPU.

#include <ATen/ATen.h>

#include "base/random.h"
#include "device/cards.h"
#include "device/like_ascend.h"
#include "kernels/activation.h"
#include "kernels/attention.h"
#include "kernels/attention_probes.h"
#include "kernels/norm.h"
#include "kernels/residual_norm.h"
#include "kernels/rope.h"

namespace sinew::test {
namespace {

using Operands = std::vector<at::Tensor>;
using Computation = std::function<at::Tensor(const Operands&)>;

constexpr double kEps = 1e-6;

at::Tensor normal(Random& random, at::IntArrayRef sizes, at::ScalarType type = at::kFloat) {
  const at::Tensor values = at::empty(sizes);
  random.fill_normal({values.mutable_data_ptr<float>(), static_cast<std::size_t>(values.numel())});
  return values.to(type);
}

/// On `device`, as columns of a wider matrix of NaN, at an offset that may not be aligned.
at::Tensor among_columns(const at::Tensor& values, c10::Device device, Random& random) {
  if (values.dim() == 1) return values.to(device);
  const std::int64_t offset = std::array{0, 8, 3}.at(random.below(3));
  const at::Tensor gap = at::full({values.size(0), offset}, NAN, values.options());
  const at::Tensor wide = at::cat({gap, values.flatten(1), gap}, 1).to(device);
  return wide.narrow(1, offset, wide.size(1) - (2 * offset)).view(values.sizes());
}

double tolerance_of(at::ScalarType type) {
  if (type == at::kFloat) return 2e-5;
  return type == at::kHalf ? 3e-3 : 2e-2;
}

class CardKernels : public CardTest {
 protected:
  /// Runs `check` on `cases` seeded streams for each type of a product's result.
  void for_each_type(int cases, const std::function<void(at::ScalarType)>& check) {
    for (const at::ScalarType type : {at::kFloat, at::kBFloat16, at::kHalf}) {
      if (type == at::kBFloat16 && !has_bf16()) continue;
      for (int index = 0; index < cases && !HasFailure(); ++index) {
        SCOPED_TRACE(fmt::format("{}, case {}", c10::toString(type), index));
        random_ = Random(index, "card kernels");
        tolerance_ = tolerance_of(type);
        index_ = index;
        check(type);
      }
    }
  }

  /// From less than a warp's share to more than a block takes in one pass.
  [[nodiscard]] std::int64_t width() const { return std::array{16, 272, 2304}.at(index_ % 3); }

  /// Compares results, with and without autograd, and gradients. Returns the kernels launched.
  std::int64_t expect_twins(const Computation& fast, const Computation& plain,
                            const Operands& inputs) {
    Operands on_card;
    Operands exact;
    for (const at::Tensor& input : inputs) {
      on_card.push_back(among_columns(input, device(), random_).requires_grad_());
      exact.push_back(input.to(at::kDouble).requires_grad_());
    }
    const at::Tensor expected = plain(exact);
    const at::Tensor grad = normal(random_, expected.sizes());
    expected.backward(grad.to(at::kDouble));
    const at::Tensor grad_on_card = among_columns(grad, device(), random_);

    at::Tensor result;
    at::Tensor inferred;
    const CardCounts counts = count([&] {
      result = fast(on_card);
      result.backward(grad_on_card.type_as(result));
      const at::NoGradGuard no_gradients;
      inferred = fast(on_card);
    });
    EXPECT_EQ(counts.waits, 0);
    expect_near(result, expected, "the result");
    expect_near(inferred, expected, "the result without autograd");
    for (std::size_t i = 0; i < inputs.size(); ++i) {
      expect_near(on_card[i].grad(), exact[i].grad(), fmt::format("gradient {}", i));
    }
    return counts.kernels;
  }

  /// As `expect_twins`, for an operator that must run as kernels of ours.
  void expect_fused(const Computation& fast, const Computation& plain, const Operands& inputs) {
    const std::int64_t kernels = expect_twins(fast, plain, inputs);
    EXPECT_TRUE(!is_simulated() || kernels >= 3) << kernels;
  }

  void expect_near(const at::Tensor& actual, const at::Tensor& expected,
                   const std::string& what) const {
    ASSERT_TRUE(actual.defined()) << what;
    const double largest = std::max(1.0, expected.abs().max().item<double>());
    EXPECT_TRUE(close(actual.cpu(), expected, tolerance_ * largest)) << what;
  }

  Random random_{0, ""};
  int index_ = 0;
  double tolerance_ = 0;
};

TEST_P(CardKernels, Norms) {
  for_each_type(3, [&](at::ScalarType type) {
    const at::Tensor x = normal(random_, {index_ == 0 ? 75 : 3, width()}, type) + 2;
    const at::Tensor weight = normal(random_, {width()});
    expect_fused(
        [](const Operands& in) { return kernels::layer_norm(in[0], in[1], in[2], kEps); },
        [](const Operands& in) { return kernels::plain::layer_norm(in[0], in[1], in[2], kEps); },
        {x, weight, normal(random_, {width()})});
    expect_fused([](const Operands& in) { return kernels::rms_norm(in[0], in[1], kEps); },
                 [](const Operands& in) { return kernels::plain::rms_norm(in[0], in[1], kEps); },
                 {x, weight});
    expect_fused(
        [](const Operands& in) { return kernels::scaled_rms_norm(in[0], in[1], kEps); },
        [](const Operands& in) { return kernels::plain::scaled_rms_norm(in[0], in[1], kEps); },
        {x, weight});
  });
}

TEST_P(CardKernels, ModulatedNormAndResidual) {
  for_each_type(3, [&](at::ScalarType type) {
    const std::int64_t groups = 3 - index_;
    const at::Tensor x = normal(random_, {groups * (index_ == 0 ? 37 : 2), width()});
    const auto modulation = [&] { return normal(random_, {groups, width()}, type); };
    expect_fused(
        [](const Operands& in) { return kernels::adaptive_rms_norm(in[0], in[1], in[2], kEps); },
        [](const Operands& in) {
          return kernels::plain::adaptive_rms_norm(in[0], in[1], in[2], kEps);
        },
        {x, modulation(), modulation()});
    expect_fused(
        [](const Operands& in) { return kernels::gated_residual(in[0], in[1], in[2]); },
        [](const Operands& in) { return kernels::plain::gated_residual(in[0], in[1], in[2]); },
        {x, normal(random_, x.sizes(), type), modulation()});
  });
}

TEST_P(CardKernels, AResidualAndItsNormAreOneKernelThatGivesTheProductsType) {
  for_each_type(2, [&](at::ScalarType type) {
    const Precision precision = type == at::kFloat  ? Precision::kFp32
                                : type == at::kHalf ? Precision::kFp16
                                                    : Precision::kBf16;
    const auto fast = [&](const Operands& in) {
      kernels::NormedSum result;
      const CardCounts counts = count([&] {
        result = kernels::add_and_norm(
            in[0], in[1], in[2], {kernels::NormKind::kAdaptiveRms, in[3], in[4], kEps, precision});
      });
      EXPECT_TRUE(!is_simulated() || at::GradMode::is_enabled() || counts.kernels == 1);
      EXPECT_EQ(result.sum.scalar_type(), at::kFloat);
      EXPECT_EQ(result.normed.scalar_type(), type);
      return at::cat({result.sum, result.normed.to(at::kFloat)});
    };
    const auto plain = [](const Operands& in) {
      const at::Tensor sum = kernels::plain::gated_residual(in[0], in[1], in[2]);
      return at::cat({sum, kernels::plain::adaptive_rms_norm(sum, in[3], in[4], kEps)});
    };
    expect_fused(fast, plain,
                 {normal(random_, {6, width()}), normal(random_, {6, width()}, type),
                  normal(random_, {3, width()}), normal(random_, {2, width()}),
                  normal(random_, {2, width()})});
  });
}

TEST_P(CardKernels, Activations) {
  for_each_type(2, [&](at::ScalarType type) {
    const at::Tensor x = normal(random_, {5, width()}, type) * (index_ == 0 ? 30 : 2);
    for (const auto& [fast, plain] : {std::pair{&kernels::gelu, &kernels::plain::gelu},
                                      {&kernels::gelu_tanh, &kernels::plain::gelu_tanh},
                                      {&kernels::gated_gelu_tanh, &kernels::plain::gated_gelu_tanh},
                                      {&kernels::gated_silu, &kernels::plain::gated_silu}}) {
      expect_fused([f = fast](const Operands& in) { return f(in[0]); },
                   [f = plain](const Operands& in) { return f(in[0]); }, {x});
    }
  });
}

TEST_P(CardKernels, Rope) {
  for_each_type(2, [&](at::ScalarType type) {
    const std::int64_t head_dim = index_ == 0 ? 16 : 256;
    const at::Tensor positions = at::arange(7) * 5;
    const auto table = kernels::make_rope_table(positions, head_dim, 1e4);
    const auto on_card = kernels::make_rope_table(positions.to(device()), head_dim, 1e4);
    expect_fused([&](const Operands& in) { return kernels::apply_rope(in[0], on_card); },
                 [&](const Operands& in) { return kernels::plain::apply_rope(in[0], table); },
                 {normal(random_, {7, 3, head_dim}, type)});
  });
}

TEST_P(CardKernels, RowsThatAreNotWholePacksTakeTheTwin) {
  tolerance_ = tolerance_of(at::kFloat);
  const auto norm = [](const Operands& in) { return kernels::rms_norm(in[0], in[1], kEps); };
  EXPECT_EQ(expect_twins(norm, norm, {normal(random_, {3, 12}), normal(random_, {12})}), 0);
  const auto gated = [](const Operands& in) { return kernels::gated_silu(in[0]); };
  EXPECT_EQ(expect_twins(gated, gated, {normal(random_, {3, 24})}), 0);
}

/// Each of its features is one bit of a case's number.
class AttentionCase {
 public:
  static constexpr int kCount = 32;

  AttentionCase(int bits, Random& random, c10::Device device)
      : is_ragged_(bits % 2 == 1), is_masked_(bits / 2 % 2 == 1), kind_(bits / 4 % 4) {
    own_ = draw(4, random);
    context_ = draw(bits / 16 == 0 ? 4 : 2, random);
    own_on_card_ = moved(own_, device);
    context_on_card_ = moved(context_, device);
  }

  [[nodiscard]] std::int64_t own_rows() const { return own_.starts.back(); }
  [[nodiscard]] std::int64_t context_rows() const { return context_.starts.back(); }

  /// Of the queries, their own keys and values, and the context's. Whatever a kind of attention
  /// does not read is given a gradient of zero.
  at::Tensor operator()(const Operands& in) const {
    const bool is_twin = in[0].is_cpu();
    const kernels::KeyValues own{in[1], in[2], is_twin ? own_ : own_on_card_};
    const kernels::KeyValues context{in[3], in[4], is_twin ? context_ : context_on_card_};
    const at::Tensor zero = 0 * (in[1].sum() + in[2].sum() + in[3].sum() + in[4].sum());
    if (kind_ == 0) return kernels::attention(in[0], own) + zero;
    if (kind_ == 1) return kernels::attention(in[0], own, &context) + zero;
    if (kind_ == 2) return kernels::causal_attention(in[0], own, &context) + zero;
    return kernels::cross_attention(in[0], own.sequences, context) + zero;
  }

 private:
  [[nodiscard]] kernels::Sequences draw(std::int64_t count, Random& random) const {
    kernels::Sequences sequences{.starts = {0}};
    const std::int64_t usual = 2 + random.below(9);
    for (std::int64_t i = 0; i < count; ++i) {
      sequences.starts.push_back(sequences.starts.back() + usual + (is_ragged_ ? i % 3 : 0));
    }
    if (!is_masked_) return sequences;
    sequences.valid = normal(random, {sequences.starts.back()}) > -0.5;
    for (std::int64_t i = 0; i < count; ++i) sequences.valid[sequences.starts[i]] = true;
    return sequences;
  }

  static kernels::Sequences moved(const kernels::Sequences& sequences, c10::Device device) {
    return {sequences.starts,
            sequences.valid.defined() ? sequences.valid.to(device) : at::Tensor()};
  }

  bool is_ragged_;
  bool is_masked_;
  int kind_;
  kernels::Sequences own_;
  kernels::Sequences context_;
  kernels::Sequences own_on_card_;
  kernels::Sequences context_on_card_;
};

TEST_P(CardKernels, AttentionOfEveryKind) {
  std::int64_t kernels = 0;
  for_each_type(AttentionCase::kCount, [&](at::ScalarType type) {
    const AttentionCase attention(index_, random_, device());
    // Those of SigLIP, SmolVLA and Gemma, and one that no fused kernel takes.
    constexpr std::array<std::array<std::int64_t, 3>, 4> kHeads{
        {{2, 2, 72}, {6, 2, 64}, {2, 1, 256}, {2, 1, 6}}};
    const auto [heads, key_heads, head_dim] =
        kHeads.at((index_ + (index_ / 4) + (index_ / 16)) % 4);
    Operands inputs{normal(random_, {attention.own_rows(), heads, head_dim}, type)};
    for (const std::int64_t rows : {attention.own_rows(), attention.context_rows()}) {
      inputs.push_back(normal(random_, {rows, key_heads, head_dim}, type));
      inputs.push_back(normal(random_, {rows, key_heads, head_dim}, type));
    }
    kernels += expect_twins(attention, attention, inputs);
  });
  EXPECT_TRUE(!is_simulated() || kernels > 0);
}

TEST_P(CardKernels, AscendsAttentionOfEveryKind) {
  if (!is_simulated()) GTEST_SKIP() << "only the simulated card can be like Ascend's";
  const LikeAscend ascend;
  tolerance_ = tolerance_of(at::kHalf);
  for (int bits = 0; bits < AttentionCase::kCount; ++bits) {
    const AttentionCase attention(bits, random_, device());
    Operands inputs{normal(random_, {attention.own_rows(), 6, 16}, at::kHalf)};
    for (const std::int64_t rows : {attention.own_rows(), attention.context_rows()}) {
      inputs.push_back(normal(random_, {rows, 2, 16}, at::kHalf));
      inputs.push_back(normal(random_, {rows, 2, 16}, at::kHalf));
    }
    for (const bool has_gradients : {false, true}) {
      const at::AutoGradMode mode(has_gradients);
      kernels::attends_rightly(kernels::AttentionKernel::kAscend, inputs[0].to(device()));
    }
    const std::int64_t before = LikeAscend::calls();
    expect_twins(attention, attention, inputs);
    EXPECT_EQ(LikeAscend::calls() - before, 2) << bits;
  }
}

ON_BOTH_CARDS(CardKernels);

}  // namespace
}  // namespace sinew::test
