#include "policies/module_tree.h"

#include <algorithm>
#include <set>

#include "base/error.h"
#include "base/log.h"
#include "base/text.h"
#include "layers/low_rank.h"
#include "policies/name_pattern.h"

namespace sinew {
namespace {

constexpr std::string_view kAttentionOutput = ".out_proj";

bool has_last_parts(std::string_view name, std::string_view suffix) {
  return name.ends_with(suffix) &&
         (name.size() == suffix.size() || name[name.size() - suffix.size() - 1] == '.');
}

}  // namespace

bool lies_within(std::string_view name, std::string_view module) {
  return name.starts_with(module) && (name.size() == module.size() || name[module.size()] == '.');
}

bool lies_within_any(std::string_view name, const std::vector<std::string>& modules) {
  return std::ranges::any_of(modules,
                             [&](const std::string& module) { return lies_within(name, module); });
}

ModuleTree::ModuleTree(ParameterSet& parameters) : parameters_(&parameters) {
  for (Parameter& parameter : parameters.all()) {
    const std::string& name = parameter.name;
    for (auto dot = name.find('.'); dot != std::string::npos; dot = name.find('.', dot + 1)) {
      modules_.try_emplace(name.substr(0, dot));
    }
    if (parameter.adaptable != Adaptable::kNo) modules_[module_of(parameter)] = &parameter;
  }
}

std::string ModuleTree::choices() const {
  std::set<std::string> endings;
  std::string example;
  for (const auto& [module, weight] : modules_) {
    if (weight == nullptr || attention_around(*weight) != nullptr) continue;
    endings.insert(module.substr(module.rfind('.') + 1));
    if (module.size() > example.size()) example = module;
  }
  return fmt::format("Those that can be adapted have names such as {}, and end in: {}.", example,
                     fmt::join(endings, ", "));
}

std::vector<std::string> ModuleTree::ending_in(const std::vector<std::string>& suffixes,
                                               std::string_view what) const {
  std::set<std::string> found;
  std::vector<std::string> unmatched;
  for (const std::string& suffix : suffixes) {
    bool is_matched = false;
    for (const auto& [module, weight] : modules_) {
      if (!has_last_parts(module, suffix)) continue;
      found.insert(module);
      is_matched = true;
    }
    if (!is_matched) unmatched.push_back(suffix);
  }
  if (!found.empty() && !unmatched.empty()) {
    log::warn("{}: no module's name ends in {}. As in PEFT, the others still apply.", what,
              fmt::join(unmatched, " or "));
  }
  return {found.begin(), found.end()};
}

std::vector<std::string> ModuleTree::whole_modules(const std::vector<std::string>& suffixes,
                                                   std::string_view what) const {
  std::vector<std::string> outermost;
  for (const std::string& module : ending_in(suffixes, what)) {
    if (has_last_parts(module, "layers")) {
      fail("{}: {} is a list of modules, which PEFT cannot save. Name its members, such as {}.0.",
           what, module, module);
    }
    if (!lies_within_any(module, outermost)) outermost.push_back(module);
  }
  if (outermost.empty() && !suffixes.empty()) {
    fail("{}: no module's name ends in {}. {}", what, fmt::join(suffixes, " or "), choices());
  }
  return outermost;
}

std::vector<std::string> ModuleTree::matching(const ModuleNames& names,
                                              std::string_view what) const {
  if (names.pattern.empty()) return ending_in(names.suffixes, what);
  const bool is_all_linear = lower_case(names.pattern) == "all-linear";
  const NamePattern pattern = name_pattern(names.pattern, what);
  std::vector<std::string> found;
  for (const auto& [module, weight] : modules_) {
    const bool is_linear = weight != nullptr && weight->adaptable == Adaptable::kLinear;
    if (is_all_linear ? is_linear : pattern(module)) found.push_back(module);
  }
  return found;
}

std::vector<Parameter*> ModuleTree::targets(const ModuleNames& names,
                                            const std::vector<std::string>& whole,
                                            std::string_view what) const {
  const std::vector<std::string> named = matching(names, what);
  if (named.empty()) {
    fail("{}: {} matches no module. {}{}", what,
         names.pattern.empty() ? dump_json(names.suffixes) : fmt::format("\"{}\"", names.pattern),
         names.pattern.empty()
             ? ""
             : "As in PEFT, a text is a regular expression for a whole name, and last parts go in "
               "a list, such as '[\"q_proj\"]'. ",
         choices());
  }
  std::set<const Parameter*> chosen;
  for (const std::string& module : named) {
    if (lies_within_any(module, whole)) continue;
    const Parameter* weight = modules_.at(module);
    if (weight == nullptr) {
      fail(
          "{} matches {}, which is not a projection. Leave it out, or train it whole with "
          "--peft.full_training_modules. {}",
          what, module, choices());
    }
    chosen.insert(weight);
    if (weight->adaptable == Adaptable::kAttention) {
      chosen.insert(modules_.at(module + std::string(kAttentionOutput)));
    }
  }
  if (chosen.empty()) {
    fail("{} matches only modules that are trained whole. Name at least one other.", what);
  }
  std::vector<Parameter*> weights;
  for (Parameter& parameter : parameters_->all()) {
    if (chosen.contains(&parameter)) weights.push_back(&parameter);
  }
  return weights;
}

const Parameter* ModuleTree::attention_around(const Parameter& weight) const {
  const std::string module = module_of(weight);
  if (!module.ends_with(kAttentionOutput)) return nullptr;
  const Parameter* outer = modules_.at(module.substr(0, module.size() - kAttentionOutput.size()));
  return outer != nullptr && outer->adaptable == Adaptable::kAttention ? outer : nullptr;
}

}  // namespace sinew
