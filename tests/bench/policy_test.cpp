#include "bench/policy.h"

#include <ATen/ATen.h>

#include "cli/commands.h"
#include "kernels/attention.h"
#include "kernels/matmul.h"
#include "kernels/work.h"
#include "layers/parameters.h"
#include "support/support.h"

namespace sinew::test {
namespace {

PolicyBenchOptions tiny_bench(std::int64_t batch_size) {
  return {.workload = {.policy = {.type = "pi05", .size = "tiny"}, .batch_size = batch_size},
          .timing = {.steps = 2, .seconds = 0}};
}

int run_bench(std::vector<std::string> arguments) {
  arguments.insert(arguments.begin(), "bench");
  return run_program(arguments);
}

TEST(BenchTiming, RunsTheWarmUpUntimedAndThenTheStepsAskedFor) {
  int calls = 0;
  EXPECT_EQ(time_runs({.steps = 3, .seconds = 0, .warmup = 2}, [&] { ++calls; }).size(), 3);
  EXPECT_EQ(calls, 5);
  EXPECT_EQ(median_of_sorted({1, 2, 9}), 2);
  EXPECT_EQ(median_of_sorted({1, 2, 4, 9}), 3);
}

TEST(BenchWork, CountsProductsAndTheirGradients) {
  const auto flops_of = [](const std::function<void()>& work) {
    const std::int64_t before = kernels::requested_flops();
    work();
    return kernels::requested_flops() - before;
  };
  const at::Tensor x = at::ones({3, 5});
  const at::Tensor weight = at::ones({7, 5}).requires_grad_();
  EXPECT_EQ(flops_of([&] { kernels::linear(x, weight.detach(), {}); }), 2 * 3 * 5 * 7);
  EXPECT_EQ(flops_of([&] { kernels::linear(x, weight, {}); }), 4 * 3 * 5 * 7);

  const at::Tensor own = at::ones({4, 1, 8});
  const at::Tensor before = at::ones({5, 1, 8});
  const kernels::KeyValues context{before, before, kernels::Sequences::uniform(1, 5)};
  const kernels::KeyValues pairs{own, own, kernels::Sequences::uniform(2, 2)};
  EXPECT_EQ(flops_of([&] { kernels::attention(own, pairs, &context); }), 4 * 4 * (5 + 2) * 8);
}

TEST(BenchWorkload, HasLiberosShapesForAFullSizePolicy) {
  const Workload workload = make_workload({.policy = {.type = "pi05"}}, PolicyUse::kTraining);
  EXPECT_EQ(features_of_type(workload.plan->spec().inputs, FeatureType::kVisual).size(), 3);
  EXPECT_EQ(workload.batch.tensors.size(), 4);
  EXPECT_EQ(workload.batch.at("observation.images.image2").sizes(),
            at::IntArrayRef({1, 256, 256, 3}));
  EXPECT_EQ(workload.batch.at(kState).sizes(), at::IntArrayRef({1, 8}));
  EXPECT_EQ(workload.batch.at(kAction).sizes(), at::IntArrayRef({1, 50, 7}));
}

TEST(BenchWorkload, GivesEveryOtherPolicyTwoCamerasAndFetchesNothing) {
  for (const std::string type : {"smolvla", "act", "diffusion"}) {
    const Workload workload = make_workload({.policy = {.type = type}}, PolicyUse::kTraining);
    EXPECT_EQ(workload.plan->pretrained_part(), "") << type;
    EXPECT_EQ(workload.plan->spec().inputs.size(), 3) << type;
    if (type != "diffusion") continue;
    EXPECT_EQ(workload.batch.at(kState).sizes(), at::IntArrayRef({1, 2, 8}));
    EXPECT_EQ(workload.batch.at(kAction).sizes(), at::IntArrayRef({1, 64, 7}));
  }
}

TEST(BenchPolicy, OnlyALaterEpochFindsItsFeaturesCached) {
  const CapturedLog log;
  PolicyBenchOptions options = tiny_bench(2);
  options.workload.policy.type = "smolvla";
  options.workload.policy.settings = {{"freeze_vision_encoder", true}};
  const auto first = bench_train(options)["gflop"].get<double>();
  options.epoch = "later";
  EXPECT_LT(bench_train(options)["gflop"].get<double>(), first);
}

TEST(BenchWorkload, TakesACheckpointsShapes) {
  const TemporaryFolder folder;
  WorkloadOptions options = tiny_bench(2).workload;
  options.shapes = "libero";
  make_workload(options, PolicyUse::kTraining)
      .plan->build(PolicyUse::kTraining, 0)
      ->save(folder.path(), folder.path());
  options.policy = {.path = folder.path()};
  EXPECT_TRUE(fails_with([&] { make_workload(options, PolicyUse::kInference); }, {"--shapes"}));
  options.shapes.clear();
  const Workload workload = make_workload(options, PolicyUse::kInference);
  EXPECT_EQ(workload.batch.at(kState).sizes(), at::IntArrayRef({2, 8}));
}

TEST(BenchPolicy, TrainingCountsSamplesAndThePlainPathDoesMoreWork) {
  const CapturedLog log;
  const Json tuned = bench_train(tiny_bench(3));
  EXPECT_NEAR(tuned["per_s"].get<double>() * tuned["median_ms"].get<double>(), 3000, 1e-6);
  EXPECT_TRUE(tuned["speedups_off"].empty());
  const ScopedSpeedups off({.all = false});
  const Json plain = bench_train(tiny_bench(3));
  EXPECT_EQ(plain["speedups_off"].size(), kSpeedupCount);
  EXPECT_GT(plain["gflop"].get<double>(), 2 * tuned["gflop"].get<double>());
}

TEST(BenchPolicy, DecodesOneTokenAPassAndGivesTheBestCaseApart) {
  const CapturedLog log;
  PolicyBenchOptions options = tiny_bench(1);
  options.workload.policy.type = "openvla";
  options.timing.steps = 1;
  const Json figures = bench_infer(options);
  EXPECT_EQ(figures["decoding_passes"], 3);
  EXPECT_EQ(figures["best_decoding_passes"], 1);
  EXPECT_GT(figures["prompt_tokens"], 16);
  EXPECT_LE(figures["prefill_ms"].get<double>() + figures["decoding_ms"].get<double>(),
            figures["median_ms"].get<double>());
  options.workload.policy.settings = {{"variant", "oft"}};
  EXPECT_FALSE(bench_infer(options).contains("decoding_ms"));
}

TEST(BenchWorkload, HoldsOpenVlasWeightsAsTheyArePublished) {
  const Workload workload = make_workload({.policy = {.type = "openvla"}}, PolicyUse::kInference);
  EXPECT_NEAR(workload.plan->parameters().bytes_needed(WeightUse::kInference), 15e9, 0.1e9);
}

TEST(BenchCommand, PrintsOneObjectAndRefusesWrongUsage) {
  const CapturedLog log;
  ::testing::internal::CaptureStdout();
  EXPECT_EQ(
      run_bench({"infer", "--policy.type=pi05", "--policy.size=tiny", "--seconds=0", "--json"}), 0);
  const Json result = parse_json(::testing::internal::GetCapturedStdout(), "stdout");
  for (const char* key : {"median_ms", "per_s", "peak_rss_mb", "share_of_matrix_rate"}) {
    EXPECT_GT(json_get<double>(result, key, "stdout"), 0) << key;
  }
  EXPECT_EQ(run_bench({}), 2);
  EXPECT_EQ(run_bench({"infer"}), 2);
  EXPECT_EQ(run_bench({"train", "--policy.type=pi05", "--batch_size=0"}), 2);
}

}  // namespace
}  // namespace sinew::test
