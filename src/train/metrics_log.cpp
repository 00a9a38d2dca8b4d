#include "train/metrics_log.h"

#include <algorithm>
#include <array>
#include <sstream>
#include <utility>

#include "base/json.h"
#include "base/log.h"
#include "base/text.h"
#include "parallel/world.h"
#include "train/tensorboard_log.h"

namespace sinew {
namespace {

/// Any other figure is the policy's own.
constexpr std::array<std::string_view, 5> kLoopFigures{"loss", "grad_norm", "loss_scale",
                                                       "update_s", "data_s"};

}  // namespace

MetricsLog::MetricsLog(Settings settings) : settings_(std::move(settings)) {
  if (world().is_leader() && fs::exists(settings_.path)) drop_lines_after_resumed_step();
}

void MetricsLog::drop_lines_after_resumed_step() {
  std::istringstream lines(read_file(settings_.path));
  const std::string source = settings_.path.string();
  std::string kept;
  // A last line without its newline was cut short by a kill.
  for (std::string line; std::getline(lines, line) && !lines.eof();) {
    if (trim(line).empty()) continue;
    const Json row = parse_json(line, source);
    if (json_get<std::int64_t>(row, "step", source) > settings_.resumed_step) break;
    earlier_s_ = json_get_or(row, "elapsed_s", earlier_s_, source);
    kept.append(line).append("\n");
  }
  write_file(settings_.path, kept);
}

void MetricsLog::after_step(StepReport& report) {
  if (!world().is_leader()) return;
  Pace& pace = report.is_traced ? traced_ : untraced_;
  for (const auto& [name, value] : report.figures) {
    sums_[name] += value;
    ++counts_[name];
    if (name == "update_s") pace.update_s += value;
    if (name == "data_s") pace.data_s += value;
  }
  ++pace.steps;
  pace.samples += report.samples;
  if (report.is_due(settings_.period) || !report.measurements.empty()) write_line(report);
}

void MetricsLog::on_interrupt(const StepReport& report) {
  if (untraced_.steps + traced_.steps > 0) write_line(report);
}

void MetricsLog::write_line(const StepReport& report) {
  const bool is_traced = untraced_.steps == 0;
  const Pace pace = is_traced ? traced_ : untraced_;
  const double rate = static_cast<double>(pace.samples) / (pace.update_s + pace.data_s);
  std::map<std::string, double> means = std::exchange(sums_, {});
  for (auto& [name, value] : means) value /= static_cast<double>(counts_[name]);
  counts_.clear();
  untraced_ = traced_ = {};
  means["update_s"] = pace.update_s / static_cast<double>(pace.steps);
  means["data_s"] = pace.data_s / static_cast<double>(pace.steps);

  Json row{{"step", report.step}, {"loss", means["loss"]}, {"lr", report.lr}};
  row.update(Json(means));
  // Under loss scaling, a step whose gradients overflow has no norm.
  const bool has_norm = means.contains("grad_norm");
  if (!has_norm) row["grad_norm"] = nullptr;
  const std::string norm =
      has_norm ? fmt::format("{:.3f}", means["grad_norm"]) : "overflow(skipped)";
  row.update({{"samples_per_s", rate}, {"samples", report.total_samples}});
  std::string line = fmt::format("step:{} smpl:{}", report.step, report.total_samples);
  if (settings_.epoch_samples > 0) {
    const double epoch =
        static_cast<double>(report.total_samples) / static_cast<double>(settings_.epoch_samples);
    row["epoch"] = epoch;
    line += fmt::format(" epch:{:.2f}", epoch);
  }
  row["elapsed_s"] = earlier_s_ + clock_.seconds();
  line += fmt::format(" loss:{:.3f} grdn:{} lr:{:.1e} updt_s:{:.3f} data_s:{:.3f} smp/s:{:.1f}",
                      means["loss"], norm, report.lr, means["update_s"], means["data_s"], rate);
  for (const auto& [name, value] : means) {
    if (std::ranges::count(kLoopFigures, name) == 0) line += fmt::format(" {}:{:.4g}", name, value);
  }
  for (const auto& [name, value] : report.measurements) {
    row[name] = value;
    line += fmt::format(" {}:{:.4g}", name, value);
  }
  if (world().size() > 1) row.update({{"ranks", world().size()}, {"parallel", settings_.parallel}});
  if (is_traced) row["traced"] = true;
  row["version"] = 1;
  append_to_file(settings_.path, dump_json(row) + "\n");
  if (settings_.tensorboard) settings_.tensorboard->add_metrics(row);
  log::info("{}", line);
}

}  // namespace sinew
