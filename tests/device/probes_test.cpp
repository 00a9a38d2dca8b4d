// Capabilities are found by trying, and no card needs float64.

#include "device/probes.h"

#include <ATen/ATen.h>
#include <c10/core/impl/FakeGuardImpl.h>
#include <c10/util/ScopeExit.h>

#include "base/speedup_record.h"
#include "device/cards.h"
#include "device/like_ascend.h"
#include "kernels/ascend.h"
#include "kernels/attention.h"
#include "kernels/attention_probes.h"
#include "kernels/optimizer.h"
#include "layers/precision.h"
#include "policies/flow.h"
#include "policies/pi05/pictures.h"

namespace sinew::test {
namespace {

using Fault = LikeAscend::Fault;
using Status = ProbeResult::Status;

class CardProbes : public CardTest {};

TEST_P(CardProbes, AllPassOnASoundCard) {
  for (const at::ScalarType type : {at::kFloat, at::kHalf, at::kBFloat16}) {
    if (type == at::kBFloat16 && !has_bf16()) continue;
    EXPECT_TRUE(computes_in(device(), type));
    for (const auto& [name, computation] : operator_probes()) {
      EXPECT_EQ(probe(device(), type, Pass::kBackward, computation).detail, "") << name << type;
    }
    EXPECT_EQ(kernels::probe_attention(kernels::AttentionKernel::kLibTorch, device(), type,
                                       Pass::kBackward)
                  .detail,
              "");
  }
  EXPECT_TRUE(kernels::has_fused_adam(device(), /*is_decoupled=*/true));
  EXPECT_TRUE(kernels::has_fused_adam(device(), /*is_decoupled=*/false));
}

TEST_P(CardProbes, TellWrongNumbersFromErrors) {
  const auto status_of = [&](Pass pass, const std::function<at::Tensor(const at::Tensor&)>& spoil) {
    return probe(device(), at::kFloat, pass,
                 [&](sinew::Operands& operands) {
                   const at::Tensor x = operands({4, 8});
                   return operands.is_reference() ? x * 1 : spoil(x);
                 })
        .status;
  };
  const auto steeper = [](const at::Tensor& x) { return (2 * x) - x.detach(); };
  EXPECT_EQ(status_of(Pass::kForward, steeper), Status::kPassed);
  EXPECT_EQ(status_of(Pass::kBackward, steeper), Status::kWrong);
  EXPECT_EQ(status_of(Pass::kForward, [](const auto& x) { return x * 1.01; }), Status::kWrong);
  EXPECT_EQ(status_of(Pass::kForward, [](const auto& x) { return x * NAN; }), Status::kWrong);
  EXPECT_EQ(status_of(Pass::kForward, [](const auto& x) { return x.t(); }), Status::kWrong);
  EXPECT_EQ(status_of(Pass::kForward, [](const auto& x) { return x.mm(x); }), Status::kRaised);
}

TEST_P(CardProbes, TimesAreEmbeddedInFloat32AsInFloat64) {
  const at::Tensor times = at::linspace(0.001, 1, 997);
  EXPECT_TRUE(close(embed_time(times.to(device()), 1024, 4e-3, 4).cpu(),
                    embed_time(times, 1024, 4e-3, 4), 3e-6));
}

TEST_P(CardProbes, PicturesAreResizedLikePillowsAsOnTheCpu) {
  const at::Tensor pictures =
      (at::arange(3 * 90 * 120).square() % 251).to(at::kByte).view({1, 3, 90, 120});
  const auto fitted = [&](c10::Device where) {
    return pi05::fit_pictures(pictures.to(where), 28, {.antialias = true}).cpu();
  };
  EXPECT_TRUE(close(fitted(device()), fitted(c10::kCPU), 1e-6));
}

ON_BOTH_CARDS(CardProbes);

TEST(ProbeThread, IsOnTheCardThatIsProbed) {
  // The simulated device has only one card.
  const c10::impl::FakeGuardImpl<c10::kXLA> cards;
  auto& entry = c10::impl::device_guard_impl_registry.at(static_cast<std::size_t>(c10::kXLA));
  const auto restore =
      c10::make_scope_exit([&entry, earlier = entry.exchange(&cards)] { entry = earlier; });
  c10::DeviceIndex current = -1;
  RememberedProbes("Nothing").passes({c10::kXLA, 3}, at::kFloat, Pass::kForward, [&] {
    current = cards.getDevice().index();
    return ProbeResult();
  });
  EXPECT_EQ(current, 3);
}

class AscendOperators : public CardTest {
 protected:
  /// Checks causal attention against the CPU's, and tells whether Ascend's kernel computed it.
  bool attends_by_kernel(at::ScalarType type = at::kHalf, const SpeedupOptions& speedups = {}) {
    const ScopedSpeedups chosen(speedups);
    const kernels::Sequences sequences{.starts = {0, 3, 8}};
    const at::Tensor x = at::arange(8 * 2 * 16).sin().view({8, 2, 16});
    const at::Tensor on_card = x.to(type).to(device());
    EXPECT_TRUE(close(kernels::causal_attention(on_card, {on_card, on_card, sequences}).cpu(),
                      kernels::plain::causal_attention(x, {x, x, sequences}), 5e-3));
    return notes_on(Speedup::kNpuAttention).is_applied;
  }
};

TEST_P(AscendOperators, AreUsedOnceAProbeHasMatched) {
  EXPECT_FALSE(attends_by_kernel());
  EXPECT_FALSE(kernels::ascend::takes_grouped_products(device()));
  const LikeAscend ascend;
  EXPECT_TRUE(attends_by_kernel());
  EXPECT_TRUE(attends_by_kernel());
  EXPECT_EQ(LikeAscend::calls(), 3);
  EXPECT_FALSE(attends_by_kernel(at::kFloat));
  SpeedupOptions without;
  without[Speedup::kNpuAttention] = false;
  EXPECT_FALSE(attends_by_kernel(at::kHalf, without));
  EXPECT_TRUE(kernels::ascend::takes_grouped_products(device()));
}

TEST_P(AscendOperators, StepAsideIfTheyRaiseOrAreWrong) {
  for (const Fault fault : {Fault::kRaises, Fault::kWrongNumbers}) {
    const LikeAscend ascend(fault);
    EXPECT_FALSE(attends_by_kernel());
    SpeedupOptions named;
    named[Speedup::kNpuGroupedMatmul] = true;
    const ScopedSpeedups chosen(named);
    EXPECT_FALSE(kernels::ascend::takes_grouped_products(device()));
    EXPECT_TRUE(fails_with(require_named_speedups, {"npu_grouped_matmul", "probe"}));
  }
}

TEST_P(AscendOperators, AWrongBackwardPassLeavesAttentionToInference) {
  const LikeAscend ascend(Fault::kWrongGradients);
  EXPECT_FALSE(attends_by_kernel());
  const at::NoGradGuard no_gradients;
  EXPECT_TRUE(attends_by_kernel());
}

TEST_P(AscendOperators, MatricesAreOrthogonalizedTogetherAsAlone) {
  const LikeAscend ascend;
  std::vector<at::Tensor> matrices;
  for (const auto& [rows, columns] : {std::pair(8, 24), std::pair(40, 16), std::pair(12, 12)}) {
    matrices.push_back(
        at::arange(rows * columns).square().sin().view({rows, columns}).to(device()));
  }
  const std::vector<at::Tensor> together = kernels::orthogonalize_together(matrices);
  EXPECT_EQ(LikeAscend::calls(), 15);
  for (std::size_t i = 0; i < matrices.size(); ++i) {
    EXPECT_TRUE(close(together[i].cpu(), kernels::plain::orthogonalize(matrices[i].cpu()), 1e-5));
  }
}

TEST_P(AscendOperators, ATypeThatTheCardLacksIsNotChosen) {
  EXPECT_TRUE(contains(probe_type(device(), at::kDouble).detail, {"no float64"}));
  const LikeAscend ascend;
  torch::Library products(torch::Library::IMPL, "aten", c10::DispatchKey::PrivateUse1, "", 0);
  products.impl("add.Tensor", [](const at::Tensor& x, const at::Tensor& y, const at::Scalar& by) {
    TORCH_CHECK(x.scalar_type() != at::kBFloat16, "not implemented for DT_BFLOAT16");
    return x.clone().add_(y, by);
  });
  const Arithmetic arithmetic = Arithmetic::of(device());
  EXPECT_FALSE(arithmetic.has_bf16);
  EXPECT_TRUE(arithmetic.has_fp16);
}

INSTANTIATE_TEST_SUITE_P(Card, AscendOperators, ::testing::Values(CardKind::kSimulated),
                         name_of_kind);

}  // namespace
}  // namespace sinew::test
