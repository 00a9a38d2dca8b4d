#include <algorithm>
#include <array>
#include <string>
#include <vector>

#include "base/progress.h"
#include "report/sections.h"

namespace sinew::report {
namespace {

constexpr std::size_t kMaxProfileRows = 12;

/// Reads one of a run's files, and names it if a member is missing or of another type.
struct Record {
  const Json* json;
  const std::string* source;

  [[nodiscard]] Record operator[](std::string_view key) const {
    return {&json_member(*json, key, *source), source};
  }
  [[nodiscard]] bool has(std::string_view key) const {
    return json->contains(key) && !json->at(key).is_null();
  }
  [[nodiscard]] double number() const { return json_as<double>(*json, *source); }
  [[nodiscard]] std::string text() const { return json_as<std::string>(*json, *source); }
  [[nodiscard]] std::string rounded() const { return format_number(number()); }
  [[nodiscard]] std::string bytes() const { return format_bytes(number()); }
  [[nodiscard]] std::vector<Record> items(std::size_t most = SIZE_MAX) const {
    std::vector<Record> found;
    for (const Json& item : *json) {
      if (found.size() < most) found.push_back({&item, source});
    }
    return found;
  }
};

Record record_of(const RunFile& file) { return {&file.contents, &file.source}; }

Html figure_card(std::string_view label, std::string_view value, std::string_view note) {
  return html(R"(<div class="card">{}<strong>{}</strong><small>{}</small></div>)", label, value,
              note);
}

Html table_card(const Html& heads, const Html& rows) {
  if (rows.markup.empty()) return {};
  return html("<div class=\"card\"><table><tr>{}</tr>\n{}</table></div>\n", heads, rows);
}

double percent_of(double part, double whole) { return whole > 0 ? 100 * part / whole : 0; }

Html share_cells(double part, double whole) {
  const double percent = percent_of(part, whole);
  return html(R"(<td class="n">{}</td><td class="plot"><div class="bar c0">)"
              R"(<i style="width:{:.1f}%"></i></div></td>)",
              format_percent(percent), std::clamp(percent, 0.0, 100.0));
}

Html profile_figures(const Record& profile) {
  const Record compute = profile["compute"];
  const Record memory = profile["memory"];
  const double step_ms = profile["step_ms"].number();
  const auto share = [&](const Record& ms) {
    return format_percent(percent_of(ms.number(), step_ms));
  };
  Html cards = figure_card(
      "Step", profile["step_ms"].rounded() + " ms",
      fmt::format("steps {} to {}{}", profile["first_step"].rounded(),
                  profile["last_step"].rounded(),
                  profile.has("untraced_step_ms")
                      ? fmt::format("\n{} ms untraced", profile["untraced_step_ms"].rounded())
                      : ""));
  cards += figure_card(
      "Of the matrix rate", format_percent(100 * compute["share_of_matrix_rate"].number()),
      fmt::format("{} of {} GFLOP/s\n{}", compute["gflop_per_s"].rounded(),
                  compute["matrix_rate_gflop_per_s"].rounded(), profile["precision"].text()));
  cards += figure_card("Waiting for data", share(profile["phases_ms"]["data"]), "of a step");
  if (profile["ranks"].json->size() > 1) {
    const Record traffic = profile["communication"];
    double bytes = 0;
    for (const char* kind : {"all_reduce", "reduce_scatter", "all_gather", "other"}) {
      bytes += traffic[fmt::format("{}_bytes", kind)].number();
    }
    cards +=
        figure_card("Communication", share(traffic["exposed_ms"]),
                    fmt::format("of a step, exposed\n{} a rank and step", format_bytes(bytes)));
  }
  const bool is_on_card = memory["peak_device_bytes"].number() > 0;
  cards += figure_card("Peak memory",
                       memory[is_on_card ? "peak_device_bytes" : "peak_rss_bytes"].bytes(),
                       fmt::format("a step's tensors: {}", memory["step_tensor_bytes"].bytes()));
  return html(R"(<div class="figures">{}</div>)", cards);
}

/// A browser would break a flag after its dashes.
Html with_flags_as_code(std::string_view text) {
  Html marked;
  for (auto at = text.find("--"); at != std::string_view::npos; at = text.find("--")) {
    std::string_view flag = text.substr(at, text.find_first_of(" ,;)", at) - at);
    if (flag.ends_with('.')) flag.remove_suffix(1);
    marked += html("{}<code>{}</code>", text.substr(0, at), flag);
    text.remove_prefix(at + flag.size());
  }
  return marked += html("{}", text);
}

Html findings_card(const Record& profile) {
  Html items;
  for (const Record& finding : profile["findings"].items()) {
    items += html("<li>{}</li>", with_flags_as_code(finding["text"].text()));
  }
  if (items.markup.empty()) return {};
  return html(R"(<div class="card warning"><b>What to try</b><ul>{}</ul></div>)", items);
}

Html phase_table(const Record& profile) {
  Html rows;
  const Record phases = profile["phases_ms"];
  for (const auto& [key, ignored] : phases.json->items()) {
    if (phases[key].number() <= 0) continue;
    std::string name = key;
    std::ranges::replace(name, '_', ' ');
    rows += html("<tr><td>{}</td><td class=\"n\">{}</td>{}</tr>\n", name, phases[key].rounded(),
                 share_cells(phases[key].number(), profile["step_ms"].number()));
  }
  return table_card(html(R"(<th>Phase</th><th class="n">ms</th><th class="n">Of a step</th>)"),
                    rows);
}

Html operator_table(const Record& profile) {
  Html rows;
  for (const Record& row : profile["operators"].items(kMaxProfileRows)) {
    const std::vector<Record> shapes = row["shapes"].items(1);
    rows += html(R"(<tr><td>{}</td><td class="wide"><small>{}</small></td><td class="n">{}</td>)"
                 "<td class=\"n\">{}</td>{}</tr>\n",
                 row["name"].text(), shapes.empty() ? "" : shapes[0]["inputs"].text(),
                 row["calls"].rounded(), row["self_ms"].rounded(),
                 share_cells(row["self_ms"].number(), profile["step_ms"].number()));
  }
  return table_card(html(R"(<th>Operator</th><th class="wide">Costliest inputs</th>)"
                         R"(<th class="n">Calls</th><th class="n">Self, ms</th>)"
                         R"(<th class="n">Of a step</th>)"),
                    rows);
}

Html number_cells(const Record& row, std::initializer_list<std::string_view> keys) {
  Html cells;
  for (const std::string_view key : keys) {
    cells += html(R"(<td class="n">{}</td>)", row[key].rounded());
  }
  return cells;
}

Html number_heads(std::string_view first, std::initializer_list<std::string_view> others) {
  Html heads = html("<th>{}</th>", first);
  for (const std::string_view head : others) heads += html(R"(<th class="n">{}</th>)", head);
  return heads;
}

Html block_table(const Record& profile) {
  Html rows;
  for (const Record& row : profile["blocks"].items(kMaxProfileRows)) {
    rows += html("<tr><td class=\"name\">{}</td>{}{}</tr>\n", row["name"].text(),
                 number_cells(row, {"count", "forward_ms", "backward_ms", "recomputation_ms"}),
                 share_cells(row["total_ms"].number(), profile["step_ms"].number()));
  }
  return table_card(number_heads("Blocks", {"Count", "Forward, ms", "Backward, ms",
                                            "Recomputed, ms", "Of a step"}),
                    rows);
}

/// Of many ranks, the slowest.
Html rank_table(const Record& profile) {
  std::vector<Record> ranks = profile["ranks"].items();
  if (ranks.size() < 2) return {};
  std::ranges::stable_sort(ranks, {}, [](const Record& rank) { return -rank["work_ms"].number(); });
  Html rows;
  for (const Record& rank : std::span(ranks).first(std::min(ranks.size(), kMaxProfileRows))) {
    rows += html("<tr><td>{}</td>{}{}{}</tr>\n", rank["rank"].rounded(),
                 number_cells(rank["phases_ms"], {"data", "communication"}),
                 number_cells(rank, {"work_ms"}),
                 share_cells(rank["work_ms"].number(), profile["step_ms"].number()));
  }
  return table_card(number_heads("Rank, slowest first",
                                 {"Data, ms", "Communication, ms", "Own work, ms", "Of a step"}),
                    rows);
}

Html memory_details(const RunFile& file) {
  if (file.contents.is_null()) return {};
  const Record memory = record_of(file);
  const Record parts = memory["parts"];
  Html rows;
  for (const auto& [name, ignored] : parts.json->items()) {
    rows += html("<tr><td>{}</td><td class=\"n\">{}</td>{}</tr>\n", name, parts[name].bytes(),
                 share_cells(parts[name].number(), memory["expected_bytes"].number()));
  }
  return html(
      R"(<details class="card"><summary>Memory per device: {} expected{}</summary>)"
      "<table>{}</table></details>\n",
      memory["expected_bytes"].bytes(),
      memory.has("measured_bytes") ? ", " + memory["measured_bytes"].bytes() + " measured" : "",
      rows);
}

Html speedup_details(const Run& run) {
  const RunFile& file = run.speedups;
  if (file.contents.is_null()) return {};
  const Record entries = record_of(file)["speedups"];
  std::array<Html, 2> applied_and_not;
  int applied = 0;
  int listed = 0;
  for (const auto& [name, value] : entries.json->items()) {
    const Record entry = entries[name];
    const bool is_applied = json_get<bool>(value, "applied", file.source);
    // Learning from rewards has no use for those of the loader.
    if (run.is_reinforcement() && entry.has("reason") &&
        entry["reason"].text().find("dataset") != std::string::npos) {
      continue;
    }
    ++listed;
    Html state = is_applied ? html(R"(<b class="good">applied</b>)") : html("not applied");
    if (entry.has("reason")) state += html(": {}", entry["reason"].text());
    if (entry.has("except_where")) state += html(", except where {}", entry["except_where"].text());
    applied_and_not.at(is_applied ? 0 : 1) +=
        html("<tr><td>{}</td><td class=\"term\">{}</td><td>{}</td></tr>\n", name,
             entry["exactness"].text(), state);
    applied += is_applied ? 1 : 0;
  }
  return html(
      R"(<details class="card"><summary>Speed-ups: {} of {} applied</summary><table>)"
      "<tr><th>Name</th><th>Exactness</th><th>In this run</th></tr>\n{}{}</table></details>\n",
      applied, listed, applied_and_not[0], applied_and_not[1]);
}

}  // namespace

Html profile_summary(const Run& run) {
  if (run.profile.contents.is_null()) return {};
  const Record profile = record_of(run.profile);
  return html(R"(<div class="stack">{}{}{}{}{}{}</div>)", profile_figures(profile),
              findings_card(profile), phase_table(profile), rank_table(profile),
              operator_table(profile), block_table(profile));
}

Html memory_and_speedups(const Run& run) {
  return memory_details(run.memory) += speedup_details(run);
}

}  // namespace sinew::report
