#include <algorithm>
#include <string>
#include <vector>

#include "report/sections.h"

namespace sinew::report {
namespace {

constexpr std::size_t kMaxScoreRows = 200;

using Episodes = std::vector<EpisodeResult>;

Html score_row(const Html& label, const Episodes& episodes, std::string_view style) {
  const Score result = score(episodes);
  const auto [low, high] = result.pc_success_ci95;
  const Html faults =
      result.faults == 0
          ? Html()
          : html(R"( <span class="badge bad">{} with a fault</span>)", result.faults);
  return html(R"(<tr class="{}"><td>{}{}</td><td class="n">{} / {}</td><td class="n"><b>{}</b></td>
<td class="plot"><div class="bar"><i style="width:{:.1f}%"></i><u style="left:{:.1f}%;width:{:.1f}%"></u></div></td>
<td class="n">{}</td></tr>
)",
              style, label, faults, result.successes, result.n_episodes,
              format_percent(result.pc_success), result.pc_success, low, high - low,
              format_interval(result));
}

/// Beyond the page's limit, keeps the least successful, and gives a row that says so.
Html keep_worst(std::vector<Episodes>& parts, std::string_view plural) {
  const std::size_t count = parts.size();
  if (count <= kMaxScoreRows) return {};
  std::ranges::stable_sort(parts, {}, [](const Episodes& part) { return score(part).pc_success; });
  parts.resize(kMaxScoreRows);
  return html(R"(<tr><td colspan="5"><small>The {} least successful of {} {}</small></td></tr>)",
              kMaxScoreRows, count, plural);
}

Html instruction_rows(const Episodes& episodes) {
  std::vector<Episodes> parts = episodes_by_instruction(episodes);
  Html rows = keep_worst(parts, "instructions");
  for (const Episodes& part : parts) {
    const EpisodeResult& first = part.front();
    const std::string task = fmt::format("{}_{}", first.task_group, first.task_id);
    rows += score_row(html("{}", first.instruction.empty() ? task : first.instruction), part, "c0");
  }
  if (parts.size() > 1) rows += score_row(html("All"), episodes, "c0 total");
  return rows;
}

Html task_rows(const Episodes& episodes, std::vector<Episodes> tasks) {
  Html rows = keep_worst(tasks, "tasks");
  const std::vector<Episodes> groups = episodes_by_group(episodes);
  for (const Episodes& group : groups) {
    const std::string& name = group.front().task_group;
    Html members;
    for (const Episodes& task : tasks) {
      if (task.front().task_group != name) continue;
      members +=
          score_row(task_label(task.front().task_id, common_instruction(task)), task, "c0 task");
    }
    if (members.markup.empty() && groups.size() > kMaxScoreRows) continue;
    rows += score_row(html("{}", name), group, "c0 group");
    rows += members;
  }
  if (groups.size() > 1) rows += score_row(html("All"), episodes, "c0 total");
  return rows;
}

}  // namespace

std::string format_interval(const Score& result) {
  return fmt::format("{:.0f}–{:.0f}%", result.pc_success_ci95[0], result.pc_success_ci95[1]);
}

Html task_label(std::int64_t id, std::string_view instruction) {
  if (instruction.empty()) return html("task {}", id);
  return html("<small>{}</small> {}", id, instruction);
}

Html success_by_instruction(const Run& run) {
  Html rows;
  std::string_view heading = "Instruction";
  if (run.evaluation) {
    const Episodes& episodes = run.evaluation->episodes;
    std::vector<Episodes> tasks = episodes_by_task(episodes);
    const auto is_untold = [](const EpisodeResult& episode) { return episode.instruction.empty(); };
    if (tasks.size() > 1 || std::ranges::all_of(episodes, is_untold)) heading = "Task";
    rows = tasks.size() > 1 ? task_rows(episodes, std::move(tasks)) : instruction_rows(episodes);
  }
  if (run.control && !run.control->episodes.empty()) {
    rows += score_row(html("Swapped control (lower is better)"), run.control->episodes, "c1");
  }
  if (rows.markup.empty()) return {};
  return html(R"(<div class="card"><table><tr><th>{}</th><th class="n">Episodes</th>
<th class="n">Success</th><th class="plot"></th><th class="n">95% interval</th></tr>{}</table></div>)",
              heading, rows);
}

}  // namespace sinew::report
