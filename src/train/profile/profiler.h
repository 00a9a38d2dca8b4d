#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <vector>

#include "base/options.h"
#include "device/placement.h"
#include "train/hook.h"

namespace sinew {

class BlockSet;

/// `--profile` and its schedule, in steps. They mean what they do in torch.profiler.schedule.
struct ProfileOptions {
  bool is_on = false;
  std::int64_t wait = 2;
  std::int64_t warmup = 1;
  std::int64_t active = 3;
  /// 0 is until the run ends.
  std::int64_t repeat = 1;

  enum class Action : std::uint8_t { kNone, kWarmUp, kRecord, kRecordAndSave };
  /// For the step that follows `steps_done` others of this process.
  [[nodiscard]] Action action(std::int64_t steps_done) const;

  void describe(Options& options);
  bool operator==(const ProfileOptions&) const = default;
};

constexpr const char* kProfileFolder = "profile";
constexpr const char* kProfileSummaryFile = "profile_summary.json";

struct ProfilerSettings {
  ProfileOptions options;
  fs::path output_dir;
  /// The number of the run's last step.
  std::int64_t total_steps = 0;
  Placement placement;
  /// The model's, which must outlive the hooks. May be null.
  BlockSet* blocks = nullptr;
  /// The device's matrix rate in GFLOP/s. If empty, it is measured after the first cycle.
  std::function<double()> matrix_rate;
  /// Whether the steps are PPO's, whose `data` is the rollout. That changes the advice.
  bool is_ppo = false;
};

/// If profiling is on, puts a hook on either side of `hooks`, so that their time is told from the
/// steps'. After each cycle every rank writes its trace, and the leader a summary of all. What a
/// step does is its own business: it only has to open the ranges of device/ranges.h.
void add_profiler(std::vector<std::unique_ptr<Hook>>& hooks, ProfilerSettings settings);

/// Calls `step` for as long as the schedule lasts, or for one cycle if it has no end.
void profile_calls(ProfilerSettings settings, const std::function<void()>& step);

}  // namespace sinew
