#pragma once

#include <cstdint>
#include <functional>
#include <vector>

#include "device/rehearsal.h"
#include "policies/policy.h"

namespace sinew {

/// What one forward and backward pass does to memory, weights aside.
struct PassTrace {
  /// The bytes that are live after one allocation.
  struct Moment {
    /// With the temporaries of operators, and the gradients of activations.
    std::int64_t activations = 0;
    /// Those of weights, and of them what has just been allocated.
    std::int64_t gradients = 0;
    std::int64_t new_gradient = 0;
  };

  std::vector<Moment> moments;
  std::int64_t gradient_bytes = 0;
  /// What layers keep from the first pass on, such as rounded or packed copies of frozen weights.
  std::int64_t lasting_bytes = 0;
  std::int64_t batch_bytes = 0;
  /// What the feature cache keeps of each sample.
  Rehearsal::Cached cached;
};

/// Of a policy that was built hollow, within the same `Rehearsal`. It leaves no gradient behind.
PassTrace trace_pass(Policy& policy, const Batch& batch);

}  // namespace sinew
