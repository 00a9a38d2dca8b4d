#include "doctor/check.h"

#include <c10/util/Exception.h>

#include <algorithm>
#include <array>

#include "base/secrets.h"

namespace sinew::doctor {

std::string_view name_of(Status status) {
  constexpr std::array kNames{"passed", "warning", "skipped", "failed", "wrong", "crashed", "hung"};
  return kNames.at(static_cast<std::size_t>(status));
}

// Only the process that ran the check knows the secrets that it read from files.
Json Result::to_json() const {
  return {{"status", static_cast<int>(status)},
          {"detail", redacted(detail)},
          {"advice", advice},
          {"facts", facts}};
}

Result Result::from_json(const Json& values) {
  return {.status = static_cast<Status>(values.at("status").get<int>()),
          .detail = values.at("detail"),
          .advice = values.at("advice"),
          .facts = values.at("facts")};
}

const Finding* find_finding(std::span<const Finding> findings, std::string_view name) {
  const auto found = std::ranges::find_if(
      findings, [&](const Finding& finding) { return finding.label.name == name; });
  return found == findings.end() ? nullptr : &*found;
}

Result result_of(const std::function<Result()>& run) {
  try {
    return run();
  } catch (const c10::Error& error) {
    return {Status::kFailed, error.what_without_backtrace()};
  } catch (const std::exception& error) {
    return {Status::kFailed, error.what()};
  }
}

}  // namespace sinew::doctor
