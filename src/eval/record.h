#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "base/files.h"
#include "base/options.h"
#include "device/placement.h"
#include "envs/env.h"
#include "eval/actor.h"
#include "eval/results.h"

namespace sinew {

/// The flags of `sinew record`; declare them at the top level with `describe(options)`.
struct RecordOptions {
  /// `--dataset.*`, as in `lerobot-record`.
  struct Destination {
    fs::path root;
    std::int64_t num_episodes = 50;
    /// Unset: pictures in the table for small cameras, video for large ones.
    std::optional<bool> video;
    /// Only the simulator's own rate is accepted.
    std::optional<int> fps;

    void describe(Options& options);
  };

  Destination dataset;
  /// Episode I of each task is seeded with `seed + I`. The default is far from evaluation's.
  std::uint64_t seed = 1'000'000;
  /// Unset: values that suit imitation with the expert, and 0 with a policy.
  std::optional<double> action_noise;
  std::optional<double> varied_starts;
  std::int64_t batch_size = 0;
  /// Leaves failed episodes out, and runs others in their place.
  bool only_successful = false;

  /// These have no flags of their own, and are as in `EvalRun`.
  Placement placement;
  bool keeps_action_steps = false;
  std::optional<std::int64_t> max_parallel_tasks;
  /// For the pictures of the episodes in progress. Unset: half of the memory that is free.
  std::optional<std::int64_t> memory_bytes;

  void describe(Options& options);
};

struct Recording {
  /// Of the episodes in the dataset.
  Score score;
  std::int64_t frames = 0;
  /// Whether a signal ended the recording before its last episode.
  bool interrupted = false;
  /// The episodes that were run and not kept.
  std::int64_t left_out = 0;
};

/// Writes the actor's episodes as a LeRobot dataset, with an equal share for each of the
/// simulator's tasks. An episode that ends in a fault is replaced by another; a task whose episodes
/// are hardly ever kept is given up, with a warning. The dataset does not depend on the number of
/// threads. Under an `InterruptGuard`, a signal ends it early and leaves a complete, shorter
/// dataset.
Recording record(const Simulator& simulator, Actor actor, const RecordOptions& options);

}  // namespace sinew
