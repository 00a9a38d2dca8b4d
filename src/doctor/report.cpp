#include "doctor/report.h"

#include <algorithm>
#include <array>
#include <cmath>

#include "base/secrets.h"
#include "base/system.h"
#include "base/text.h"
#include "doctor/verdict.h"

namespace sinew::doctor {
namespace {

constexpr int kReportVersion = 1;
constexpr std::size_t kRowIndent = 24;
constexpr std::size_t kVerdictIndent = 13;
/// Of a row's failures, the text tells of this many.
constexpr std::size_t kFailuresTold = 3;
constexpr std::size_t kLongestQuotation = 300;

/// Checks that share a line.
struct Row {
  std::string name;
  std::vector<const Finding*> working;
  std::vector<const Finding*> failed;
  std::vector<const Finding*> skipped;

  /// A precision that does not work is only worth a warning, as there are others.
  [[nodiscard]] Status status() const {
    const auto is_grave = [](const Finding* each) { return each->label.precision.empty(); };
    const auto warns = [](const Finding* each) { return each->result.status == Status::kWarning; };
    if (std::ranges::any_of(failed, is_grave)) return Status::kFailed;
    if (!failed.empty() || std::ranges::any_of(working, warns)) return Status::kWarning;
    return working.empty() ? Status::kSkipped : Status::kPassed;
  }

  [[nodiscard]] std::string summary() const {
    if (working.empty() && failed.empty()) return skipped.front()->result.detail;
    std::vector<std::string> details;
    for (const Finding* each : working) {
      if (!each->result.detail.empty()) details.push_back(each->result.detail);
    }
    std::vector<std::string> parts;
    if (!details.empty()) {
      parts.push_back(fmt::format("{}", fmt::join(details, ", ")));
    } else if (!working.empty()) {
      parts.push_back(fmt::format("{} operators give the right numbers", working.size()));
    }
    for (std::size_t i = 0; i < std::min(failed.size(), kFailuresTold); ++i) {
      parts.push_back(describe_failure(*failed[i]));
    }
    if (failed.size() > kFailuresTold) {
      parts.push_back(fmt::format("{} more fail", failed.size() - kFailuresTold));
    }
    if (!skipped.empty()) parts.push_back(fmt::format("{} not tried", skipped.size()));
    return fmt::format("{}", fmt::join(parts, "; "));
  }
};

std::vector<Row> rows_of(const Section& section) {
  std::vector<Row> rows;
  for (const Finding& finding : section.findings) {
    if (rows.empty() || rows.back().name != finding.label.row) rows.push_back({finding.label.row});
    Row& row = rows.back();
    const Result& result = finding.result;
    (result.works()        ? row.working
     : result.is_failure() ? row.failed
                           : row.skipped)
        .push_back(&finding);
  }
  return rows;
}

std::string title_of(const Request& request) {
  constexpr std::array kTitles{"libraries", "drivers",   "device",  "ranks",
                               "video",     "rendering", "machine", "network"};
  return kTitles.at(static_cast<std::size_t>(request.stage));
}

/// `text` wrapped under `indent`, with `lead` in the margin of its first line.
std::string hanging(std::string lead, std::string_view text, std::size_t indent) {
  lead.resize(std::max(indent, lead.size() + 1), ' ');
  const std::string lines = wrap(replace_all(redacted(text), "\n", " "), indent);
  return lead + (lines.empty() ? "\n" : lines.substr(indent));
}

/// The library's own words, where the summary has only named its error.
std::string quotation_of(const Finding& finding) {
  const Result& result = finding.result;
  const std::string text =
      redacted(trim(result.status == Status::kFailed ? result.detail : result.output));
  if (describe_failure(finding).find(" fails: ") != std::string::npos) return {};
  return text.size() <= kLongestQuotation ? text : text.substr(0, kLongestQuotation) + "...";
}

/// A card's fastest precision comes first, and the CPU's exact one.
Ability ability_of(const Section& section, Stake work) {
  std::vector<std::string> precisions = section.request.precisions;
  precisions.insert(section.request.device == "cpu" ? precisions.begin() : precisions.end(),
                    "fp32");
  return judge(section.findings, work, precisions);
}

struct Conclusion {
  /// Subjects, such as "npu:0" or "video", with what there is to say.
  std::vector<std::pair<std::string, std::string>> lines;
  std::vector<std::string> advice;

  void advise(const std::string& text) {
    if (!text.empty() && std::ranges::find(advice, text) == advice.end()) advice.push_back(text);
  }

  void add_device(const Section& section) {
    const Ability inference = ability_of(section, Stake::kInference);
    const Ability training = ability_of(section, Stake::kTraining);
    lines.emplace_back(section.request.device,
                       fmt::format("inference: {}; training: {}", inference.summary,
                                   inference.precisions.empty() ? "no" : training.summary));
    for (const std::string& text : inference.advice) advise(text);
    for (const std::string& text : training.advice) advise(text);
  }

  void add_other(const Section& section) {
    for (const Finding& finding : section.findings) {
      if (finding.result.is_failure()) {
        lines.emplace_back(title_of(section.request), describe_failure(finding));
      }
      advise(advice_for(finding));
    }
  }
};

Conclusion conclude(std::span<const Section> sections) {
  Conclusion conclusion;
  for (const Section& section : sections) {
    if (section.request.stage == Stage::kDevice) conclusion.add_device(section);
  }
  const std::size_t devices = conclusion.lines.size();
  for (const Section& section : sections) {
    if (section.request.stage != Stage::kDevice) conclusion.add_other(section);
  }
  if (conclusion.lines.size() == devices && sections.size() > devices) {
    conclusion.lines.emplace_back("the rest", "no other check has failed");
  }
  return conclusion;
}

Json json_of(const Row& row) {
  Json json{{"name", row.name}, {"status", name_of(row.status())}, {"summary", row.summary()}};
  for (const auto* group : {&row.working, &row.skipped}) {
    for (const Finding* each : *group) {
      if (each->result.facts.is_object()) json["facts"].update(each->result.facts);
    }
  }
  for (const Finding* each : row.failed) {
    json["failures"].push_back({{"check", each->label.name},
                                {"status", name_of(each->result.status)},
                                {"detail", each->result.detail},
                                {"output", each->result.output}});
  }
  return json;
}

Json json_of(const Section& section) {
  Json json{{"stage", title_of(section.request)},
            {"seconds", std::round(100 * section.seconds) / 100}};
  if (section.request.stage == Stage::kDevice) {
    json["device"] = section.request.device;
    json["inference"] = ability_of(section, Stake::kInference).precisions;
    json["training"] = ability_of(section, Stake::kTraining).precisions;
  }
  for (const Row& row : rows_of(section)) json["rows"].push_back(json_of(row));
  return json;
}

void redact_strings(Json& json) {
  if (json.is_string()) json = redacted(json.get<std::string>());
  if (json.is_structured()) std::ranges::for_each(json, redact_strings);
}

}  // namespace

std::string format_section(const Section& section) {
  constexpr std::array kMarks{"ok", "note", "-", "FAIL"};
  const Request& request = section.request;
  std::string text = title_of(request);
  text[0] = static_cast<char>(std::toupper(text[0]));
  text += request.stage == Stage::kDevice ? fmt::format(" {}\n", request.device) : "\n";
  for (const Row& row : rows_of(section)) {
    const char* mark = kMarks.at(static_cast<std::size_t>(row.status()));
    text += hanging(fmt::format("  {:<6}{}", mark, row.name), row.summary(), kRowIndent);
    if (row.failed.empty()) continue;
    if (const std::string quotation = quotation_of(*row.failed.front()); !quotation.empty()) {
      text += hanging("", fmt::format("\"{}\"", quotation), kRowIndent);
    }
    // The rest would all say that they need this one.
    if (row.failed.front()->label.name == kOpening) break;
  }
  return text + "\n";
}

std::string format_verdict(std::span<const Section> sections) {
  const Conclusion conclusion = conclude(sections);
  std::string text = "Verdict\n";
  for (const auto& [subject, line] : conclusion.lines) {
    text += hanging("  " + subject, line, kVerdictIndent);
  }
  if (!conclusion.advice.empty()) text += "\nWhat to try next\n";
  for (const std::string& advice : conclusion.advice) text += hanging("  -", advice, 4);
  return text;
}

std::string format_json(std::span<const Section> sections) {
  const Conclusion conclusion = conclude(sections);
  Json json{{"version", kReportVersion}, {"sinew", version()}};
  for (const auto& [subject, line] : conclusion.lines) {
    json["verdict"].push_back({{"subject", subject}, {"summary", line}});
  }
  json["advice"] = conclusion.advice;
  for (const Section& section : sections) json["stages"].push_back(json_of(section));
  redact_strings(json);
  return dump_json(json, 2) + "\n";
}

bool is_sound(const Section& section) {
  if (section.request.stage == Stage::kDevice) {
    return !ability_of(section, Stake::kTraining).precisions.empty();
  }
  return std::ranges::none_of(section.findings,
                              [](const Finding& finding) { return finding.result.is_failure(); });
}

}  // namespace sinew::doctor
