#include "train/step_samples.h"

#include <ATen/ATen.h>

#include <algorithm>

#include "base/error.h"
#include "batch/features.h"
#include "parallel/world.h"
#include "policies/inputs.h"

namespace sinew {

StepSamples StepSamples::count_with_peers(std::span<const Batch> batches) {
  Json own{{"sizes", Json::array()}};
  std::int64_t own_valid = 0;
  for (const Batch& batch : batches) {
    own["sizes"].push_back(batch.size());
    if (batch.size() == 0 || !batch.contains(kActionIsPad)) continue;
    own_valid += batch.at(kActionIsPad).eq(0).sum().item<std::int64_t>();
    own["valid"] = own_valid;
  }

  std::vector<std::vector<std::int64_t>> sizes;
  std::optional<std::int64_t> valid;
  for (const std::string& text : world().exchange(own.dump())) {
    const Json other = Json::parse(text);
    sizes.push_back(other["sizes"].get<std::vector<std::int64_t>>());
    if (other.contains("valid")) valid = valid.value_or(0) + other["valid"].get<std::int64_t>();
  }
  StepSamples samples;
  std::size_t passes = 0;
  for (const auto& of_rank : sizes) passes = std::max(passes, of_rank.size());
  for (std::size_t pass = 0; pass < passes; ++pass) {
    for (int rank = 0; rank < world().size(); ++rank) {
      if (rank == world().rank()) samples.offsets.push_back(samples.count);
      if (pass < sizes[rank].size()) samples.count += sizes[rank][pass];
    }
  }
  if (samples.count == 0) fail("A training step needs at least one sample.");
  if (valid && (passes > 1 || world().size() > 1)) {
    samples.mean_valid_actions =
        static_cast<double>(std::max<std::int64_t>(*valid, 1)) / static_cast<double>(samples.count);
  }
  return samples;
}

Batch StepSamples::as_part(Batch batch) const {
  if (mean_valid_actions) {
    batch.tensors[kMeanValidActions] = at::full({batch.size()}, *mean_valid_actions, at::kDouble);
  }
  return batch;
}

}  // namespace sinew
