#pragma once

#include <cstdint>
#include <deque>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "eval/actor.h"
#include "eval/running_episode.h"
#include "eval/server_link.h"
#include "policies/ensemble.h"
#include "policies/policy.h"

namespace sinew {

/// What one episode carries from one call of the policy to the next.
struct ChunkState {
  std::uint64_t seed = 0;
  std::string instruction;
  std::uint64_t calls = 0;
  /// The rows of the last chunk that are still to be executed, the next one last.
  std::vector<std::vector<float>> queued;
  /// What the next call reads, oldest first: one frame, or as many as the policy's history has.
  std::deque<NamedTensors> frames;
  std::optional<TemporalEnsemble> ensemble;
  /// The last row that was queued, as the policy gave it, if the policy reads it.
  std::vector<float> previous_action;
  /// To a remote policy. A server may keep state for each connection, so no two episodes share one.
  std::unique_ptr<ServerLink> link;
};

/// The seed of an episode's call of that number. A server that is sent it draws the same noise.
std::uint64_t call_seed(std::uint64_t episode_seed, std::uint64_t call);

/// Turns episodes' observations into a policy's batches, and its chunks into their actions.
class ChunkPlayer {
 public:
  /// `inputs` are the observations to make. Of each chunk, `rows` actions are executed in `env`.
  ChunkPlayer(Actor actor, const EnvSpec& env, std::vector<std::string> inputs, std::int64_t rows);

  /// Makes the present observation only if the next call is near enough to read it. An episode's
  /// first frame fills the whole history, as in LeRobot. Values that are not finite end the episode
  /// with a fault. Thread-safe.
  void observe_if_read(RunningEpisode& episode, ChunkState& state) const;

  /// Fills every queue by one call, or by requests that are in flight together. A local policy's
  /// actions that are not finite are queued like any others. After `stop_requested`, queues may
  /// stay empty.
  void refill(std::span<ChunkState* const> states);

 private:
  [[nodiscard]] Batch batch_of(std::span<ChunkState* const> states) const;
  at::Tensor predict(std::span<ChunkState* const> states);
  void ask_server(std::span<ChunkState* const> states);
  void enqueue(const at::Tensor& chunk, ChunkState& state) const;

  Actor actor_;
  const PolicySpec* spec_;
  std::vector<std::string> inputs_;
  std::int64_t rows_;
  bool converts_gripper_;
};

}  // namespace sinew
