#include "doctor/child.h"

#include <ATen/Parallel.h>
#include <sys/resource.h>

#include <algorithm>

#include "base/log.h"
#include "base/quiet_log.h"
#include "base/speedups.h"
#include "doctor/child_process.h"

namespace sinew::doctor {
namespace {

constexpr const char* kStageWord = "--doctor-stage";
constexpr const char* kRankWord = "--doctor-rank";
/// Loading the program from a network's file system may take this long, and is no check's fault.
constexpr double kLeastStartS = 120;
/// For a vendor's runtime to release the card.
constexpr double kFarewellS = 10;
/// Each costs a new process, and a hang its time limit.
constexpr int kMostCrashes = 6;
constexpr int kMostHangs = 2;

bool is_served = false;

/// Why `check` is not to run after these findings, if it is not.
std::optional<Result> skipping(const Check& check, const Findings& earlier, bool stops_early) {
  const auto count = [&](Status status) {
    return std::ranges::count(earlier, status, [](const Finding& f) { return f.result.status; });
  };
  for (const std::string& name : check.needs) {
    const Finding* needed = find_finding(earlier, name);
    if (needed != nullptr && !needed->result.works()) {
      return Result{Status::kSkipped, "depends on " + name};
    }
  }
  if (count(Status::kCrashed) >= kMostCrashes || count(Status::kHung) >= kMostHangs) {
    return Result{Status::kSkipped, "too many checks have crashed or hung"};
  }
  const auto is_fatal = [](const Finding& finding) {
    return finding.result.is_failure() && finding.label.precision.empty();
  };
  if (stops_early && std::ranges::any_of(earlier, is_fatal)) {
    return Result{Status::kSkipped, "an earlier check has failed"};
  }
  return std::nullopt;
}

/// Adds the findings that are missing, and tells of each.
void run_checks(const Request& request, const Checks& checks, Findings& findings,
                const std::function<void(const Result&)>& tell) {
  const log::Quiet quiet;
  for (const Check& check : std::span(checks).subspan(findings.size())) {
    const std::optional<Result> skipped = skipping(check, findings, request.stops_early);
    findings.push_back({check.label, skipped ? *skipped : result_of(check.run)});
    tell(findings.back().result);
  }
}

void prepare_process(const Request& request) {
  // A crash is expected here, and a card's process dumps gigabytes.
  const rlimit no_core{};
  setrlimit(RLIMIT_CORE, &no_core);
  SpeedupOptions speedups;
  for (const int position : request.speedups_off) speedups.entries.at(position) = false;
  select_speedups(speedups);
  at::set_num_threads(request.threads);
}

/// `done` holds the statuses of the checks that earlier children have run.
void serve_stage(const Request& request, const Json& done) {
  prepare_process(request);
  const Checks checks = checks_of(request);
  Findings findings;
  for (const int status : done) {
    findings.push_back({checks.at(findings.size()).label, {static_cast<Status>(status)}});
  }
  ChildProcess::tell_parent(Json::object());
  run_checks(request, checks, findings,
             [](const Result& result) { ChildProcess::tell_parent(result.to_json()); });
}

/// Adds what one child finds: at least one finding, and up to its first crash or hang.
void consult_child(const Request& request, const Checks& checks, Findings& findings,
                   double timeout_s) {
  Json done = Json::array();
  for (const Finding& finding : findings) done.push_back(static_cast<int>(finding.result.status));
  ChildProcess child({"sinew", kStageWord, dump_json(request.to_json()), dump_json(done)});
  const double start_s = std::max(timeout_s, kLeastStartS);
  const bool has_started = child.receive(start_s).has_value();
  while (findings.size() < checks.size()) {
    const Label& label = checks[findings.size()].label;
    if (log::is_interactive()) log::set_status_line("Checking " + label.name);
    const std::optional<Json> message = has_started ? child.receive(timeout_s) : std::nullopt;
    if (!message) {
      const std::optional<std::string> end = child.end();
      Result result = end ? Result{Status::kCrashed, *end}
                          : Result{Status::kHung, fmt::format("no answer within {:g} s",
                                                              has_started ? timeout_s : start_s)};
      result.output = child.last_output();
      findings.push_back({label, result});
      return;
    }
    Result result = Result::from_json(*message);
    if (result.is_failure()) result.output = child.last_output();
    findings.push_back({label, result});
  }
  static_cast<void>(child.receive(kFarewellS));
}

}  // namespace

std::optional<int> serve_if_child(std::span<const std::string> arguments) {
  is_served = true;
  const bool is_stage = arguments.size() == 3 && arguments[0] == kStageWord;
  const bool is_rank = arguments.size() == 2 && arguments[0] == kRankWord;
  if (!is_stage && !is_rank) return std::nullopt;
  try {
    const Request request = Request::from_json(parse_json(arguments[1], arguments[0]));
    if (is_rank) return serve_as_rank(request);
    serve_stage(request, parse_json(arguments[2], arguments[0]));
    return 0;
  } catch (const std::exception& error) {
    log::write(log::Level::kError, error.what());
    return 1;
  }
}

bool has_children() { return is_served; }

std::vector<std::string> rank_command(const Request& request) {
  return {"sinew", kRankWord, dump_json(request.to_json())};
}

Findings run_stage(const Request& request, double timeout_s) {
  const Checks checks = checks_of(request);
  Findings findings;
  if (!has_children()) run_checks(request, checks, findings, [](const Result&) {});
  while (findings.size() < checks.size()) {
    const Check& next = checks[findings.size()];
    if (const std::optional<Result> skipped = skipping(next, findings, request.stops_early)) {
      findings.push_back({next.label, *skipped});
    } else {
      consult_child(request, checks, findings, timeout_s);
    }
  }
  return findings;
}

}  // namespace sinew::doctor
