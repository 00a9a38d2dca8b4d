#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <vector>

#include "batch/batch.h"

namespace sinew {

/// What a rank must know of a whole step's samples, of which it has only some.
struct StepSamples {
  std::int64_t count = 0;
  /// For each pass, the number of this rank's first sample within the step.
  std::vector<std::int64_t> offsets;
  /// How many of a sample's actions lie within its episode, on average. Unset unless the step is
  /// divided and its batches mark padding.
  std::optional<double> mean_valid_actions;

  /// A collective of the hosts. `batches` are this rank's, one for each pass.
  static StepSamples count_with_peers(std::span<const Batch> batches);
  /// `batch` with what makes its loss, weighted by its size, a term of the whole step's.
  [[nodiscard]] Batch as_part(Batch batch) const;
};

}  // namespace sinew
