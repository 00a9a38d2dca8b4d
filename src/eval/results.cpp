#include "eval/results.h"

#include <algorithm>
#include <cmath>
#include <map>
#include <utility>

#include "eval/outcome_figures.h"

namespace sinew {
namespace {

constexpr int kDetailsVersion = 1;

using Episodes = std::vector<EpisodeResult>;

/// The episodes by `key_of`, in the order in which keys first appear.
template <class KeyOf>
std::vector<Episodes> group_by(std::span<const EpisodeResult> episodes, KeyOf key_of) {
  std::map<decltype(key_of(episodes.front())), std::size_t> positions;
  std::vector<Episodes> groups;
  for (const EpisodeResult& episode : episodes) {
    const auto [entry, is_new] = positions.try_emplace(key_of(episode), groups.size());
    if (is_new) groups.emplace_back();
    groups[entry->second].push_back(episode);
  }
  return groups;
}

template <class T>
Json column_of(const Episodes& episodes, T EpisodeResult::* field) {
  Json values = Json::array();
  for (const EpisodeResult& episode : episodes) values.push_back(episode.*field);
  return values;
}

/// `figures`, followed by the lists with which each of LeRobot's three levels ends.
Json with_video_paths(Json figures, const Episodes& episodes) {
  Json& paths = figures["video_paths"] = Json::array();
  for (const EpisodeResult& episode : episodes) {
    if (!episode.video.empty()) paths.push_back(episode.video.string());
  }
  figures["predicted_video_paths"] = Json::array();
  return figures;
}

/// `columns`, followed by one for each figure that the outcomes have.
Json with_outcome_columns(Json columns, const Episodes& episodes) {
  for (const OutcomeFigure& figure : kOutcomeFigures) {
    if (!episodes.front().outcome.contains(figure.key)) continue;
    Json& values = columns[figure.key] = Json::array();
    for (const EpisodeResult& episode : episodes) {
      values.push_back(episode.outcome.value(figure.key, Json()));
    }
  }
  return columns;
}

Json with_figures(Json averages, const Score& total) {
  for (const auto& [name, value] : total.figures) averages[name] = value;
  return averages;
}

Json lerobot_averages(const Episodes& episodes) {
  const Score total = score(episodes);
  return with_figures({{"avg_sum_reward", total.avg_sum_reward},
                       {"avg_max_reward", total.avg_max_reward},
                       {"pc_success", total.pc_success},
                       {"n_episodes", total.n_episodes}},
                      total);
}

Json lerobot_info(const EvalResults& results) {
  Json info{{"per_task", Json::array()}, {"per_group", Json::object()}};
  for (const Episodes& task : episodes_by_task(results.episodes)) {
    const Json metrics{{"sum_rewards", column_of(task, &EpisodeResult::sum_reward)},
                       {"max_rewards", column_of(task, &EpisodeResult::max_reward)},
                       {"successes", column_of(task, &EpisodeResult::success)}};
    info["per_task"].push_back(
        {{"task_group", task.front().task_group},
         {"task_id", task.front().task_id},
         {"metrics", with_video_paths(with_outcome_columns(metrics, task), task)}});
  }
  for (const Episodes& group : episodes_by_group(results.episodes)) {
    info["per_group"][group.front().task_group] = with_video_paths(lerobot_averages(group), group);
  }
  Json overall = lerobot_averages(results.episodes);
  overall["eval_s"] = results.eval_s;
  overall["eval_ep_s"] =
      results.eval_s / std::max(1.0, static_cast<double>(results.episodes.size()));
  info["overall"] = with_video_paths(overall, results.episodes);
  return info;
}

Json score_json(const Episodes& episodes) {
  const Score total = score(episodes);
  return with_figures({{"n_episodes", total.n_episodes},
                       {"successes", total.successes},
                       {"pc_success", total.pc_success},
                       {"pc_success_ci95", total.pc_success_ci95},
                       {"avg_sum_reward", total.avg_sum_reward},
                       {"avg_max_reward", total.avg_max_reward},
                       {"avg_steps", total.avg_steps},
                       {"faults", total.faults}},
                      total);
}

/// `names`, followed by the episodes' score.
Json score_row(Json names, const Episodes& episodes) {
  names.update(score_json(episodes));
  return names;
}

Json details_json(const EvalResults& results, const fs::path& folder) {
  Json details{{"version", kDetailsVersion},       {"interrupted", results.interrupted},
               {"eval_s", results.eval_s},         {"overall", score_json(results.episodes)},
               {"per_group", Json::array()},       {"per_task", Json::array()},
               {"per_instruction", Json::array()}, {"protocol", results.protocol},
               {"episodes", Json::array()}};
  for (const Episodes& group : episodes_by_group(results.episodes)) {
    details["per_group"].push_back(score_row({{"task_group", group.front().task_group}}, group));
  }
  for (const Episodes& task : episodes_by_task(results.episodes)) {
    const std::string instruction = common_instruction(task);
    details["per_task"].push_back(
        score_row({{"task_group", task.front().task_group},
                   {"task_id", task.front().task_id},
                   {"instruction", instruction.empty() ? Json() : Json(instruction)}},
                  task));
  }
  for (const Episodes& group : episodes_by_instruction(results.episodes)) {
    details["per_instruction"].push_back(
        score_row({{"instruction", group.front().instruction}}, group));
  }
  for (const EpisodeResult& episode : results.episodes) {
    details["episodes"].push_back(episode_to_json(episode, folder));
  }
  return details;
}

std::string score_line(const Episodes& episodes, std::string_view label) {
  const Score part = score(episodes);
  return fmt::format(
      "{:>7.1f}% {:>9} {:>13}  {}\n", part.pc_success,
      fmt::format("{}/{}", part.successes, part.n_episodes),
      fmt::format("({:.1f}-{:.1f})", part.pc_success_ci95[0], part.pc_success_ci95[1]), label);
}

std::string fault_line(const Episodes& episodes) {
  const auto first = std::ranges::find_if(
      episodes, [](const EpisodeResult& episode) { return !episode.fault.empty(); });
  if (first == episodes.end()) return {};
  return fmt::format(
      "{} of the failures ended in a fault, the first in episode {} of {}_{}: {}. "
      "eval_details.json has each cause.\n",
      score(episodes).faults, first->episode, first->task_group, first->task_id, first->fault);
}

}  // namespace

std::array<double, 2> wilson_interval(std::int64_t successes, std::int64_t trials) {
  if (trials == 0) return {0, 1};
  constexpr double kZ = 1.959963984540054;
  const auto hits = static_cast<double>(successes);
  const auto count = static_cast<double>(trials);
  const double centre = hits + (kZ * kZ / 2);
  const double spread = kZ * std::sqrt((hits * (count - hits) / count) + (kZ * kZ / 4));
  const double scale = count + (kZ * kZ);
  // Rounding must not leave a score of none or all outside its own interval.
  return {successes == 0 ? 0 : (centre - spread) / scale,
          successes == trials ? 1 : (centre + spread) / scale};
}

Score score(std::span<const EpisodeResult> episodes) {
  const auto mean = [&](auto field) {
    double sum = 0;
    for (const EpisodeResult& episode : episodes) sum += static_cast<double>(episode.*field);
    return sum / static_cast<double>(episodes.size());
  };
  const std::int64_t successes = std::ranges::count_if(episodes, &EpisodeResult::success);
  const auto [low, high] = wilson_interval(successes, std::ssize(episodes));
  return {
      .n_episodes = std::ssize(episodes),
      .successes = successes,
      .pc_success = 100.0 * static_cast<double>(successes) / static_cast<double>(episodes.size()),
      .pc_success_ci95 = {100 * low, 100 * high},
      .avg_sum_reward = mean(&EpisodeResult::sum_reward),
      .avg_max_reward = mean(&EpisodeResult::max_reward),
      .avg_steps = mean(&EpisodeResult::steps),
      .faults = std::ranges::count_if(
          episodes, [](const EpisodeResult& episode) { return !episode.fault.empty(); }),
      .figures = outcome_figures(episodes)};
}

std::string format_score(const Score& score) {
  if (score.n_episodes == 0) return "No episode was finished";
  return fmt::format("{} of {} episodes succeeded: {:.1f}% (95% interval {:.1f} to {:.1f})",
                     score.successes, score.n_episodes, score.pc_success, score.pc_success_ci95[0],
                     score.pc_success_ci95[1]);
}

std::vector<Episodes> episodes_by_task(std::span<const EpisodeResult> episodes) {
  return group_by(episodes,
                  [](const EpisodeResult& row) { return std::pair(row.task_group, row.task_id); });
}

std::vector<Episodes> episodes_by_group(std::span<const EpisodeResult> episodes) {
  return group_by(episodes, [](const EpisodeResult& row) { return row.task_group; });
}

std::vector<Episodes> episodes_by_instruction(std::span<const EpisodeResult> episodes) {
  std::vector<Episodes> groups =
      group_by(episodes, [](const EpisodeResult& row) { return row.instruction; });
  std::ranges::sort(groups, {}, [](const Episodes& group) { return group.front().instruction; });
  return groups;
}

std::string common_instruction(std::span<const EpisodeResult> episodes) {
  const auto differs = [&](const EpisodeResult& episode) {
    return episode.instruction != episodes.front().instruction;
  };
  if (episodes.empty() || std::ranges::any_of(episodes, differs)) return {};
  return episodes.front().instruction;
}

Json episode_to_json(const EpisodeResult& episode, const fs::path& folder) {
  Json row{{"task_group", episode.task_group},
           {"task_id", episode.task_id},
           {"episode", episode.episode},
           {"seed", episode.seed},
           {"instruction", episode.instruction},
           {"success", episode.success},
           {"steps", episode.steps},
           {"sum_reward", episode.sum_reward},
           {"max_reward", episode.max_reward},
           {"outcome", episode.outcome},
           {"video", episode.video.empty() ? Json() : Json(fs::proximate(episode.video, folder))}};
  if (!episode.fault.empty()) row["fault"] = episode.fault;
  return row;
}

EpisodeResult episode_from_json(const Json& row, const fs::path& file, std::string_view source) {
  const auto video = json_get_or<fs::path>(row, "video", {}, source);
  return {.task_group = json_get_or<std::string>(row, "task_group", "", source),
          .task_id = json_get_or<std::int64_t>(row, "task_id", 0, source),
          .episode = json_get<std::int64_t>(row, "episode", source),
          .seed = json_get_or<std::uint64_t>(row, "seed", 0, source),
          .instruction = json_get<std::string>(row, "instruction", source),
          .success = json_get<bool>(row, "success", source),
          .steps = json_get<std::int64_t>(row, "steps", source),
          .sum_reward = json_get_or(row, "sum_reward", 0.0, source),
          .max_reward = json_get_or(row, "max_reward", 0.0, source),
          .outcome = json_get_or(row, "outcome", Json::object(), source),
          .video = video.empty() ? video : path_inside(file.parent_path(), video, file),
          .fault = json_get_or<std::string>(row, "fault", "", source)};
}

std::string format_results(const EvalResults& results) {
  const Score total = score(results.episodes);
  std::string text = format_score(total) + "\n";
  if (episodes_by_task(results.episodes).size() == 1) {
    for (const Episodes& group : episodes_by_instruction(results.episodes)) {
      const EpisodeResult& first = group.front();
      text += score_line(group, first.instruction.empty() ? first.task_group : first.instruction);
    }
  } else {
    for (const Episodes& group : episodes_by_group(results.episodes)) {
      text += score_line(group, group.front().task_group);
      for (const Episodes& task : episodes_by_task(group)) {
        text += score_line(
            task, fmt::format("{:>4}  {}", task.front().task_id, common_instruction(task)));
      }
    }
  }
  if (!total.figures.empty()) text += format_figures(total.figures) + "\n";
  return text + fault_line(results.episodes);
}

void write_results(const fs::path& folder, const EvalResults& results) {
  write_json(folder / "eval_details.json", details_json(results, folder));
  write_json(folder / "eval_info.json", lerobot_info(results));
}

}  // namespace sinew
