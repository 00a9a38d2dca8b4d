// OpenVLA on a card against the same policy on the CPU, which other tests hold to its reference.

#include <ATen/ATen.h>

#include "bench/workload.h"
#include "device/cards.h"
#include "device/runtime.h"
#include "policies/openvla/policy.h"
#include "support/tiny_pi05.h"
#include "train/learner.h"

namespace sinew::test {
namespace {

/// A tiny one with random weights, and a batch of prompts that differ in length.
struct TinyOpenVla {
  TinyOpenVla(const char* variant, PolicyUse use, c10::Device device, const char* precision,
              bool has_speedups = true) {
    start_runtime({.threads = 1, .precision = precision, .opt = {.all = has_speedups}});
    Workload workload = make_workload({.policy = {.type = "openvla",
                                                  .size = "tiny",
                                                  .device = device.str(),
                                                  .settings = {{"variant", variant}}},
                                       .batch_size = 2},
                                      use);
    policy = workload.plan->build(use, 0);
    EXPECT_EQ(policy->parameters().placement().device, device);
    batch = std::move(workload.batch);
    batch.task[1] = "the cube";
  }

  [[nodiscard]] openvla::Decoding prefill() const {
    return dynamic_cast<openvla::OpenVlaPolicy&>(*policy).prefill(batch);
  }

  std::unique_ptr<Policy> policy;
  Batch batch;
};

class CardOpenVla : public CardTest {
 protected:
  void TearDown() override { start_runtime({.threads = 1, .precision = "fp32"}); }
};

TEST_P(CardOpenVla, DecodesTheCpusTokensAndWaitsOnceAPass) {
  const at::NoGradGuard no_gradients;
  const at::Tensor expected =
      TinyOpenVla("tokens", PolicyUse::kInference, c10::kCPU, "fp32").prefill().finish();
  for (const bool has_speedups : {true, false}) {
    const TinyOpenVla card("tokens", PolicyUse::kInference, device(), "fp32", has_speedups);
    openvla::Decoding decoding = card.prefill();
    const CardCounts counts = count([&] { EXPECT_TRUE(decoding.finish().equal(expected)); });
    if (has_speedups) EXPECT_EQ(counts.waits, is_simulated() ? decoding.passes() : 0);
    decoding.rewind(expected);
    EXPECT_TRUE(decoding.finish().equal(expected));
    EXPECT_EQ(decoding.passes(), has_speedups ? 1 : expected.size(1) - 1);
  }
}

TEST_P(CardOpenVla, PredictsInSixteenBits) {
  const TinyOpenVla cpu("oft", PolicyUse::kInference, c10::kCPU, "fp32");
  const at::Tensor expected = predict(*cpu.policy, cpu.batch);
  for (const auto& [precision, tolerance] :
       {std::pair{"fp32", 2e-4}, {"fp16", 2e-2}, {"bf16", 1e-1}}) {
    if (std::string_view(precision) == "bf16" && !has_bf16()) continue;
    SCOPED_TRACE(precision);
    const TinyOpenVla chunks("oft", PolicyUse::kInference, device(), precision);
    EXPECT_TRUE(close(predict(*chunks.policy, chunks.batch), expected, tolerance));

    const at::NoGradGuard no_gradients;
    const TinyOpenVla tokens("tokens", PolicyUse::kInference, device(), precision);
    EXPECT_TRUE(tokens.prefill().finish().ge(0).all().item<bool>());
  }
}

TEST_P(CardOpenVla, TrainingFollowsTheCpuAndNeverWaits) {
  const auto train = [&](const char* variant, c10::Device place, const char* precision) {
    const TinyOpenVla subject(variant, PolicyUse::kTraining, place, precision);
    Learner learner(*subject.policy, {.optimizer = {.lr = 1e-4}, .schedule = {.type = "none"}}, 9,
                    0);
    std::vector<QueuedStep> steps;
    const CardCounts counts = count([&] {
      for (int i = 0; i < 2; ++i) steps.push_back(learner.queue_step({&subject.batch, 1}));
    });
    EXPECT_EQ(counts.waits + counts.fence_waits, 0);
    return at::tensor({steps[0].figures().grad_norm, steps[1].figures().loss});
  };
  for (const char* variant : {"tokens", "oft"}) {
    SCOPED_TRACE(variant);
    const at::Tensor expected = train(variant, c10::kCPU, "fp32");
    EXPECT_TRUE(close(train(variant, device(), "fp32"), expected, 0, 2e-4));
    if (has_bf16()) EXPECT_TRUE(close(train(variant, device(), "bf16"), expected, 0, 8e-2));
  }
}

ON_BOTH_CARDS(CardOpenVla);

}  // namespace
}  // namespace sinew::test
