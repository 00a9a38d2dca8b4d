#include "envs/libero/bddl.h"

#include <algorithm>
#include <charconv>
#include <cmath>
#include <numbers>
#include <optional>
#include <set>
#include <span>
#include <utility>

#include "base/error.h"
#include "base/log.h"
#include "base/text.h"
#include "envs/libero/expression.h"

namespace sinew::libero {
namespace {

/// The benchmark's largest has 5 kB.
constexpr std::size_t kMaxBddlBytes = std::size_t{1} << 20U;

struct PredicateForm {
  std::string_view name;
  /// True and False ignore theirs, of which LIBERO wants one or two.
  std::size_t least_arguments;
  std::size_t most_arguments;
};

/// In the order of `Predicate`.
constexpr std::array<PredicateForm, 9> kPredicateForms{{{"On", 2, 2},
                                                        {"In", 2, 2},
                                                        {"Open", 1, 1},
                                                        {"Close", 1, 1},
                                                        {"Turnon", 1, 1},
                                                        {"Turnoff", 1, 1},
                                                        {"Up", 1, 1},
                                                        {"True", 0, 2},
                                                        {"False", 0, 2}}};

/// Takes a signed number, or pi, from the front of `text`.
std::optional<double> take_factor(std::string_view& text) {
  const double sign = text.starts_with('-') ? -1 : 1;
  if (text.starts_with('-') || text.starts_with('+')) text.remove_prefix(1);
  for (const std::string_view name : {"np.pi", "pi"}) {
    if (!text.starts_with(name)) continue;
    text.remove_prefix(name.size());
    return sign * std::numbers::pi;
  }
  double value = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), value);
  if (error != std::errc()) return std::nullopt;
  text.remove_prefix(end - text.data());
  return sign * value;
}

/// LIBERO hands angles to Python's `eval`. This reads what that is for: "-3*pi/4+0.1".
std::optional<double> evaluate_arithmetic(std::string_view text) {
  double sum = 0;
  while (!text.empty()) {
    std::optional<double> term = take_factor(text);
    while (term && (text.starts_with('*') || text.starts_with('/'))) {
      const bool divide = text.front() == '/';
      text.remove_prefix(1);
      const std::optional<double> factor = take_factor(text);
      if (!factor) return std::nullopt;
      term = divide ? *term / *factor : *term * *factor;
    }
    if (!term || (!text.empty() && text.front() != '+' && text.front() != '-')) return std::nullopt;
    sum += *term;
  }
  return std::isfinite(sum) ? std::optional(sum) : std::nullopt;
}

class ProblemReader {
 public:
  explicit ProblemReader(const fs::path& file) { problem_.file = file; }

  Problem read(const Expression& all) && {
    if (all.items.empty() || all.items[0].word != "define") {
      refuse(all, "A task begins with '(define'.");
    }
    std::set<std::string> seen;
    for (const Expression& section : tail(all)) {
      const std::string& name = head(section, "a section such as (:objects ...)");
      if (!seen.insert(name).second) refuse(section, fmt::format("This is a second '{}'.", name));
      read_section(name, section);
    }
    for (const char* name : {"problem", ":goal"}) {
      if (!seen.contains(name)) refuse(all, fmt::format("The task has no ({} ...).", name));
    }
    return std::move(problem_);
  }

 private:
  [[noreturn]] void refuse(const Expression& where, std::string_view message) const {
    fail_at(problem_.file, where.position, message);
  }

  [[noreturn]] void expect(const Expression& found, std::string_view wanted) const {
    refuse(found, fmt::format("Expected {}, but found {}.", wanted,
                              found.is_list() ? fmt::format("a list of {}", found.items.size())
                                              : fmt::format("'{}'", found.word)));
  }

  [[nodiscard]] const std::string& word(const Expression& item, std::string_view wanted) const {
    if (item.is_list()) expect(item, wanted);
    return item.word;
  }

  [[nodiscard]] const std::string& head(const Expression& list, std::string_view wanted) const {
    if (list.items.empty()) expect(list, wanted);
    return word(list.items[0], wanted);
  }

  static std::span<const Expression> tail(const Expression& list) {
    return std::span(list.items).subspan(1);
  }

  /// The `X` of `(:name X)`.
  [[nodiscard]] const Expression& value(const Expression& list) const {
    if (list.items.size() != 2) {
      refuse(list, fmt::format("'{}' takes one value, but has {}.", list.items[0].word,
                               list.items.size() - 1));
    }
    return list.items[1];
  }

  template <std::size_t kCount>
  [[nodiscard]] std::array<double, kCount> numbers(const Expression& list,
                                                   std::string_view wanted) const {
    if (list.items.size() != kCount) expect(list, wanted);
    std::array<double, kCount> values{};
    for (std::size_t i = 0; i < kCount; ++i) {
      const std::optional<double> number = evaluate_arithmetic(word(list.items[i], "a number"));
      if (!number) expect(list.items[i], "a number");
      values[i] = *number;
    }
    return values;
  }

  [[nodiscard]] std::vector<std::string> words(const Expression& section) const {
    std::vector<std::string> all;
    for (const Expression& item : tail(section)) all.push_back(word(item, "a word"));
    return all;
  }

  void read_section(const std::string& name, const Expression& section) {
    if (name == "problem") {
      problem_.name = word(value(section), "a name");
      problem_.name_position = value(section).position;
    } else if (name == ":domain") {
      if (value(section).word != "robosuite") expect(value(section), "'robosuite'");
    } else if (name == ":language") {
      problem_.language = fmt::format("{}", fmt::join(words(section), " "));
    } else if (name == ":regions") {
      for (const Expression& region : tail(section)) add_region(region);
    } else if (name == ":fixtures") {
      problem_.fixtures = read_instances(section);
    } else if (name == ":objects") {
      problem_.objects = read_instances(section);
    } else if (name == ":obj_of_interest") {
      problem_.objects_of_interest = words(section);
    } else if (name == ":init") {
      for (const Expression& fact : tail(section)) problem_.init.push_back(read_fact(fact));
    } else if (name == ":goal") {
      read_goal(value(section));
    } else if (name != ":requirements" && section.items.size() > 1) {
      log::warn("{}:{}:{}: '{}' is no section of a LIBERO task, and is ignored.",
                problem_.file.string(), section.position.line, section.position.column, name);
    }
  }

  void read_attribute(const Expression& attribute, Region& region) const {
    constexpr std::string_view kWanted =
        "(:target ...), (:ranges ...), (:yaw_rotation ...) or (:rgba ...)";
    const std::string& name = head(attribute, kWanted);
    if (name == ":target") {
      region.target = word(value(attribute), "a name");
    } else if (name == ":rgba") {
      region.rgba = numbers<4>(value(attribute), "four numbers in parentheses");
    } else if (name != ":ranges" && name != ":yaw_rotation") {
      expect(attribute.items[0], kWanted);
    } else if (!value(attribute).is_list()) {
      expect(value(attribute), "a list of lists of numbers");
    } else {
      for (const Expression& entry : value(attribute).items) {
        if (name == ":ranges") {
          region.ranges.push_back(numbers<4>(entry, "(least_x least_y greatest_x greatest_y)"));
        } else {
          region.yaw = numbers<2>(entry, "(least_angle greatest_angle)");
        }
      }
    }
  }

  void add_region(const Expression& list) {
    const std::string& name = head(list, "a region such as (plate_region (:target ...) ...)");
    Region region{.position = list.position};
    for (const Expression& attribute : tail(list)) read_attribute(attribute, region);
    if (region.target.empty()) refuse(list, fmt::format("'{}' has no (:target ...).", name));
    region.name = region.target + "_" + name;
    // As in LIBERO, a region that is defined again keeps its place and takes the new values.
    const auto earlier = std::ranges::find(problem_.regions, region.name, &Region::name);
    (earlier == problem_.regions.end() ? problem_.regions.emplace_back() : *earlier) =
        std::move(region);
  }

  [[nodiscard]] std::vector<Instance> read_instances(const Expression& section) const {
    std::vector<Instance> instances;
    std::size_t untyped = 0;
    const std::span<const Expression> items = tail(section);
    for (std::size_t i = 0; i < items.size(); ++i) {
      if (word(items[i], "a name") != "-") {
        instances.push_back({.name = items[i].word, .position = items[i].position});
        continue;
      }
      if (++i == items.size()) refuse(items.back(), "A category must follow this '-'.");
      const std::string& category = word(items[i], "a category");
      if (std::ranges::find(instances, category, &Instance::category) != instances.end()) {
        refuse(items[i],
               fmt::format("'{0}' is listed twice, and LIBERO would drop the first. Write "
                           "'{0}_1 {0}_2 - {0}'.",
                           category));
      }
      for (; untyped < instances.size(); ++untyped) instances[untyped].category = category;
    }
    if (untyped < instances.size()) {
      fail_at(
          problem_.file, instances[untyped].position,
          fmt::format("'{0}' has no category. Write '{0} - CATEGORY'.", instances[untyped].name));
    }
    return instances;
  }

  [[nodiscard]] Fact read_fact(const Expression& list) const {
    const std::string& name = head(list, "a fact such as (On bowl_1 plate_1)");
    const auto* form = std::ranges::find(
        kPredicateForms, name, [](const PredicateForm& entry) { return lower_case(entry.name); });
    if (form == kPredicateForms.end()) {
      expect(list.items[0], "On, In, Open, Close, Turnon, Turnoff, Up, True or False");
    }
    std::vector<std::string> arguments = words(list);
    if (arguments.size() < form->least_arguments || arguments.size() > form->most_arguments) {
      refuse(list, fmt::format("{} takes {}, but has {}.", form->name,
                               form->most_arguments == 1 ? "one argument" : "two arguments",
                               arguments.size()));
    }
    arguments.resize(form->least_arguments);
    arguments.resize(2);
    return {.predicate = static_cast<Predicate>(form - kPredicateForms.begin()),
            .subject = arguments[0],
            .object = arguments[1],
            .position = list.position};
  }

  void read_goal(const Expression& goal) {
    if (head(goal, "(And FACT...)") != "and") {
      problem_.goal.push_back(read_fact(goal));
      return;
    }
    if (tail(goal).empty()) refuse(goal, "The goal is empty, so every episode would succeed.");
    for (const Expression& fact : tail(goal)) problem_.goal.push_back(read_fact(fact));
  }

  Problem problem_;
};

}  // namespace

std::string_view predicate_name(Predicate predicate) {
  return kPredicateForms.at(static_cast<std::size_t>(predicate)).name;
}

std::string to_string(const Fact& fact) {
  const std::string words =
      fmt::format("{} {} {}", predicate_name(fact.predicate), fact.subject, fact.object);
  return fmt::format("({})", trim(words));
}

Problem parse_bddl(std::string_view bytes, const fs::path& file) {
  return ProblemReader(file).read(parse_expression(bytes, file));
}

Problem read_bddl(const fs::path& file) { return parse_bddl(read_file(file, kMaxBddlBytes), file); }

void fail_at(const fs::path& file, Position position, std::string_view message) {
  fail("{}:{}:{}: {}", file.string(), position.line, position.column, message);
}

}  // namespace sinew::libero
