// The entries of the catalogue that are about cards, and --deterministic.

#include <ATen/ATen.h>

#include <cstdlib>

#include "base/speedup_record.h"
#include "bench/workload.h"
#include "device/cards.h"
#include "device/runtime.h"
#include "kernels/decoder_attention.h"
#include "kernels/sampling.h"
#include "layers/parameters.h"
#include "policies/inputs.h"

namespace sinew::test {
namespace {

class CardSpeedups : public CardTest {
 protected:
  void TearDown() override { start_runtime({.threads = 1, .precision = "fp32"}); }
};

TEST_P(CardSpeedups, BetaDrawsAreTheHostsWithoutAWait) {
  for (const kernels::ScaledBeta law :
       {kernels::ScaledBeta{1.5, 1, 0.999, 0.001}, {0.3, 5, 1, 0}, {2, 0.5, 2, -1}}) {
    std::vector<Random> on_card = sample_streams(7, "training", 40, 200);
    std::vector<Random> on_host = on_card;
    Random of_sample_45 = on_card[5];
    at::Tensor drawn;
    const CardCounts counts =
        count([&] { drawn = kernels::beta_draws(on_card, 3, law, device()); });
    EXPECT_EQ(counts.waits, 0);
    EXPECT_EQ(counts.kernels, is_simulated() ? 1 : 0);
    ASSERT_EQ(drawn.device(), device());
    EXPECT_TRUE(close(drawn.cpu(), kernels::beta_draws(on_host, 3, law, c10::kCPU), 1e-7, 2e-7));
    EXPECT_NEAR(drawn.cpu()[15].item<double>(),
                law.offset + (law.scale * of_sample_45.beta(law.alpha, law.beta)), 2e-7);
    EXPECT_EQ(on_card.back().bits(), on_host.back().bits());
  }
}

TEST_P(CardSpeedups, DecoderAttentionDropsOnlyAMaskOnTheRight) {
  std::vector<Random> stream{Random(0, "decoder")};
  const at::Tensor values = normal_draws(stream, {21, 6, 8})[0].to(at::kHalf).to(at::kFloat);
  const at::Tensor on_the_right = at::cat({at::arange(12) < 9, at::arange(9) < 8});
  for (const at::ScalarType type : {at::kFloat, at::kHalf}) {
    for (const bool is_right : {true, false}) {
      const kernels::Sequences rows{.starts = {0, 12, 21},
                                    .valid = is_right ? on_the_right : on_the_right.flip(0)};
      const auto with_gradient = [&](const at::Tensor& x, auto attention) {
        x.requires_grad_(true);
        const std::vector<at::Tensor> qkv = x.split_with_sizes({4, 1, 1}, 1);
        const at::Tensor y = attention(qkv[0], {qkv[1], qkv[2], rows}, nullptr)
                                 .index_select(0, rows.valid.nonzero().squeeze(1).to(x.device()));
        y.square().sum().backward();
        return at::cat({y.detach().flatten(), x.grad().flatten()}).cpu().to(at::kFloat);
      };
      select_speedups({});
      EXPECT_TRUE(close(with_gradient(values.to(type).to(device()), &kernels::decoder_attention),
                        with_gradient(values.clone(), &kernels::plain::causal_attention),
                        type == at::kFloat ? 1e-4 : 1e-1));
      EXPECT_EQ(notes_on(Speedup::kMaskFreeAttention).is_applied, is_right);
    }
  }
}

TEST_P(CardSpeedups, BucketsLetPromptsOfSeveralLengthsShareAGraph) {
  std::vector<at::Tensor> actions;
  for (const bool has_buckets : {true, false}) {
    SpeedupOptions choice;
    choice[Speedup::kTextBuckets] = has_buckets;
    start_runtime({.threads = 1, .precision = "fp32", .opt = choice});
    Workload workload = make_workload(
        {.policy = {.type = "smolvla", .size = "tiny", .device = device().str()}, .batch_size = 2},
        PolicyUse::kInference);
    const auto policy = workload.plan->build(PolicyUse::kInference, 0);
    const CardCounts counts = count([&] {
      for (const char* task : {"pick up", "pick up the red cube"}) {
        workload.batch.task = {task, "red"};
        std::vector<Random> streams = sample_streams(0, "test", 0, 2);
        actions.push_back(policy->predict(workload.batch, streams));
      }
    });
    EXPECT_EQ(counts.recordings, is_simulated() ? (has_buckets ? 1 : 2) : 0);
    EXPECT_EQ(notes_on(Speedup::kTextBuckets).is_applied, has_buckets);
    EXPECT_TRUE(notes_on(Speedup::kCudaGraphs).is_applied);
  }
  EXPECT_TRUE(close(actions[3], actions[1], 1e-4));
}

TEST_P(CardSpeedups, DeterministicRunsRepeatTheirGradients) {
  for (const char* type : {"pi05", "smolvla"}) {
    std::vector<at::Tensor> gradients;
    for (int run = 0; run < 2; ++run) {
      start_runtime({.threads = 1, .precision = "fp16", .deterministic = true});
      const Workload workload = make_workload(
          {.policy = {.type = type, .size = "tiny", .device = device().str()}, .batch_size = 2},
          PolicyUse::kTraining);
      const auto policy = workload.plan->build(PolicyUse::kTraining, 0);
      std::vector<Random> streams = sample_streams(0, "test", 0, 2);
      policy->loss(workload.batch, streams).backward();
      std::vector<at::Tensor> parts;
      for (const Parameter& parameter : policy->parameters().all()) {
        if (parameter.value.defined() && parameter.value.grad().defined()) {
          parts.push_back(parameter.value.grad().flatten().cpu());
        }
      }
      gradients.push_back(at::cat(parts));
      EXPECT_TRUE(notes_on(Speedup::kDeviceSampling).is_applied);
    }
    EXPECT_TRUE(gradients[0].equal(gradients[1])) << type;
  }
}

ON_BOTH_CARDS(CardSpeedups);

TEST(Deterministic, PinsLibTorchAndTheVendorsLibraries) {
  const CapturedLog log;
  at::Context& context = at::globalContext();
  context.setAllowTF32CuDNN(true);
  context.setBenchmarkCuDNN(true);
  setenv("NCCL_ALGO", "Tree", 1);
  setenv("CUBLAS_WORKSPACE_CONFIG", ":16:8", 1);
  start_runtime({.threads = 1, .precision = "fp32", .deterministic = true});
  EXPECT_TRUE(is_deterministic() && context.deterministicCuDNN());
  EXPECT_FALSE(context.deterministicAlgorithmsWarnOnly() || context.benchmarkCuDNN() ||
               context.allowTF32CuDNN() || context.allowTF32CuBLAS());
  EXPECT_STREQ(std::getenv("NCCL_ALGO"), "Ring");
  EXPECT_STREQ(std::getenv("CUBLAS_WORKSPACE_CONFIG"), ":16:8");
  ASSERT_EQ(log.warnings.size(), 1);
  EXPECT_TRUE(contains(log.warnings[0], {"NCCL_ALGO=Tree"}));
  start_runtime({.threads = 1, .precision = "fp32"});
  EXPECT_FALSE(is_deterministic());
}

}  // namespace
}  // namespace sinew::test
