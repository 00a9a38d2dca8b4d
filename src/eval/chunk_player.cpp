#include "eval/chunk_player.h"

#include <ATen/ATen.h>

#include <algorithm>
#include <cmath>
#include <map>
#include <utility>

#include "base/speedup_record.h"
#include "eval/conventions.h"
#include "eval/remote_policy.h"
#include "policies/inputs.h"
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

std::uint64_t call_seed(std::uint64_t episode_seed, std::uint64_t call) {
  return Random(episode_seed, "policy call", call).bits();
}

ChunkPlayer::ChunkPlayer(Actor actor, const EnvSpec& env, std::vector<std::string> inputs,
                         std::int64_t rows)
    : actor_(actor),
      spec_(actor.spec()),
      inputs_(std::move(inputs)),
      rows_(rows),
      converts_gripper_(converts_gripper(*spec_, env)) {}

void ChunkPlayer::observe_if_read(RunningEpisode& episode, ChunkState& state) const {
  const std::int64_t steps = spec_->history_steps.value_or(1);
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
  if (actor_.remote != nullptr) {
    ask_server(states);
    return;
  }
  const at::Tensor chunks = predict(states).contiguous();
  require_named_speedups();
  for (std::int64_t i = 0; i < std::ssize(states); ++i) {
    ChunkState& state = *states[i];
    if (const std::optional<double>& coefficient = spec_->ensemble_coefficient) {
      if (!state.ensemble) state.ensemble.emplace(*coefficient);
      state.queued = {state.ensemble->next_action(chunks[i])};
    } else {
      enqueue(chunks[i], state);
    }
  }
}

// The server keeps the ensemble and the previous action, for each connection.
void ChunkPlayer::ask_server(std::span<ChunkState* const> states) {
  const RemotePolicy& remote = *actor_.remote;
  for (ChunkState* state : states) {
    if (!state->link) state->link = std::make_unique<ServerLink>(remote.address());
  }
  // openpi's server does nothing else while it predicts, and drops a handshake that takes 10 s. Its
  // first call, which compiles, must therefore not begin before all are open.
  for (ChunkState* state : states) {
    if (state->calls == 0 && !state->link->greeting(/*wait_s=*/0)) return;
  }
  for (ChunkState* state : states) {
    const std::uint64_t call = state->calls++;
    state->link->ask(
        remote.dialect().request(batch_of({&state, 1}), call_seed(state->seed, call), call == 0));
  }
  for (ChunkState* state : states) {
    const std::optional<Message> reply = state->link->reply();
    if (!reply) return;
    enqueue(remote.actions_in(*reply, rows_), *state);
  }
}

void ChunkPlayer::enqueue(const at::Tensor& chunk, ChunkState& state) const {
  const std::int64_t width = chunk.size(1);
  for (std::int64_t row = rows_ - 1; row >= 0; --row) {
    const float* values = chunk.const_data_ptr<float>() + (row * width);
    state.queued.emplace_back(values, values + width);
  }
  if (spec_->reads_previous_action) state.previous_action = state.queued.front();
  if (converts_gripper_) std::ranges::for_each(state.queued, convert_gripper);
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
  const bool has_history = spec_->history_steps.has_value();
  for (const auto& [name, values] : rows) {
    const at::Tensor stacked = at::stack(values);
    batch.tensors[name] = has_history ? stacked.unflatten(0, {batch.size(), -1}) : stacked;
  }
  if (spec_->reads_previous_action) {
    const at::Tensor previous = at::zeros({batch.size(), spec_->action.value_count()});
    for (std::int64_t i = 0; i < batch.size(); ++i) {
      std::ranges::copy(states[i]->previous_action, previous[i].mutable_data_ptr<float>());
    }
    batch.tensors[kPreviousAction] = previous;
  }
  return batch;
}

at::Tensor ChunkPlayer::predict(std::span<ChunkState* const> states) {
  std::vector<Random> streams;
  streams.reserve(states.size());
  for (ChunkState* state : states) {
    streams.push_back(call_stream(call_seed(state->seed, state->calls++)));
  }
  const Batch batch = batch_of(states);
  try {
    if (spec_->ensemble_coefficient) return actor_.local->predict(batch, streams);
    return actor_.local->predict_first(batch, streams, rows_);
  } catch (const NonFiniteActions& error) {
    return error.actions();
  }
}

}  // namespace sinew
