#pragma once

#include <array>
#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include "base/files.h"
#include "base/json.h"

namespace sinew {

struct EpisodeResult {
  std::string task_group;
  std::int64_t task_id = 0;
  /// Counted within the task.
  std::int64_t episode = 0;
  std::uint64_t seed = 0;
  std::string instruction;
  bool success = false;
  std::int64_t steps = 0;
  double sum_reward = 0;
  double max_reward = 0;
  /// As `Env::outcome` gave it at the end.
  Json outcome = Json::object();
  /// Empty if the episode was not filmed.
  fs::path video;
};

struct Score {
  std::int64_t n_episodes = 0;
  std::int64_t successes = 0;
  /// In 0..100. NaN without episodes, like the averages.
  double pc_success = 0;
  /// The 95% interval of `pc_success`.
  std::array<double, 2> pc_success_ci95{};
  double avg_sum_reward = 0;
  double avg_max_reward = 0;
  double avg_steps = 0;
};

struct EvalResults {
  /// By task, then by episode.
  std::vector<EpisodeResult> episodes;
  /// Everything that the score depends on.
  Json protocol = Json::object();
  double eval_s = 0;
  /// Whether a signal ended the evaluation before its last episode.
  bool interrupted = false;
};

/// Wilson's 95% score interval for a proportion, in 0..1.
std::array<double, 2> wilson_interval(std::int64_t successes, std::int64_t trials);

Score score(std::span<const EpisodeResult> episodes);

/// "46 of 50 episodes succeeded: 92.0% (95% interval 81.2 to 96.8)".
std::string format_score(const Score& score);

/// The score, then one line for each instruction.
std::string format_results(const EvalResults& results);

/// Writes LeRobot's `eval_info.json` and Sinew's `eval_details.json` (see docs/evaluation.md).
void write_results(const fs::path& folder, const EvalResults& results);

}  // namespace sinew
