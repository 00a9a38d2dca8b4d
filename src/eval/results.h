#pragma once

#include <array>
#include <cstdint>
#include <map>
#include <span>
#include <string>
#include <string_view>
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
  /// As `Env::outcome` gave it at the end. Only a task's first few episodes keep their paths.
  Json outcome = Json::object();
  /// Empty if the episode was not filmed.
  fs::path video;
  /// Why it was cut short, such as "the action is NaN or infinite". Empty if it ran its course.
  std::string fault;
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
  /// The failures that ended in a fault.
  std::int64_t faults = 0;
  /// What the episodes' outcomes add, under its name in `eval_info.json`: see `outcome_figures.h`.
  std::map<std::string, double> figures;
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

/// The episodes of each task, and of each group of tasks, in the order in which they first appear.
std::vector<std::vector<EpisodeResult>> episodes_by_task(std::span<const EpisodeResult> episodes);
std::vector<std::vector<EpisodeResult>> episodes_by_group(std::span<const EpisodeResult> episodes);
/// Those of each instruction, in its alphabetical order.
std::vector<std::vector<EpisodeResult>> episodes_by_instruction(
    std::span<const EpisodeResult> episodes);

/// The instruction that all of these episodes have, or "" if they differ.
std::string common_instruction(std::span<const EpisodeResult> episodes);

/// A row of `episodes` in `eval_details.json`, which lies in `folder`.
Json episode_to_json(const EpisodeResult& episode, const fs::path& folder);
/// Reads such a row of `file`. `source` names the row in errors.
EpisodeResult episode_from_json(const Json& row, const fs::path& file, std::string_view source);

/// The score, then a line for each group and task, or with one task, for each instruction, then
/// the outcomes' figures.
std::string format_results(const EvalResults& results);

/// Writes LeRobot's `eval_info.json` and Sinew's `eval_details.json` (see docs/evaluation.md).
void write_results(const fs::path& folder, const EvalResults& results);

}  // namespace sinew
