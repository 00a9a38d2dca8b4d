#include "bench/env.h"

#include <ATen/ATen.h>
#include <gtest/gtest.h>

#include "formats/safetensors.h"
#include "support/support.h"

namespace sinew {
namespace {

TEST(EnvBench, MeasuresAtLeastOneStepOnEachThread) {
  const test::CapturedLog log;
  for (const bool render : {false, true}) {
    const Json result = bench_env({.render = render, .seconds = 1e-9});
    EXPECT_EQ(result["render"], render);
    EXPECT_EQ(result["steps"], result["threads"]);
    for (const char* key : {"median_ms", "per_s", "reset_ms", "peak_rss_mb"}) {
      EXPECT_GT(result.at(key).get<double>(), 0) << key;
    }
  }
}

TEST(EnvBench, TimesWholeEpisodesOfTheGivenActions) {
  const test::CapturedLog log;
  const test::TemporaryFolder folder;
  EnvBenchOptions options{.actions_per_call = 10, .episodes = 3};
  EXPECT_LT(bench_env(options)["steps"], 3 * 30) << "the expert ends them early";
  options.actions = folder / "still.safetensors";
  write_safetensors(options.actions, {{kAction, at::zeros({7, 4})}});
  const Json result = bench_env(options);
  EXPECT_EQ(result["steps"], 3 * 60);
  EXPECT_DOUBLE_EQ(result["per_s"].get<double>(), 180 / result["seconds"].get<double>());
}

}  // namespace
}  // namespace sinew
