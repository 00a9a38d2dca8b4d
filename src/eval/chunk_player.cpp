#include "eval/chunk_player.h"

#include <ATen/ATen.h>

#include <algorithm>
#include <cmath>
#include <map>
#include <utility>

#include "base/speedup_record.h"
#include "eval/conventions.h"
#include "policies/non_finite.h"

namespace sinew {
namespace {

bool is_usable(const at::Tensor& observation) {
  if (observation.scalar_type() != at::kFloat) return true;
  const at::Tensor values = observation.contiguous();
  return std::ranges::all_of(std::span(values.const_data_ptr<float>(), values.numel()),
                             [](float value) { return std::isfinite(value); });
}

}  // namespace

ChunkPlayer::ChunkPlayer(Policy& policy, const EnvSpec& env, std::vector<std::string> inputs,
                         std::int64_t rows)
    : policy_(&policy),
      inputs_(std::move(inputs)),
      rows_(rows),
      converts_gripper_(converts_gripper(policy.spec(), env)) {}

void ChunkPlayer::observe_if_read(RunningEpisode& episode, ChunkState& state) const {
  const std::int64_t steps = policy_->spec().history_steps.value_or(1);
  if (std::ssize(state.queued) >= steps) return;
  NamedTensors frame;
  for (const std::string& name : inputs_) {
    frame[name] = episode.observe(name);
    if (is_usable(frame[name])) continue;
    episode.end_in_fault(fmt::format("{} is NaN or infinite", name));
    return;
  }
  if (!state.frames.empty()) state.frames.pop_front();
  state.frames.resize(steps, frame);
}

void ChunkPlayer::refill(std::span<ChunkState* const> states) {
  std::vector<Random> streams;
  streams.reserve(states.size());
  for (ChunkState* state : states) streams.emplace_back(state->seed, "policy call", state->calls++);
  const at::Tensor chunks = predict(batch_of(states), streams).contiguous();
  require_named_speedups();

  const std::int64_t width = chunks.size(2);
  for (std::int64_t i = 0; i < std::ssize(states); ++i) {
    ChunkState& state = *states[i];
    if (const std::optional<double>& coefficient = policy_->spec().ensemble_coefficient) {
      if (!state.ensemble) state.ensemble.emplace(*coefficient);
      state.queued = {state.ensemble->next_action(chunks[i])};
      continue;
    }
    for (std::int64_t row = rows_ - 1; row >= 0; --row) {
      const float* values = chunks.const_data_ptr<float>() + (((i * chunks.size(1)) + row) * width);
      state.queued.emplace_back(values, values + width);
    }
    if (policy_->spec().reads_previous_action) state.previous_action = state.queued.front();
    if (converts_gripper_) std::ranges::for_each(state.queued, convert_gripper);
  }
}

Batch ChunkPlayer::batch_of(std::span<ChunkState* const> states) const {
  Batch batch;
  std::map<std::string, std::vector<at::Tensor>> rows;
  for (const ChunkState* state : states) {
    for (const NamedTensors& frame : state->frames) {
      for (const auto& [name, value] : frame) rows[name].push_back(value);
    }
    batch.task.push_back(state->instruction);
  }
  const bool has_history = policy_->spec().history_steps.has_value();
  for (const auto& [name, values] : rows) {
    const at::Tensor stacked = at::stack(values);
    batch.tensors[name] = has_history ? stacked.unflatten(0, {batch.size(), -1}) : stacked;
  }
  if (policy_->spec().reads_previous_action) {
    const at::Tensor previous = at::zeros({batch.size(), policy_->spec().action.value_count()});
    for (std::int64_t i = 0; i < batch.size(); ++i) {
      std::ranges::copy(states[i]->previous_action, previous[i].mutable_data_ptr<float>());
    }
    batch.tensors[kPreviousAction] = previous;
  }
  return batch;
}

at::Tensor ChunkPlayer::predict(const Batch& batch, std::span<Random> streams) {
  try {
    if (policy_->spec().ensemble_coefficient) return policy_->predict(batch, streams);
    return policy_->predict_first(batch, streams, rows_);
  } catch (const NonFiniteActions& error) {
    return error.actions();
  }
}

}  // namespace sinew
