#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "base/files.h"
#include "base/options.h"
#include "envs/env.h"
#include "eval/results.h"
#include "policies/policy.h"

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
  /// Episode I is seeded with `seed + I`. The default is far from evaluation's.
  std::uint64_t seed = 1'000'000;
  /// Unset: values that suit imitation with the expert, and 0 with a policy.
  std::optional<double> action_noise;
  std::optional<double> varied_starts;
  std::int64_t batch_size = 0;

  void describe(Options& options);
};

struct Recording {
  Score score;
  std::int64_t frames = 0;
  /// Whether a signal ended the recording before its last episode.
  bool interrupted = false;
};

/// Writes episodes of `policy`, or of the scripted expert if it is null, as a LeRobot dataset,
/// taking the simulator's tasks in turn. The dataset does not depend on the number of threads.
/// Under an `InterruptGuard`, a signal ends it early and leaves a complete, shorter dataset.
Recording record(const Simulator& simulator, Policy* policy, const RecordOptions& options);

}  // namespace sinew
