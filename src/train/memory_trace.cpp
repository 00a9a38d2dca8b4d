#include "train/memory_trace.h"

#include <algorithm>
#include <queue>
#include <set>
#include <utility>

#include "layers/parameters.h"
#include "policies/inputs.h"

namespace sinew {

PassTrace trace_pass(Policy& policy, const Batch& batch) {
  Rehearsal::take_allocations();
  std::vector<Random> streams = sample_streams(0, "rehearsal", 0, batch.size());
  policy.loss(batch, streams).backward();
  const std::vector<Allocation> allocations = Rehearsal::take_allocations();

  std::set<const void*> gradients;
  for (Parameter& parameter : policy.parameters().all()) {
    if (!parameter.value.defined() || !parameter.value.grad().defined()) continue;
    gradients.insert(parameter.value.grad().storage().data());
    parameter.value.mutable_grad().reset();
  }

  PassTrace trace{.cached = Rehearsal::take_cached()};
  for (const auto& [name, tensor] : batch.tensors) {
    trace.batch_bytes += static_cast<std::int64_t>(tensor.nbytes());
  }
  using Release = std::pair<std::int64_t, std::int64_t>;
  std::priority_queue<Release, std::vector<Release>, std::greater<>> releases;
  std::int64_t activations = 0;
  for (const Allocation& allocation : allocations) {
    for (; !releases.empty() && releases.top().first < allocation.made; releases.pop()) {
      activations -= releases.top().second;
    }
    std::int64_t new_gradient = 0;
    if (allocation.released != Allocation::kNever) {
      activations += allocation.bytes;
      releases.emplace(allocation.released, allocation.bytes);
    } else if (gradients.contains(allocation.address)) {
      new_gradient = allocation.bytes;
    } else {
      trace.lasting_bytes += allocation.bytes;
    }
    trace.gradient_bytes += new_gradient;
    trace.moments.push_back({activations, trace.gradient_bytes, new_gradient});
  }
  return trace;
}

}  // namespace sinew
