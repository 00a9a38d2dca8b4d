#include "serve/batching.h"

#include <ATen/ATen.h>

#include <algorithm>
#include <array>
#include <cmath>

#include "policies/non_finite.h"
#include "policies/policy_features.h"
#include "serve/observation_keys.h"

namespace sinew {
namespace {

/// On a card, the first records a graph and the second replays it.
constexpr int kWarmUpCalls = 2;

/// [B, chunk_size, A], finite or not.
at::Tensor chunks_for(Policy& policy, std::span<const Query* const> queries) {
  const at::NoGradGuard no_gradients;
  std::vector<Batch> rows;
  std::vector<Random> streams;
  for (const Query* query : queries) {
    rows.push_back(query->row);
    streams.push_back(query->stream);
  }
  Batch batch = rows.size() == 1 ? std::move(rows.front()) : concatenate(rows);
  for (auto& [name, tensor] : batch.tensors) tensor = tensor.contiguous();
  try {
    return policy.predict(batch, streams);
  } catch (const NonFiniteActions& error) {
    return error.actions();
  }
}

at::Tensor finite_chunk(const at::Tensor& chunks, std::int64_t row) {
  const at::Tensor chunk = chunks[row].contiguous();
  if (!std::ranges::all_of(std::span(chunk.const_data_ptr<float>(), chunk.numel()),
                           [](float value) { return std::isfinite(value); })) {
    throw NonFiniteActions(chunk);
  }
  return chunk;
}

}  // namespace

at::Tensor predict_one(Policy& policy, const Query& query) {
  return finite_chunk(chunks_for(policy, std::array{&query}), 0);
}

bool fit_together(const Query& a, const Query& b) {
  return std::ranges::equal(a.row.tensors, b.row.tensors, [](const auto& one, const auto& other) {
    return one.first == other.first && one.second.sizes() == other.second.sizes() &&
           one.second.dtype() == other.second.dtype();
  });
}

std::vector<Prediction> predict_together(Policy& policy, std::span<const Query* const> queries) {
  at::Tensor chunks;
  try {
    chunks = chunks_for(policy, queries);
  } catch (const std::exception&) {
    if (queries.size() == 1) return {{.error = std::current_exception()}};
  }
  std::vector<Prediction> predictions(queries.size());
  for (std::int64_t i = 0; i < std::ssize(queries); ++i) {
    try {
      predictions[i].chunk =
          chunks.defined() ? finite_chunk(chunks, i) : predict_one(policy, *queries[i]);
    } catch (const std::exception&) {
      predictions[i].error = std::current_exception();
    }
  }
  return predictions;
}

void warm_up(Policy& policy) {
  const PolicySpec& spec = policy.spec();
  Message request{.values = {{"prompt", "pick up the object and put it in the box"}}};
  for (const Feature& input : spec.inputs) {
    if (is_placeholder_camera(input)) continue;
    request.arrays[batch_name_of(spec, input)] =
        at::zeros(input.shape, input.is_camera() ? at::kByte : at::kFloat);
  }
  const Query query = Session(spec).query(request);
  for (int call = 0; call < kWarmUpCalls; ++call) predict_one(policy, query);
}

}  // namespace sinew
