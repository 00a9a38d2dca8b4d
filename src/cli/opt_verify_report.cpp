#include <algorithm>

#include "base/progress.h"
#include "base/speedup_record.h"
#include "base/text.h"
#include "cli/opt_verify.h"

namespace sinew {
namespace {

constexpr int kVerificationVersion = 1;
constexpr std::string_view kFindingRow = "{:<21}{:<10}{:>8}{:>9}{:>8}{:>10}{:>10}{:>8}{:>11}  {}\n";

std::string_view name_of_verdict(Verdict verdict) {
  constexpr std::array<std::string_view, 4> kNames{"holds", "exceeds", "not_applied",
                                                   "not_compared"};
  return kNames.at(static_cast<std::size_t>(verdict));
}

std::string format_change(double change) {
  return change == 0 ? "0" : fmt::format("{:.0e}", change);
}

std::string format_step_time(double seconds) {
  return seconds < 1 ? fmt::format("{:.1f} ms", 1e3 * seconds) : fmt::format("{:.2f} s", seconds);
}

std::string format_finding(const SpeedupFinding& finding, std::string_view name,
                           std::string_view exactness, std::string_view verdict) {
  const TimeChange& time = finding.time;
  // Any other entry's update shows mostly which way Adam turns gradients that are all but zero.
  const bool shows_update = finding.speedup == Speedup::kFusedOptimizer ||
                            finding.fidelity() == Fidelity::kBitExact || exactness.empty();
  std::string memory = "-";
  if (finding.peak_on && finding.peak_off) {
    const std::int64_t added = *finding.peak_on - *finding.peak_off;
    memory = (added < 0 ? "-" : "+") + format_bytes(static_cast<double>(std::abs(added)));
  }
  const std::string row = fmt::format(
      kFindingRow, name, exactness, format_change(finding.change.loss),
      format_change(finding.change.gradients.relative()),
      shows_update ? format_change(finding.change.relative_update()) : "",
      format_step_time(time.on_s), format_step_time(time.off_s),
      fmt::format("{:.2f}x{}", time.off_s / time.on_s, time.is_clear ? ' ' : '?'), memory, verdict);
  return row.substr(0, row.find_last_not_of(" \n") + 1) + '\n';
}

std::string format_reasons(const Verification& verification, Verdict verdict,
                           std::string_view title) {
  std::string lines;
  for (const SpeedupFinding& finding : verification.findings) {
    if (finding.verdict != verdict) continue;
    lines += fmt::format("  {:<21}{}\n", finding.name(), finding.reason);
  }
  return lines.empty() ? "" : fmt::format("\n{}:\n{}", title, lines);
}

Json figures_as_json(const SpeedupFinding& finding) {
  const auto megabytes = [](std::optional<std::int64_t> bytes) {
    return bytes ? Json(static_cast<double>(*bytes) / 1e6) : Json();
  };
  const TrialChange& change = finding.change;
  return {{"identical", change.is_none()},
          {"loss_change", change.loss},
          {"gradient_change", change.gradients.relative()},
          {"worst_gradient", change.gradients.worst_name},
          {"worst_gradient_change", change.gradients.worst},
          {"update_change", change.relative_update()},
          {"step_ms_on", 1e3 * finding.time.on_s},
          {"step_ms_off", 1e3 * finding.time.off_s},
          {"time_is_clear", finding.time.is_clear},
          {"warm_caches", finding.is_warm},
          {"excused_by_sensitivity", finding.is_excused},
          {"peak_mb_on", megabytes(finding.peak_on)},
          {"peak_mb_off", megabytes(finding.peak_off)}};
}

}  // namespace

std::string_view SpeedupFinding::name() const { return speedup ? entry_of(*speedup).name : "all"; }

Fidelity SpeedupFinding::fidelity() const {
  return speedup ? entry_of(*speedup).fidelity : Fidelity::kWithinRounding;
}

std::string format_verification(const Verification& verification) {
  constexpr std::array<std::string_view, 3> kClasses{"bit-exact", "rounding", "approx."};
  std::string text = fmt::format("{}; loss {:.6g}\n\n", verification.subject, verification.loss);
  text += fmt::format(kFindingRow, "speed-up", "class", "loss", "gradient", "update", "step on",
                      "off", "gain ", "memory", "verdict");
  for (const SpeedupFinding& finding : verification.findings) {
    if (!finding.is_measured()) continue;
    text += format_finding(finding, finding.name(),
                           kClasses.at(static_cast<std::size_t>(finding.fidelity())),
                           fmt::format("{}{}{}",
                                       finding.is_excused                   ? "holds*"
                                       : finding.verdict == Verdict::kHolds ? "holds"
                                                                            : "EXCEEDS",
                                       finding.is_warm ? " (second epoch)" : "",
                                       finding.is_chosen ? "" : " (you have it off)"));
  }
  text += format_finding(verification.repetition, "(noise: no change)", "", "");
  text += "\n" +
          wrap(fmt::format(
                   "Changes are relative, on against off, for one step from the same weights; "
                   "rounding may move the gradient by {:.0e}. Times are medians of {} later steps. "
                   "A gain marked ? may be noise: it is within that of the last row, or the two "
                   "sides' steps overlap or are too few. Memory is the change in the peak.{}",
                   verification.tolerance, verification.timed_steps,
                   verification.repetition.change.is_none()
                       ? ""
                       : " Two runs of the same choice differ here, so a few times that is "
                         "excused. Add --deterministic for a strict check."),
               0);
  if (std::ranges::any_of(verification.findings, &SpeedupFinding::is_excused)) {
    text +=
        "\n" +
        wrap(fmt::format(
                 "* Past the tolerance, but this model is that sensitive: changing its weights in "
                 "the fifth digit moves the gradient by {:.0e}. ReLU and max pooling do that.",
                 verification.sensitivity->gradients.relative()),
             0);
  }
  return text + format_reasons(verification, Verdict::kNotApplied, "Not applied") +
         format_reasons(verification, Verdict::kNotCompared, "Could not be compared") +
         format_reasons(verification, Verdict::kExceeds, "Beyond their class");
}

Json verification_as_json(const Verification& verification) {
  Json entries = Json::object();
  for (const SpeedupFinding& finding : verification.findings) {
    Json entry{{"exactness", name_of(finding.fidelity())},
               {"enabled", finding.is_chosen},
               {"verdict", name_of_verdict(finding.verdict)}};
    if (!finding.reason.empty()) entry["reason"] = finding.reason;
    if (finding.is_measured()) entry.update(figures_as_json(finding));
    entries[std::string(finding.name())] = entry;
  }
  return {
      {"version", kVerificationVersion},
      {"subject", verification.subject},
      {"loss", verification.loss},
      {"tolerance", verification.tolerance},
      {"timed_steps", verification.timed_steps},
      {"noise", figures_as_json(verification.repetition)},
      {"sensitivity",
       verification.sensitivity ? Json(verification.sensitivity->gradients.relative()) : Json()},
      {"speedups", entries}};
}

}  // namespace sinew
