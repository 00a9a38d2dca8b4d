#include "train/profile/summary.h"

#include <algorithm>
#include <array>
#include <functional>
#include <utility>

#include "base/progress.h"
#include "base/system.h"
#include "device/card.h"
#include "device/runtime.h"

namespace sinew::profile {
namespace {

constexpr int kSummaryVersion = 1;
constexpr std::size_t kStoredOperators = 20;
constexpr std::size_t kStoredShapes = 3;
constexpr std::size_t kPrintedRows = 8;

constexpr std::array kStepPhases = {phase::kData,
                                    phase::kForward,
                                    phase::kBackward,
                                    phase::kRecomputation,
                                    phase::kCommunication,
                                    phase::kOptimizer,
                                    phase::kCheckpoint,
                                    phase::kEvaluation,
                                    kCardIdle,
                                    kOther};

std::int64_t time_of(const TimeByPhase& times, std::string_view name) {
  const auto found = times.find(name);
  return found == times.end() ? 0 : found->second;
}

/// The `count` rows with the most of `key`, in falling order.
Json largest(std::vector<Json> rows, const char* key, std::size_t count) {
  std::vector<std::pair<double, std::size_t>> order;
  order.reserve(rows.size());
  for (std::size_t i = 0; i < rows.size(); ++i) order.emplace_back(-rows[i][key].get<double>(), i);
  std::ranges::sort(order);
  order.resize(std::min(count, order.size()));
  Json kept = Json::array();
  for (const auto& [ignored, index] : order) kept.push_back(std::move(rows[index]));
  return kept;
}

Json describe_operators(const Tally& times, double steps) {
  const auto row_of = [steps](const char* key, const std::string& name, const Usage& usage) {
    return Json{{key, name},
                {"self_ms", static_cast<double>(usage.ns) / 1e6 / steps},
                {"calls", static_cast<double>(usage.calls) / steps}};
  };
  std::vector<Json> rows;
  for (const auto& [name, usage] : times.operators) {
    std::vector<Json> shapes;
    for (const auto& [inputs, part] : usage.by_shapes) {
      if (!inputs.empty()) shapes.push_back(row_of("inputs", inputs, part));
    }
    rows.push_back(row_of("name", name, usage.total));
    rows.back()["shapes"] = largest(std::move(shapes), "self_ms", kStoredShapes);
  }
  return largest(std::move(rows), "self_ms", kStoredOperators);
}

Json describe_blocks(const Measurements& measured) {
  std::map<std::string, int> counts;
  for (const std::string& name : measured.blocks) ++counts[group_of(name)];
  std::vector<Json> rows;
  for (const auto& [group, times] : measured.times.blocks) {
    Json row{{"name", group}, {"count", counts[group]}};
    double total = 0;
    for (const std::string_view pass : {phase::kForward, phase::kBackward, phase::kRecomputation}) {
      const double ms =
          static_cast<double>(time_of(times, pass)) / 1e6 / static_cast<double>(measured.steps);
      row[fmt::format("{}_ms", pass)] = ms;
      total += ms;
    }
    row["total_ms"] = total;
    rows.push_back(std::move(row));
  }
  return largest(std::move(rows), "total_ms", measured.times.blocks.size());
}

/// Of the number that `pointer` ("/phases_ms/data") leads to in each rank.
std::vector<double> column(std::span<const Json> ranks, const std::string& pointer) {
  std::vector<double> values;
  for (const Json& rank : ranks) values.push_back(rank.at(Json::json_pointer(pointer)));
  return values;
}

double mean_of(std::span<const Json> ranks, const std::string& pointer) {
  double sum = 0;
  for (const double value : column(ranks, pointer)) sum += value;
  return sum / static_cast<double>(ranks.size());
}

/// The object under `key`, with each of its numbers the mean of all ranks.
Json means_of(std::span<const Json> ranks, const std::string& key) {
  Json means = ranks.front().at(key);
  for (const auto& [name, value] : means.items()) {
    value = mean_of(ranks, fmt::format("/{}/{}", key, name));
  }
  return means;
}

std::string format_phases(const Json& summary) {
  const double step_ms = summary["step_ms"];
  std::string text = fmt::format("\n  {:<44}{:>10}{:>8}\n", "Phase", "ms", "share");
  for (const auto& [name, value] : summary["phases_ms"].items()) {
    const double ms = value;
    if (ms > 0) text += fmt::format("  {:<44}{:>10.2f}{:>7.1f}%\n", name, ms, 100 * ms / step_ms);
  }
  return text;
}

/// The end of a long name says most.
std::string fitted(const Json& name, std::size_t width) {
  const std::string text = name;
  return text.size() <= width ? text : "..." + text.substr(text.size() - width + 3);
}

std::string format_tables(const Json& summary) {
  std::string text = fmt::format("\n  {:<44}{:>10}{:>8}{:>7}  {}\n", "Operator", "self ms", "share",
                                 "calls", "costliest inputs");
  const Json& operators = summary["operators"];
  for (std::size_t i = 0; i < std::min(kPrintedRows, operators.size()); ++i) {
    const Json& row = operators[i];
    const double ms = row["self_ms"];
    text += fmt::format("  {:<44}{:>10.2f}{:>7.1f}%{:>7.0f}  {}\n", fitted(row["name"], 44), ms,
                        100 * ms / summary["step_ms"].get<double>(), row["calls"].get<double>(),
                        row["shapes"].empty() ? "" : row["shapes"][0]["inputs"].get<std::string>());
  }
  const Json& blocks = summary["blocks"];
  if (blocks.empty()) return text;
  text += fmt::format("\n  {:<44}{:>10}{:>10}{:>12}{:>7}\n", "Blocks, in ms", "forward", "backward",
                      "recomputed", "count");
  for (std::size_t i = 0; i < std::min(kPrintedRows, blocks.size()); ++i) {
    const Json& row = blocks[i];
    text += fmt::format("  {:<44}{:>10.2f}{:>10.2f}{:>12.2f}{:>7}\n", fitted(row["name"], 44),
                        row["forward_ms"].get<double>(), row["backward_ms"].get<double>(),
                        row["recomputation_ms"].get<double>(), row["count"].get<int>());
  }
  return text;
}

std::string format_ranks(const Json& summary) {
  if (summary["ranks"].size() < 2) return "";
  const Json& traffic = summary["communication"];
  const Json& slowest = summary["ranks"][summary["slowest_rank"].get<std::size_t>()];
  const auto& ranks = summary["ranks"].get_ref<const Json::array_t&>();
  return fmt::format(
      "  Communication: {:.2f} ms exposed; a rank hands over {} to all-reduce, {} to "
      "reduce-scatter and {} to all-gather.\n"
      "  Slowest rank: {}, with {:.2f} ms of its own work; the fastest has {:.2f} ms. The "
      "operators and blocks are its.\n",
      traffic["exposed_ms"].get<double>(), format_bytes(traffic["all_reduce_bytes"]),
      format_bytes(traffic["reduce_scatter_bytes"]), format_bytes(traffic["all_gather_bytes"]),
      slowest["rank"].get<int>(), slowest["work_ms"].get<double>(),
      std::ranges::min(column(ranks, "/work_ms")));
}

}  // namespace

Json describe_rank(const Measurements& measured) {
  const auto steps = static_cast<double>(measured.steps);
  const auto per_step = [steps](std::int64_t total) { return static_cast<double>(total) / steps; };
  Json phases;
  double step_ms = 0;
  for (const std::string_view name : kStepPhases) {
    const double ms = per_step(time_of(measured.times.phases, name)) / 1e6;
    phases[name] = ms;
    step_ms += ms;
  }
  Json between;
  for (const std::string_view name : {phase::kCheckpoint, phase::kEvaluation}) {
    between[name] = static_cast<double>(time_of(measured.times.between_steps, name)) / 1e6;
  }
  const Traffic& traffic = measured.traffic;
  const double waits_ms =
      phases[phase::kData].get<double>() + phases[phase::kCommunication].get<double>();
  return {{"trace", measured.trace_name},
          {"step_ms", step_ms},
          {"untraced_step_ms", measured.untraced_step_ms},
          {"work_ms", step_ms - waits_ms},
          {"phases_ms", phases},
          {"between_steps_ms", between},
          {"flops", per_step(measured.flops)},
          {"matrix_rate_gflop_per_s", measured.matrix_rate},
          {"communication",
           {{"calls", per_step(traffic.calls)},
            {"all_reduce_bytes", per_step(traffic.all_reduce_bytes)},
            {"reduce_scatter_bytes", per_step(traffic.reduce_scatter_bytes)},
            {"all_gather_bytes", per_step(traffic.all_gather_bytes)},
            {"other_bytes", per_step(traffic.other_bytes)}}},
          {"memory",
           {{"peak_rss_bytes", measured.peak_rss_bytes},
            {"peak_device_bytes", measured.peak_device_bytes},
            {"step_tensor_bytes", measured.times.step_bytes}}},
          {"times_of", measured.times.is_of_card ? "card" : "host"},
          {"operators", describe_operators(measured.times, steps)},
          {"blocks", describe_blocks(measured)}};
}

Json summarize(std::span<const Json> ranks, std::int64_t first_step, std::int64_t last_step,
               const Placement& placement) {
  const std::vector<double> work = column(ranks, "/work_ms");
  const auto slowest = static_cast<std::size_t>(std::ranges::max_element(work) - work.begin());
  const double step_ms = mean_of(ranks, "/step_ms");
  const double flops = mean_of(ranks, "/flops");
  const double rate = mean_of(ranks, "/matrix_rate_gflop_per_s");
  const double untraced_ms = mean_of(ranks, "/untraced_step_ms");
  const Card* card = card_of(placement.device);
  Json summary{{"version", kSummaryVersion},
               {"first_step", first_step},
               {"last_step", last_step},
               {"device", placement.device.str()},
               {"device_name", card != nullptr ? card->properties().name : cpu_name()},
               {"precision", name_of(placement.precision)},
               {"threads", thread_count()},
               {"times_of", ranks[slowest]["times_of"]},
               {"step_ms", step_ms},
               {"untraced_step_ms", untraced_ms > 0 ? Json(untraced_ms) : Json()},
               {"phases_ms", means_of(ranks, "phases_ms")},
               {"between_steps_ms", means_of(ranks, "between_steps_ms")},
               {"compute",
                {{"flops", flops},
                 {"gflop_per_s", flops / 1e6 / step_ms},
                 {"matrix_rate_gflop_per_s", rate},
                 {"share_of_matrix_rate", flops / 1e6 / step_ms / rate}}},
               {"communication", means_of(ranks, "communication")},
               {"slowest_rank", slowest}};
  // On the other ranks it includes waiting for the last one.
  summary["communication"]["exposed_ms"] =
      std::ranges::min(column(ranks, "/phases_ms/communication"));
  for (const auto& [name, ignored] : ranks.front()["memory"].items()) {
    summary["memory"][name] =
        static_cast<std::int64_t>(std::ranges::max(column(ranks, "/memory/" + name)));
  }
  summary["operators"] = ranks[slowest]["operators"];
  summary["blocks"] = ranks[slowest]["blocks"];
  for (std::size_t i = 0; i < ranks.size(); ++i) {
    Json row{{"rank", i}};
    row.update(ranks[i]);
    row.erase("operators");
    row.erase("blocks");
    summary["ranks"].push_back(std::move(row));
  }
  Json findings = find_bottlenecks(summary);
  summary["findings"] = std::move(findings);
  return summary;
}

std::string format_summary(const Json& summary) {
  const std::size_t ranks = summary["ranks"].size();
  const Json& untraced = summary["untraced_step_ms"];
  std::string text = fmt::format(
      "Profile of steps {} to {}{}: {:.2f} ms a step{}\n",
      summary["first_step"].get<std::int64_t>(), summary["last_step"].get<std::int64_t>(),
      ranks > 1 ? fmt::format(" on {} ranks", ranks) : "", summary["step_ms"].get<double>(),
      untraced.is_null() ? "" : fmt::format(" ({:.2f} ms untraced)", untraced.get<double>()));
  text += format_phases(summary) + format_tables(summary);
  const Json& compute = summary["compute"];
  text +=
      fmt::format("\n  Compute: {:.1f} GFLOP/s{}, {:.0f}% of the measured matrix rate of {:.1f}.\n",
                  compute["gflop_per_s"].get<double>(), ranks > 1 ? " a rank" : "",
                  100 * compute["share_of_matrix_rate"].get<double>(),
                  compute["matrix_rate_gflop_per_s"].get<double>());
  const Json& memory = summary["memory"];
  const double on_card = memory["peak_device_bytes"];
  text += fmt::format("  Peak memory: {}{} on the host. A step's own tensors hold up to {}.\n",
                      on_card > 0 ? format_bytes(on_card) + " on the card, " : "",
                      format_bytes(memory["peak_rss_bytes"]),
                      format_bytes(memory["step_tensor_bytes"]));
  text += format_ranks(summary);
  for (const auto& [name, ms] : summary["between_steps_ms"].items()) {
    if (ms > 0)
      text += fmt::format("  Between the steps: {}, {:.1f} ms.\n", name, ms.get<double>());
  }
  for (const Json& finding : summary["findings"]) {
    text += fmt::format("  * {}\n", finding["text"].get<std::string>());
  }
  return text;
}

}  // namespace sinew::profile
