#pragma once

#include <exception>
#include <span>
#include <vector>

#include "policies/policy.h"
#include "serve/session.h"

// Calls of a policy for sessions' queries. A policy serves one thread at a time.
namespace sinew {

/// [chunk_size, A], all finite.
at::Tensor predict_one(Policy& policy, const Query& query);

/// Whether two queries have the same tensors in the same shapes, and so fit in one batch.
bool fit_together(const Query& a, const Query& b);

/// A chunk as `predict_one` gives it, or what that would throw.
struct Prediction {
  at::Tensor chunk;
  std::exception_ptr error;
};

/// One call for queries that fit together. If it fails, each is tried alone, so that a bad one does
/// not take the others with it.
std::vector<Prediction> predict_together(Policy& policy, std::span<const Query* const> queries);

/// Predicts for a made-up observation, so that the first real one does not pay for allocations and
/// kernels. Fails if the policy does.
void warm_up(Policy& policy);

}  // namespace sinew
