#pragma once

#include <ATen/ATen.h>

#include <string>
#include <vector>

#include "batch/features.h"
#include "formats/safetensors.h"
#include "support/ranks.h"

namespace sinew::test {

/// What the real `sinew predict` gives for a batch of one: [chunk, A].
inline at::Tensor predicted(const fs::path& policy, const Batch& input, std::uint64_t seed) {
  const TemporaryFolder folder;
  write_batch(folder / "in", input);
  const Finished run =
      run_sinew({"predict", "--policy.path=" + policy.string(), fmt::format("--seed={}", seed),
                 "--input=" + (folder / "in").string(), "--output=" + (folder / "out").string()});
  EXPECT_EQ(run.status, 0) << run.err;
  return SafetensorsFile(folder / "out").read(kAction)[0].clone();
}

}  // namespace sinew::test
