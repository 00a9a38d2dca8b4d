#include "doctor/verdict.h"

#include <algorithm>

#include "base/text.h"
#include "doctor/known_errors.h"
#include "doctor/stages.h"

namespace sinew::doctor {
namespace {

std::optional<KnownError> known_error_of(const Result& result) {
  if (result.status != Status::kFailed && result.status != Status::kCrashed) return std::nullopt;
  // What a library printed before it gave up tells more than how the process ended.
  return recognise_error(result.output + "\n" + result.detail);
}

std::string first_sentence(std::string_view text) {
  text = trim(text);
  text = text.substr(0, std::min(text.find('\n'), text.find(". ")));
  if (text.ends_with('.')) text.remove_suffix(1);
  return std::string(text);
}

/// The first finding that keeps `work` from running in `precision`, or null.
const Finding* find_obstacle(std::span<const Finding> findings, Stake work,
                             std::string_view precision) {
  const Finding* skipped = nullptr;
  for (const Finding& finding : findings) {
    const Label& label = finding.label;
    if (label.stake > work || (!label.precision.empty() && label.precision != precision)) continue;
    if (finding.result.is_failure()) return &finding;
    if (!finding.result.works() && skipped == nullptr) skipped = &finding;
  }
  return skipped;
}

std::string either_of(std::span<const std::string> words) {
  if (words.size() == 1) return words.front();
  return fmt::format("{} or {}", fmt::join(words.first(words.size() - 1), ", "), words.back());
}

std::optional<KnownCard> inference_card_of(std::span<const Finding> findings) {
  const Finding* opening = find_finding(findings, kOpening);
  if (opening == nullptr || !opening->result.works()) return std::nullopt;
  return recognise_inference_card(opening->result.facts.at("name").get<std::string>());
}

}  // namespace

std::string describe_failure(const Finding& finding) {
  const std::string& name = finding.label.name;
  const Result& result = finding.result;
  const std::optional<KnownError> known = known_error_of(result);
  switch (result.status) {
    case Status::kWrong:
      return fmt::format("{} gives wrong numbers ({})", name, result.detail);
    case Status::kCrashed:
      return fmt::format("{} crashes with {}", name, known ? known->name : result.detail);
    case Status::kHung:
      return fmt::format("{} hangs ({})", name, result.detail);
    case Status::kFailed:
      return known ? fmt::format("{} fails with {}", name, known->name)
                   : fmt::format("{} fails: {}", name, first_sentence(result.detail));
    default:
      return fmt::format("{} was not tried ({})", name, result.detail);
  }
}

std::string advice_for(const Finding& finding) {
  const Result& result = finding.result;
  if (!result.advice.empty()) return result.advice;
  if (const std::optional<KnownError> known = known_error_of(result)) return known->advice;
  switch (result.status) {
    case Status::kWrong:
      return "Do not trust what is computed here. See whether --opt.all=false or another card "
             "gives right numbers, and report it with `sinew doctor --json`.";
    case Status::kCrashed:
      return "A crash most often means that driver, toolkit and PyTorch are not of matching "
             "releases. Compare their versions with the vendor's table.";
    case Status::kHung:
      return "If the machine is only slow, as a first run that compiles kernels can be, raise "
             "--doctor.timeout. Otherwise look for a stuck process, and read `dmesg`.";
    case Status::kFailed: {
      // Sinew's own messages go on to the remedy.
      const std::string_view line = trim(result.detail).substr(0, trim(result.detail).find('\n'));
      const std::size_t end = line.find(". ");
      return end == std::string_view::npos ? "" : std::string(line.substr(end + 2));
    }
    default:
      return {};
  }
}

Ability judge(std::span<const Finding> findings, Stake work,
              std::span<const std::string> precisions) {
  Ability ability;
  const Finding* obstacle = nullptr;
  for (const std::string& precision : precisions) {
    if (work == Stake::kTraining && precision.starts_with("int8")) continue;
    const Finding* own = find_obstacle(findings, work, precision);
    if (own == nullptr) ability.precisions.push_back(precision);
    // The reason to give is one that no other precision would escape.
    if (own != nullptr && (obstacle == nullptr || own->label.precision.empty())) obstacle = own;
  }
  if (!ability.precisions.empty() || obstacle == nullptr) {
    ability.summary = "yes, " + either_of(ability.precisions);
    return ability;
  }
  ability.summary = "no, " + describe_failure(*obstacle);
  const std::optional<KnownCard> card = inference_card_of(findings);
  if (card && obstacle->label.stake == Stake::kTraining) {
    ability.summary += fmt::format("; {}", card->remark);
    ability.advice.emplace_back(card->advice);
  }
  if (std::string advice = advice_for(*obstacle); !advice.empty()) {
    ability.advice.push_back(std::move(advice));
  }
  return ability;
}

}  // namespace sinew::doctor
