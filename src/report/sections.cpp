#include "report/sections.h"

#include <algorithm>
#include <array>
#include <optional>
#include <string>
#include <vector>

#include "base/progress.h"
#include "base/secrets.h"
#include "eval/outcome_figures.h"
#include "report/chart.h"

namespace sinew::report {
namespace {

constexpr std::size_t kMaxSettingBytes = 600;

struct Figure {
  std::string value;
  std::string note;
};

std::optional<Figure> score_figure(const std::optional<EvalResults>& results) {
  if (!results) return std::nullopt;
  if (results->episodes.empty()) return Figure{.value = "–", .note = "no episode was finished"};
  const Score total = score(results->episodes);
  return Figure{
      .value = format_percent(total.pc_success),
      .note = fmt::format("{} of {} episodes{}\n95% CI {}", total.successes, total.n_episodes,
                          results->interrupted ? ", interrupted" : "", format_interval(total))};
}

std::string rollouts_note(const Curve& rollouts) {
  return fmt::format("rollouts in training\nat step {}", format_number(rollouts.back().step));
}

/// The evaluation's score, or without one, that of the last rollouts during training.
std::optional<Figure> success_figure(const Run& run) {
  const Curve& rollouts = run.curve("pc_success");
  if (run.evaluation || rollouts.empty()) return score_figure(run.evaluation);
  return Figure{.value = format_percent(rollouts.back().value), .note = rollouts_note(rollouts)};
}

/// Likewise.
std::optional<Figure> outcome_figure(const Run& run, const OutcomeFigure& figure) {
  if (!run.evaluation) {
    const Curve& rollouts = run.curve(figure.name);
    if (rollouts.empty()) return std::nullopt;
    return Figure{.value = figure.format(rollouts.back().value), .note = rollouts_note(rollouts)};
  }
  const std::vector<EpisodeResult>& episodes = run.evaluation->episodes;
  const auto mean = outcome_figures(episodes).extract(std::string(figure.name));
  if (!mean) return std::nullopt;
  return Figure{.value = figure.format(mean.mapped()),
                .note = fmt::format("mean of {} episodes", episodes.size())};
}

std::optional<Figure> trend_figure(const Curve& curve) {
  if (curve.empty()) return std::nullopt;
  return Figure{.value = format_number(curve.back().value),
                .note = fmt::format("at step {}\nfrom {}", format_number(curve.back().step),
                                    format_number(curve.front().value))};
}

std::optional<Figure> speed_figure(Curve speed, std::string_view ranks) {
  if (speed.empty()) return std::nullopt;
  const auto middle = speed.begin() + (std::ssize(speed) / 2);
  std::ranges::nth_element(speed, middle, {}, &Point::value);
  // A card has no room for six digits.
  const double rate = middle->value;
  return Figure{.value = rate < 1e5 ? format_number(rate) : format_number(rate / 1e6) + " M",
                .note = fmt::format("samples/s, median{}{}", ranks.empty() ? "" : "\n", ranks)};
}

std::optional<Figure> time_figure(const Curve& elapsed) {
  if (elapsed.empty()) return std::nullopt;
  return Figure{.value = format_duration(elapsed.back().value),
                .note = fmt::format("{} steps", format_number(elapsed.back().step))};
}

struct LabelledFigure {
  std::string_view label;
  std::optional<Figure> figure;
};

/// Every run has the same labels.
std::vector<LabelledFigure> figures_of(const Run& run) {
  std::vector<LabelledFigure> figures;
  figures.reserve(kOutcomeFigures.size());
  for (const OutcomeFigure& figure : kOutcomeFigures) {
    figures.push_back({figure.label, outcome_figure(run, figure)});
  }
  // Success heads the page only where the simulator has no finer measure.
  const bool has_finer = std::ranges::any_of(
      figures, [](const LabelledFigure& other) { return other.figure.has_value(); });
  figures.insert(
      figures.end(),
      {{"Success", has_finer ? std::nullopt : success_figure(run)},
       {"Swapped control", score_figure(run.control)},
       {"Episode reward", trend_figure(run.curve("episode_reward"))},
       {"Training loss", run.is_reinforcement() ? std::nullopt : trend_figure(run.curve("loss"))},
       {"Validation loss", trend_figure(run.curve("eval_loss"))},
       {"Training speed", speed_figure(run.curve("samples_per_s"), run.ranks)},
       {"Training time", time_figure(run.curve("elapsed_s"))}});
  return figures;
}

Html figure_cards(const Run& run) {
  Html cards;
  for (const auto& [label, figure] : figures_of(run)) {
    if (!figure) continue;
    cards += html(R"(<div class="card">{}<strong>{}</strong><small>{}</small></div>)", label,
                  figure->value, figure->note);
  }
  return html(R"(<div class="figures">{}</div>)", cards);
}

Html figure_table(std::span<const Run> runs) {
  std::vector<std::vector<LabelledFigure>> figures;
  std::vector<Html> rows;
  for (const Run& run : runs) {
    figures.push_back(figures_of(run));
    rows.push_back(html("<th>{}</th>", run.name));
  }
  Html table = html("<tr><th>Run</th>");
  for (std::size_t column = 0; column < figures.front().size(); ++column) {
    const auto has_it = [&](const auto& row) { return row.at(column).figure.has_value(); };
    if (std::ranges::none_of(figures, has_it)) continue;
    table += html("<th>{}</th>", figures.front().at(column).label);
    for (std::size_t row = 0; row < rows.size(); ++row) {
      const Figure figure = figures[row].at(column).figure.value_or(Figure{.value = "–"});
      rows[row] += html("<td><b>{}</b><br><small>{}</small></td>", figure.value, figure.note);
    }
  }
  for (const Html& row : rows) table += html("</tr>\n<tr>{}", row);
  return html(R"(<div class="card"><table>{}</tr></table></div>)", table);
}

struct ChartedMetric {
  std::string_view key;
  std::string_view label;
};

struct ChartPlan {
  std::string_view title;
  Scale scale;
  ChartedMetric main;
  /// Drawn dashed.
  ChartedMetric second;
  /// Likewise, in a colour of its own.
  ChartedMetric third;
};

constexpr std::array<ChartPlan, 15> kCharts = {{
    {"Episode reward", Scale::kFromZero, {"episode_reward"}},
    {"Targets reached in an episode",
     Scale::kFromZero,
     {"targets_reached", "exploring"},
     {kTargetsReached.name, "evaluation"}},
    {"Share of episodes that crash", Scale::kFromZero, {"crashes"}},
    {"Steps in an episode", Scale::kFromZero, {"episode_length"}},
    {"Reward per step", Scale::kFromZero, {"step_reward"}},
    {"Deviation of the actions", Scale::kFromZero, {"action_std"}},
    {"KL divergence of an update", Scale::kFromZero, {"kl"}},
    {"Value loss", Scale::kLogIfWide, {"value_loss"}},
    {"Surrogate loss", Scale::kFromZero, {"surrogate_loss"}},
    {"Loss",
     Scale::kLogIfWide,
     {"loss", "training"},
     {"eval_loss", "validation"},
     {"eval_loss_ema", "validation, EMA"}},
    {"Rollout success", Scale::kPercent, {"pc_success"}},
    {"Speed, samples per second", Scale::kFromZero, {"samples_per_s"}},
    {"Seconds per step", Scale::kFromZero, {"update_s", "update"}, {"data_s", "waiting for data"}},
    {"Gradient norm", Scale::kLogIfWide, {"grad_norm"}},
    {"Learning rate", Scale::kFromZero, {"lr"}},
}};

/// Colours tell runs apart, or with one run, its two metrics.
std::vector<Line> lines_of(const ChartPlan& plan, std::span<const Run> runs) {
  std::vector<Line> lines;
  for (std::size_t i = 0; i < runs.size(); ++i) {
    if (plan.main.key == "loss" && runs[i].is_reinforcement()) continue;
    for (const ChartedMetric* which : {&plan.main, &plan.second, &plan.third}) {
      ChartedMetric metric = *which;
      if (metric.key == "data_s" && runs[i].is_reinforcement()) metric.label = "rollout";
      const bool second = which != &plan.main;
      const Curve& curve = runs[i].curve(metric.key);
      if (metric.key.empty() || curve.empty()) continue;
      Line line{.label = std::string(metric.label), .points = curve, .colour = i, .dashed = second};
      if (runs.size() > 1) {
        line.label = second ? fmt::format("{}, {}", runs[i].name, metric.label) : runs[i].name;
      } else if (second) {
        line.colour = 1;
      }
      if (which == &plan.third) line.colour += runs.size();
      lines.push_back(line);
    }
  }
  return lines;
}

/// A colour for each dataset of a mixture. Its validation loss is dashed.
Html dataset_chart(const Run& run, bool is_among_others) {
  std::vector<Line> lines;
  std::vector<std::string> datasets;
  for (const std::string_view prefix : {"loss/", "eval_loss/"}) {
    for (const auto& [key, curve] : run.metrics) {
      if (!key.starts_with(prefix) || curve.empty()) continue;
      const std::string name = key.substr(prefix.size());
      const auto colour =
          static_cast<std::size_t>(std::ranges::find(datasets, name) - datasets.begin());
      if (colour == datasets.size()) datasets.push_back(name);
      const bool is_held_out = prefix != "loss/";
      lines.push_back({.label = is_held_out ? name + ", validation" : name,
                       .points = curve,
                       .colour = colour,
                       .dashed = is_held_out});
    }
  }
  if (lines.empty()) return {};
  return line_chart(is_among_others ? "Loss by dataset, " + run.name : "Loss by dataset", lines,
                    Scale::kLogIfWide);
}

/// Nested objects become dotted names, as on the command line.
void add_setting_rows(const std::string& name, const Json& value, Html& rows) {
  if (value.is_object()) {
    for (const auto& [key, member] : value.items()) {
      add_setting_rows(name.empty() ? key : fmt::format("{}.{}", name, key), member, rows);
    }
  } else if (!value.is_null()) {
    // A secret that is cut short would not be recognised.
    const std::string text = redacted(format_value(value));
    rows += html("<div><dt>{}</dt><dd>{}{}</dd></div>\n", name,
                 fmt::format("{:.{}}", text, kMaxSettingBytes),
                 text.size() > kMaxSettingBytes ? "…" : "");
  }
}

Html settings_table(std::string_view title, const Json& settings, bool open) {
  Html rows;
  add_setting_rows("", settings, rows);
  if (rows.markup.empty()) return {};
  return html(R"(<details class="card"{}><summary>{}</summary><dl>{}</dl></details>)",
              open ? " open" : "", title, rows);
}

/// Keeps a browser from breaking a line inside a flag, after its dashes.
Html unbroken_words(std::string_view command) {
  Html words;
  while (!command.empty()) {
    const std::string_view word = command.substr(0, command.find(' ', 1));
    words += html("<span>{}</span>", word);
    command.remove_prefix(word.size());
  }
  return words;
}

}  // namespace

Html headline_figures(std::span<const Run> runs) {
  Html figures = runs.size() == 1 ? figure_cards(runs.front()) : figure_table(runs);
  if (std::ranges::any_of(runs, [](const Run& run) { return run.control.has_value(); })) {
    figures += html(
        "<p><small>The swapped control asks for another object, and counts how often the one first "
        "named is still picked. Low means that the policy follows the text.</small></p>");
  }
  return figures;
}

Html training_charts(std::span<const Run> runs) {
  Html charts;
  for (const ChartPlan& plan : kCharts) {
    const std::vector<Line> lines = lines_of(plan, runs);
    if (!lines.empty()) charts += line_chart(plan.title, lines, plan.scale);
  }
  for (const Run& run : runs) charts += dataset_chart(run, runs.size() > 1);
  return charts.markup.empty() ? charts : html(R"(<div class="charts">{}</div>)", charts);
}

Html stage_commands(const Run& run) {
  Html stages;
  for (const Stage& stage : run.stages) {
    stages += html("<li><b>{}</b> <small>{}</small><pre>{}</pre></li>\n", stage.name,
                   format_duration(stage.seconds), unbroken_words(stage.command));
  }
  return run.stages.empty() ? stages : html(R"(<ol class="card stages">{}</ol>)", stages);
}

Html settings_tables(const Run& run) {
  Html tables;
  if (run.evaluation)
    tables += settings_table("Evaluation protocol", run.evaluation->protocol, true);
  if (run.control)
    tables += settings_table("Swapped control's protocol", run.control->protocol, false);
  tables += settings_table("Training settings", run.train_config, false);
  return tables;
}

}  // namespace sinew::report
