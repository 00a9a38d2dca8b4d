#include <algorithm>
#include <array>
#include <cmath>
#include <map>
#include <string>
#include <vector>

#include "eval/protocol.h"
#include "report/pairing.h"
#include "report/sections.h"

namespace sinew::report {
namespace {

constexpr std::size_t kMaxComparedTasks = 200;
constexpr std::size_t kMaxShownDifferences = 20;
constexpr double kSignificance = 0.05;
/// With fewer, a normal interval is too narrow to rest a verdict on.
constexpr std::size_t kFewestPairsForMeans = 30;

using Pairs = std::vector<EpisodePair>;

/// What may differ between two fair evaluations, or shows as episodes without a partner.
bool is_harmless(const ProtocolDifference& difference) {
  const std::string& name = difference.name;
  if (name.starts_with("env.tasks."))
    return difference.first.is_null() || difference.second.is_null();
  return !name.starts_with("env.") && name != "seed" && name != "policy.n_action_steps";
}

Html protocol_warning(const EvalResults& first, const EvalResults& second) {
  if (first.protocol.empty() || second.protocol.empty()) {
    return html(
        R"(<div class="card warning"><b>A protocol is unknown.</b> lerobot-eval records neither its
seed nor its settings. Episodes are paired by number, which holds only if both used the same.</div>)");
  }
  std::vector<ProtocolDifference> differences =
      protocol_differences(first.protocol, second.protocol, {});
  std::erase_if(differences, is_harmless);
  if (differences.empty()) return {};
  Html items;
  for (std::size_t i = 0; i < std::min(differences.size(), kMaxShownDifferences); ++i) {
    items += html("<li><code>{}</code> is {} in A, and {} in B</li>", differences[i].name,
                  fmt::format("{:.200}", format_value(differences[i].first)),
                  fmt::format("{:.200}", format_value(differences[i].second)));
  }
  if (differences.size() > kMaxShownDifferences) {
    items += html("<li>and {} more</li>", differences.size() - kMaxShownDifferences);
  }
  return html(R"(<div class="card warning"><b>The protocols differ</b>, so a difference in success
may not come from the policies.<ul>{}</ul></div>)",
              items);
}

double percent_of(std::int64_t part, const PairCounts& counts) {
  return 100 * static_cast<double>(part) / static_cast<double>(counts.total());
}

double gain_of(const PairCounts& counts) {
  return percent_of(counts.only_second - counts.only_first, counts);
}

/// "+2.5", "0" or "−12".
std::string format_points(double points, double resolution) {
  const double rounded = std::round(points / resolution) * resolution;
  if (rounded == 0) return "0";
  return fmt::format("{}{:g}", rounded < 0 ? "−" : "+", std::abs(rounded));
}

std::string format_gain_interval(const PairCounts& counts, double resolution) {
  const auto [low, high] = paired_interval(counts);
  return fmt::format("{} to {}", format_points(100 * low, resolution),
                     format_points(100 * high, resolution));
}

Html verdict_cards(const Run& first, const Run& second, const PairCounts& counts) {
  const double p = mcnemar_p(counts);
  const char* leader = counts.only_second > counts.only_first ? "B is ahead" : "A is ahead";
  return html(R"(<div class="figures">
<div class="card">A<strong>{}</strong><small>{}</small></div>
<div class="card">B<strong>{}</strong><small>{}</small></div>
<div class="card">B − A, in points<strong>{}</strong><small>95% CI {}
{} paired episodes</small></div>
<div class="card">Verdict<strong>{}</strong><small>only A succeeds in {}, only B in {}
McNemar's exact p {}</small></div></div>)",
              format_percent(percent_of(counts.both + counts.only_first, counts)), first.name,
              format_percent(percent_of(counts.both + counts.only_second, counts)), second.name,
              format_points(gain_of(counts), 0.1), format_gain_interval(counts, 0.1),
              counts.total(), p < kSignificance ? leader : "Undecided", counts.only_first,
              counts.only_second, p < 0.001 ? "< 0.001" : fmt::format("= {:.2g}", p));
}

/// Where nearly every episode succeeds, this count still tells two policies apart.
Html target_cards(const Run& first, const Run& second, const Pairs& pairs) {
  const std::optional<PairedMeans> means = paired_means(pairs, kTargetsReached);
  if (!means) return {};
  const double gain = means->second - means->first;
  const char* leader = gain > 0 ? "B is ahead" : "A is ahead";
  const bool is_decided = pairs.size() >= kFewestPairsForMeans && std::abs(gain) > means->margin;
  return html(R"(<h4>Targets reached</h4><div class="figures">
<div class="card">A<strong>{}</strong><small>{}</small></div>
<div class="card">B<strong>{}</strong><small>{}</small></div>
<div class="card">B − A<strong>{}</strong><small>95% CI {} to {}</small></div>
<div class="card">Verdict<strong>{}</strong><small>{} paired episodes</small></div></div>
<h4>Success</h4>)",
              kTargetsReached.format(means->first), first.name,
              kTargetsReached.format(means->second), second.name, format_points(gain, 0.01),
              format_points(gain - means->margin, 0.01), format_points(gain + means->margin, 0.01),
              is_decided ? leader : "Undecided", pairs.size());
}

Html difference_row(const Html& label, const Pairs& pairs, std::string_view style) {
  const PairCounts counts = count_pairs(pairs);
  const auto [low, high] = paired_interval(counts);
  return html(R"(<tr class="{}"><td>{}</td><td class="n wide">{}</td><td class="n">{}</td>
<td class="n">{}</td><td class="n"><b>{}</b></td><td class="plot"><div class="bar signed">
<u style="left:{:.1f}%;width:{:.1f}%"></u><em style="left:{:.1f}%"></em></div></td>
<td class="n">{}</td></tr>
)",
              style, label, counts.total(),
              format_percent(percent_of(counts.both + counts.only_first, counts)),
              format_percent(percent_of(counts.both + counts.only_second, counts)),
              format_points(gain_of(counts), 0.1), 50 + (50 * low), 50 * (high - low),
              50 + (gain_of(counts) / 2), format_gain_interval(counts, 1));
}

/// What all of these pairs were told, by whichever run recorded it, or nothing.
std::string instruction_of(const Pairs& pairs) {
  const auto told = [](const EpisodePair& pair) -> const std::string& {
    return (pair.first->instruction.empty() ? pair.second : pair.first)->instruction;
  };
  const auto differs = [&](const EpisodePair& pair) { return told(pair) != told(pairs.front()); };
  return std::ranges::any_of(pairs, differs) ? std::string() : told(pairs.front());
}

Html difference_table(const Pairs& pairs) {
  std::vector<std::string> order;
  std::map<std::string, Pairs> groups;
  std::map<std::string, std::map<std::int64_t, Pairs>> tasks;
  for (const EpisodePair& pair : pairs) {
    const std::string& group = pair.first->task_group;
    if (!groups.contains(group)) order.push_back(group);
    groups[group].push_back(pair);
    tasks[group][pair.first->task_id].push_back(pair);
  }
  Html rows;
  std::size_t task_count = 0;
  for (const std::string& group : order) {
    if (task_count < kMaxComparedTasks) {
      rows += difference_row(html("{}", group), groups[group], "group");
    }
    for (const auto& [id, task] : tasks[group]) {
      if (++task_count > kMaxComparedTasks) continue;
      rows += difference_row(task_label(id, instruction_of(task)), task, "task");
    }
  }
  if (task_count == 1) return {};
  if (order.size() > 1) rows += difference_row(html("All"), pairs, "total");
  return html(R"(<div class="card"><table><tr><th>Task</th><th class="n wide">Pairs</th>
<th class="n">A</th><th class="n">B</th><th class="n">B − A</th><th class="plot"></th>
<th class="n">95% interval</th></tr>{}</table></div>
<p><small>{}Among many tasks, one interval in twenty misses 0 by chance alone.</small></p>)",
              rows,
              task_count > kMaxComparedTasks
                  ? fmt::format("The first {} of {} tasks. ", kMaxComparedTasks, task_count)
                  : "");
}

}  // namespace

Html paired_comparison(const Run& first, const Run& second, std::size_t budget_bytes) {
  const Pairs pairs = pair_episodes(*first.evaluation, *second.evaluation);
  Html part = protocol_warning(*first.evaluation, *second.evaluation);
  if (pairs.empty()) {
    return html(R"(<div class="card warning"><b>No start is in both evaluations.</b> To compare A,
{}, with B, {}, run them on the same tasks with the same --seed.</div>{})",
                first.name, second.name, part);
  }
  part += target_cards(first, second, pairs);
  part += verdict_cards(first, second, count_pairs(pairs));
  const std::size_t only_first = first.evaluation->episodes.size() - pairs.size();
  const std::size_t only_second = second.evaluation->episodes.size() - pairs.size();
  if (only_first + only_second > 0) {
    part +=
        html("<p><small>Left out for want of a partner: {} episodes of A, and {} of B.</small></p>",
             only_first, only_second);
  }
  part += difference_table(pairs);
  part += disagreement_videos(pairs, budget_bytes);
  return part;
}

}  // namespace sinew::report
