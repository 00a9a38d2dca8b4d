#include <gtest/gtest.h>

#include "bench/env.h"
#include "support/support.h"

namespace sinew {
namespace {

TEST(VectorEnvBench, CountsEveryDronesSteps) {
  const Json result = bench_env({.env = {.type = "hover"}, .seconds = 1e-9});
  EXPECT_EQ(result["num_envs"], 8192);
  EXPECT_EQ(result["steps"], 16 * 8192);
  EXPECT_NEAR(result["per_s"].get<double>() * result["median_ms"].get<double>() / 1e3, 8192, 1e-3);
  EXPECT_GT(result["episodes"], 0);
  EXPECT_EQ(result["faults"], 0);
}

TEST(VectorEnvBench, DrawsSingleDronesOnly) {
  EnvBenchOptions options{.env = {.type = "hover"}, .render = true, .seconds = 1e-9};
  EXPECT_FALSE(bench_env(options).contains("num_envs"));
  options.device = "cuda";
  EXPECT_TRUE(test::fails_with([&] { bench_env(options); }, {"--device", "--num_envs"}));
  options.num_envs = 4;
  EXPECT_TRUE(test::fails_with([&] { bench_env(options); }, {"--num_envs", "--render"}));
}

}  // namespace
}  // namespace sinew
