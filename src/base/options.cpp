#include "base/options.h"

#include <algorithm>
#include <cmath>
#include <cstdlib>

#include "base/declarations.h"
#include "base/log.h"
#include "base/text.h"

namespace sinew {
namespace {

constexpr std::size_t kMaxOptionsFileBytes = std::size_t{16} << 20U;

/// How the user would recognise an option: as a flag, or as a key of a file.
std::string spelling(std::string_view name, std::string_view source) {
  return source.empty() ? fmt::format("--{}", name) : fmt::format("\"{}\" in {}", name, source);
}

/// LeRobot writes every option into this file, so few of them are anybody's wish.
bool is_saved_run(std::string_view source) {
  return fs::path(source).filename() == "train_config.json";
}

bool is_under(std::string_view name, std::string_view group) {
  return name.size() > group.size() && name.starts_with(group) && name[group.size()] == '.';
}

bool is_neutral(const Json& value, const Json& neutral, std::string_view what) {
  if (json_detail::means_null(value)) return true;
  if (neutral.is_boolean()) return json_as<bool>(value, what) == neutral.get<bool>();
  if (neutral.is_number()) return json_as<double>(value, what) == neutral.get<double>();
  if (neutral.is_string()) return Json(json_as<std::string>(value, what)) == neutral;
  if (neutral.is_array()) return json_detail::to_list(value, what) == neutral;
  return neutral.is_object() && json_detail::to_map(value, what) == neutral;
}

Json read_options_file(const fs::path& path) {
  const std::string text = read_file(path, kMaxOptionsFileBytes);
  const std::string extension = lower_case(path.extension().string());
  const bool is_json = extension == ".json" || (extension != ".yaml" && extension != ".yml" &&
                                                trim(decode_text(text)).starts_with('{'));
  return is_json ? parse_json(text, path.string()) : parse_yaml(text, path.string());
}

struct CommandLine {
  std::vector<std::pair<std::string, Json>> flags;
  std::vector<std::string> bare;
};

bool is_boolean_word(const std::string& word) {
  const std::string lower = lower_case(word);
  return lower == "true" || lower == "false" || lower == "1" || lower == "0";
}

/// A flag without a value is true. `is_boolean` keeps such a flag from taking a bare argument.
CommandLine split_command_line(std::span<const std::string> arguments,
                               const std::function<bool(const std::string&)>& is_boolean) {
  CommandLine line;
  for (std::size_t i = 0; i < arguments.size(); ++i) {
    const std::string& argument = arguments[i];
    if (!argument.starts_with("--")) {
      // A line pasted with a space after a backslash holds blank arguments.
      if (!trim(argument).empty()) line.bare.push_back(argument);
      continue;
    }
    const std::size_t equals = argument.find('=');
    const std::string name = argument.substr(2, std::min(equals, argument.size()) - 2);
    if (equals != std::string::npos) {
      line.flags.emplace_back(name, argument.substr(equals + 1));
    } else if (i + 1 < arguments.size() && !arguments[i + 1].starts_with("--") &&
               (!is_boolean(name) || is_boolean_word(arguments[i + 1]))) {
      line.flags.emplace_back(name, arguments[++i]);
    } else {
      line.flags.emplace_back(name, true);
    }
  }
  return line;
}

}  // namespace

fs::path options_detail::expand_home(const fs::path& path) {
  const char* home = std::getenv("HOME");
  if (home == nullptr || path.empty() || *path.begin() != "~") return path;
  return home + path.string().substr(1);
}

Option& Option::at_least(double lowest) {
  lowest_ = lowest;
  return *this;
}

Option& Option::above(double bound) {
  above_ = bound;
  return *this;
}

Option& Option::at_most(double highest) {
  highest_ = highest;
  return *this;
}

Option& Option::one_of(std::vector<std::string> choices) {
  choices_ = std::move(choices);
  return *this;
}

Option& Option::required() {
  required_ = true;
  return *this;
}

Option& Option::alias(std::string_view name) {
  aliases_.push_back(group_ + std::string(name));
  return *this;
}

Option& Option::positional() {
  positional_ = true;
  return *this;
}

void Option::check(const Json& value, std::string_view what) const {
  if (value.is_array()) {
    for (const Json& item : value) check(item, what);
  } else if (value.is_number()) {
    const auto number = value.get<double>();
    if (!std::isfinite(number)) fail("{} must be a finite number, but is {}.", what, number);
    if (lowest_ && number < *lowest_)
      fail("{} must be at least {}, but is {}.", what, *lowest_, number);
    if (above_ && number <= *above_) fail("{} must be above {}, but is {}.", what, *above_, number);
    if (highest_ && number > *highest_)
      fail("{} must be at most {}, but is {}.", what, *highest_, number);
  } else if (value.is_string() && !choices_.empty() &&
             std::ranges::find(choices_, value.get<std::string>()) == choices_.end()) {
    fail("{} must be one of {}, but is {}.", what, fmt::join(choices_, ", "), dump_json(value));
  }
}

Option& Options::declare(Option::Kind kind, std::string_view name, std::string_view help) {
  Option& option = options_.emplace_back();
  option.kind_ = kind;
  option.group_ = prefix_;
  option.name_ = prefix_ + std::string(name);
  option.help_ = help;
  return option;
}

void Options::unused(std::string_view name, std::string_view advice) {
  declare(Option::Kind::kUnused, name, advice);
}

void Options::fixed(std::string_view name, Json neutral, std::string_view advice) {
  declare(Option::Kind::kFixed, name, advice).neutral_ = std::move(neutral);
}

void Options::rest(Json& field, std::map<std::string, std::string>* sources) {
  Option& option = declare(Option::Kind::kRest, "", "");
  option.rest_ = &field;
  option.rest_sources_ = sources;
}

Option* Options::find(std::string_view name) {
  const auto is_named = [&](const Option& option) {
    return option.name_ == name ||
           std::ranges::find(option.aliases_, name) != option.aliases_.end();
  };
  const auto covers = [&](const Option& option) {
    return is_under(name, option.name_) &&
           (option.kind_ != Option::Kind::kField || option.type_ == "MAP");
  };
  auto found = std::ranges::find_if(options_, is_named);
  if (found == options_.end()) found = std::ranges::find_if(options_, covers);
  return found == options_.end() || found->kind_ == Option::Kind::kRest ? nullptr : &*found;
}

void Options::assign_declared(Option& option, const std::string& name, const Json& value,
                              std::string_view source) {
  const std::string what = spelling(name, source);
  if (option.kind_ == Option::Kind::kFixed) {
    if (!is_neutral(value, option.neutral_, what)) {
      fail("{} is {}, which would change the result and is not supported: {}", what,
           dump_json(value), option.help_);
    }
  } else if (option.kind_ == Option::Kind::kUnused) {
    const bool is_off = value.is_null() || value == false;  // Flags arrive as text.
    if (!is_off && given_.insert(option.name_).second && !is_saved_run(source)) {
      log::warn("{} has no effect here: {}", what, option.help_);
    }
  } else {
    if (source.empty() && value.is_boolean() && option.type_ != "BOOL") {
      fail("{} needs a value: {}={}", what, what, option.type_);
    }
    if (is_under(name, option.name_) && option.type_ == "MAP") {
      Json map = option.get_();
      map[name.substr(option.name_.size() + 1)] = value;
      option.set_(map, what);
    } else {
      option.set_(value, what);
    }
    option.check(option.get_(), what);
    given_.insert(option.name_);
  }
}

void Options::assign(const std::string& name, const Json& value, std::string_view source,
                     Unknown unknown) {
  const bool is_group = std::ranges::any_of(
      options_, [&](const Option& option) { return is_under(option.name_, name); });
  if (is_group) {
    if (json_detail::means_null(value)) return;
    const Json members = json_detail::to_map(value, spelling(name, source));
    for (const auto& [key, member] : members.items()) {
      assign(fmt::format("{}.{}", name, key), member, source, unknown);
    }
    return;
  }
  if (Option* option = find(name)) {
    assign_declared(*option, name, value, source);
    return;
  }
  for (const Option& option : options_) {
    if (option.kind_ == Option::Kind::kRest && name.starts_with(option.group_)) {
      const std::string key = name.substr(option.group_.size());
      (*option.rest_)[key] = value;
      if (option.rest_sources_ != nullptr) (*option.rest_sources_)[key] = source;
      given_.insert(name);
      return;
    }
  }
  if (unknown == Unknown::kRefuse) {
    fail("{} is not an option. {}", spelling(name, source), suggestion(name));
  }
  log::warn("{} is unknown to this version and has no effect.", spelling(name, source));
}

std::string Options::suggestion(std::string_view name) const {
  std::vector<std::string> names;
  for (const Option& option : options_) {
    if (option.kind_ != Option::Kind::kRest) names.push_back(option.name_);
  }
  std::string nearest = nearest_word(name, names);
  if (nearest.empty()) {
    // The right word in the wrong group, or in none.
    const std::string last = "." + std::string(name.substr(name.rfind('.') + 1));
    const auto found = std::ranges::find_if(
        names, [&](const std::string& known) { return ("." + known).ends_with(last); });
    if (found != names.end()) nearest = *found;
  }
  return nearest.empty() ? "--help lists them." : fmt::format("Did you mean --{}?", nearest);
}

void Options::apply(const Json& values, std::string_view source, Unknown unknown) {
  try {
    if (values.is_null()) return;
    if (!values.is_object()) fail("{} must hold a map from option names to values.", source);
    const auto given_before = given_;
    for (const auto& [name, value] : values.items()) assign(name, value, source, unknown);
    if (!is_saved_run(source)) return;
    std::vector<std::string> unused;
    for (const Option& option : options_) {
      if (option.kind_ != Option::Kind::kUnused || given_before.contains(option.name_)) continue;
      // A flag of the same name still gets its warning.
      if (given_.erase(option.name_) > 0) unused.push_back(option.name_);
    }
    if (!unused.empty()) log::info("Not used from {}: {}.", source, fmt::join(unused, ", "));
  } catch (const Error& error) {
    throw UsageError(error.what());
  }
}

void Options::assign_bare(std::span<const std::string> bare) {
  for (const Option& option : options_) {
    if (option.positional_ && !bare.empty()) {
      const bool takes_all = option.type_ == "LIST";
      apply(Json{{option.name_, takes_all ? Json(bare) : Json(bare.front())}}, "");
      bare = bare.subspan(takes_all ? bare.size() : 1);
    }
  }
  if (!bare.empty()) {
    fail_usage(
        "Unexpected argument \"{}\". Flags are written --name=value; quote a value that has "
        "spaces.",
        bare.front());
  }
}

void Options::parse(std::span<const std::string> arguments, Pass pass) {
  for (const Option& option : options_) {
    // An unused option warns only the first time that it is given.
    if (pass == Pass::kFlagsOnly && option.kind_ == Option::Kind::kUnused)
      given_.insert(option.name_);
  }
  const CommandLine line = split_command_line(arguments, [this](const std::string& name) {
    const Option* option = find(name);
    return option != nullptr && option->type_ == "BOOL";
  });
  for (const auto& [name, value] : line.flags) {
    if (name != "config_path") continue;
    if (!value.is_string()) fail_usage("--config_path needs a value: --config_path=FILE");
    config_path_ = options_detail::expand_home(value.get<std::string>());
    // LeRobot takes a checkpoint's folder too.
    if (fs::is_directory(config_path_)) config_path_ /= "train_config.json";
  }
  if (!config_path_.empty() && pass == Pass::kWhole) {
    apply(read_options_file(config_path_), config_path_.string());
  }
  for (const auto& [name, value] : line.flags) {
    if (name != "config_path") apply(Json{{name, value}}, "");
  }

  assign_bare(line.bare);
  for (const Option& option : options_) {
    if (option.required_ && (!given(option.name_) || option.get_().is_null())) {
      fail_usage("{} is required: {}.", option.positional_ ? option.name_ : "--" + option.name_,
                 option.help_);
    }
  }
}

bool Options::given(std::string_view name) const { return given_.contains(name); }

Json Options::to_json() const {
  Json tree = Json::object();
  const auto slot = [&tree](std::string name) -> Json& {
    Json* node = &tree;
    for (std::size_t dot = name.find('.'); dot != std::string::npos; dot = name.find('.')) {
      node = &(*node)[name.substr(0, dot)];
      name.erase(0, dot + 1);
    }
    return name.empty() ? *node : (*node)[name];
  };
  for (const Option& option : options_) {
    if (option.kind_ == Option::Kind::kField) slot(option.name_) = option.get_();
    if (option.kind_ == Option::Kind::kRest && option.rest_->is_object()) {
      slot(option.name_).update(*option.rest_);
    }
  }
  return tree;
}

std::vector<Declaration> Options::declarations() const {
  std::vector<Declaration> all;
  for (const Option& option : options_) {
    if (option.kind_ == Option::Kind::kRest) continue;
    const bool is_field = option.kind_ == Option::Kind::kField;
    const auto other_kind = option.kind_ == Option::Kind::kUnused ? Declaration::Kind::kUnused
                                                                  : Declaration::Kind::kFixed;
    all.push_back({.kind = is_field ? Declaration::Kind::kField : other_kind,
                   .name = option.name_,
                   .aliases = option.aliases_,
                   .type = option.type_,
                   .choices = option.choices_,
                   .help = option.help_,
                   .value = is_field ? option.get_() : option.neutral_,
                   .is_required = option.required_,
                   .is_positional = option.positional_});
  }
  return all;
}

std::string Options::help() const { return format_help(declarations()); }

std::string format_help(std::span<const Declaration> declarations) {
  std::string text;
  std::vector<std::string> accepted;
  for (const Declaration& option : declarations) {
    if (option.kind == Declaration::Kind::kUnused) accepted.push_back("--" + option.name);
    if (option.kind != Declaration::Kind::kField) continue;
    const std::string values =
        option.choices.empty() ? option.type : fmt::to_string(fmt::join(option.choices, "|"));
    const Json& value = option.value;
    std::string note;
    if (option.is_required) {
      note = " (required)";
    } else if (!value.empty()) {
      note = fmt::format(" (default: {})",
                         value.is_string() ? value.get<std::string>() : dump_json(value));
    }
    text += fmt::format("  --{}={}\n{}", option.name, values, wrap(option.help + note, 6));
  }
  if (!accepted.empty()) {
    text += "\n  LeRobot flags that are accepted with a warning:\n";
    text += wrap(fmt::to_string(fmt::join(accepted, " ")), 6);
  }
  return text;
}

}  // namespace sinew
