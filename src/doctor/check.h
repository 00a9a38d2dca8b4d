#pragma once

#include <cstdint>
#include <functional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "base/json.h"

/// `sinew doctor`: what works on this machine, found by trying it. See docs/doctor.md.
namespace sinew::doctor {

enum class Status : std::uint8_t {
  kPassed,
  /// It works, but will get in the way of some jobs.
  kWarning,
  kSkipped,
  /// It raised an error.
  kFailed,
  /// It gave other numbers than the CPU.
  kWrong,
  kCrashed,
  kHung,
};

/// As `--json` spells it.
std::string_view name_of(Status status);

struct Result {
  Status status = Status::kPassed;
  /// What was found, or the error's message.
  std::string detail;
  /// What to try, where the check knows better than the table of known errors.
  std::string advice;
  /// For programs: null, or an object.
  Json facts;
  /// The end of what the process printed meanwhile, if the check failed.
  std::string output;

  [[nodiscard]] bool works() const { return status <= Status::kWarning; }
  [[nodiscard]] bool is_failure() const { return status >= Status::kFailed; }
  [[nodiscard]] Json to_json() const;
  static Result from_json(const Json& values);
};

/// What a failure of a device's check rules out. Without inference there is no training.
enum class Stake : std::uint8_t { kInference, kTraining, kNothing };

struct Label {
  /// The subject of a sentence, and unique within its stage: "the backward pass of sum".
  std::string name;
  /// The line of the report that it shares with others.
  std::string row;
  Stake stake = Stake::kInference;
  /// The one `--precision` that depends on it, or "" if all do.
  std::string precision;
};

struct Check {
  Label label;
  /// It is skipped unless the earlier checks of these names work.
  std::vector<std::string> needs;
  /// May throw, crash or hang. After a crash the next check runs in a new process, so none may
  /// count on what an earlier one has done.
  std::function<Result()> run;
};
using Checks = std::vector<Check>;

struct Finding {
  Label label;
  Result result;
};
using Findings = std::vector<Finding>;

/// Null if there is none of that name.
const Finding* find_finding(std::span<const Finding> findings, std::string_view name);

/// `run`, with an exception as a failure.
Result result_of(const std::function<Result()>& run);

}  // namespace sinew::doctor
