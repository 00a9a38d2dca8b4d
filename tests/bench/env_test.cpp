#include "bench/env.h"

#include <gtest/gtest.h>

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

}  // namespace
}  // namespace sinew
