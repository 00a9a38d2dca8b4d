#include <algorithm>
#include <array>

#include "base/text.h"
#include "cli/command_tree.h"
#include "cli/commands.h"
#include "cli/completion_scripts.h"

namespace sinew {
namespace {

/// completion_scripts.h says what scopes and their entries are.
struct CompletionScope {
  std::string name;
  std::vector<std::string> entries;
};

struct Shell {
  std::string_view name;
  /// `_sinew_scope` is its opening, a case for each scope's name and entries, and its closing.
  std::string_view opening;
  std::string_view scope;
  std::string_view closing;
  std::string_view driver;
};

constexpr std::string_view kPosixCase = "    {}) printf '%s\\n' \\\n      {} ;;\n";
constexpr std::string_view kPosixClosing = "    *) return 1 ;;\n  esac\n}\n";
constexpr std::array kShells{
    Shell{"bash", "_sinew_scope() {\n  case $1 in\n", kPosixCase, kPosixClosing, kBashCompletion},
    Shell{"zsh", "#compdef sinew\n_sinew_scope() {\n  case $1 in\n", kPosixCase, kPosixClosing,
          kZshCompletion},
    Shell{"fish", "function _sinew_scope\n  switch $argv[1]\n",
          "    case {}\n      printf '%s\\n' \\\n      {}\n",
          "    case '*'\n      return 1\n  end\nend\n", kFishCompletion},
};

/// With its description cut to the first clause, since a menu has one line for it.
std::string completion_entry(std::string_view word, std::string_view values,
                             std::string_view description) {
  for (const std::string_view end : {"; ", ". ", " ("}) {
    description = description.substr(0, description.find(end));
  }
  return fmt::format("{}\t{}\t{}", word, values, description.empty() ? "-" : description);
}

std::string values_of(const Declaration& flag) {
  if (!flag.choices.empty()) return fmt::to_string(fmt::join(flag.choices, " "));
  if (flag.type == "BOOL") return "true false";
  return flag.type == "PATH" ? "/" : "-";
}

void add_flag_entries(const std::vector<Declaration>& flags, std::vector<std::string>& entries) {
  for (const Declaration& flag : flags) {
    if (flag.kind != Declaration::Kind::kField) continue;
    if (!flag.is_positional) {
      const std::string word = fmt::format("--{}{}", flag.name, flag.type == "BOOL" ? "" : "=");
      entries.push_back(completion_entry(word, values_of(flag), flag.help));
    } else if (flag.choices.empty()) {
      entries.push_back(completion_entry("/", "-", ""));
    } else {
      for (const std::string& choice : flag.choices) {
        entries.push_back(completion_entry(choice, "-", flag.help));
      }
    }
  }
}

CompletionScope command_scope(const CommandTree& tree, const CommandNode& command) {
  CompletionScope scope{.name = command.name};
  for (const std::string& name : command.help.subcommands) {
    scope.entries.push_back(
        completion_entry(name, "-", tree.find(fmt::format("{} {}", command.name, name))->brief));
  }
  if (command.help.subcommands.empty()) add_flag_entries({config_path_flag()}, scope.entries);
  add_flag_entries(tree.flags_of(command), scope.entries);
  // Several bare arguments may be paths.
  const auto repeats = std::ranges::unique(scope.entries);
  scope.entries.erase(repeats.begin(), repeats.end());
  scope.entries.push_back(completion_entry("--help", "-", "say what it does"));
  if (command.name == "sinew") {
    scope.entries.push_back(completion_entry("--version", "-", "print the version"));
  }
  for (const std::string& selector : command.selectors) {
    scope.entries.push_back(completion_entry("@", fmt::format("--{}=", selector), ""));
  }
  return scope;
}

/// Each name once, with the choices of all types.
std::vector<Declaration> flags_of_all_types(const TypeSelector& selector) {
  std::vector<Declaration> all;
  for (const TypeSettings& settings : selector.types) {
    for (const Declaration& flag : settings.flags) {
      if (flag.kind != Declaration::Kind::kField) continue;
      auto known = std::ranges::find(all, flag.name, &Declaration::name);
      if (known == all.end()) known = all.insert(known, flag);
      for (const std::string& choice : flag.choices) {
        if (std::ranges::count(known->choices, choice) == 0) known->choices.push_back(choice);
      }
    }
  }
  return all;
}

std::vector<CompletionScope> completion_scopes(const CommandTree& tree) {
  std::vector<CompletionScope> scopes;
  scopes.reserve(tree.commands.size());
  for (const CommandNode& command : tree.commands) scopes.push_back(command_scope(tree, command));
  for (const TypeSelector& selector : tree.selectors) {
    std::vector<TypeSettings> types = selector.types;
    types.push_back({.type = "", .flags = flags_of_all_types(selector)});
    for (const TypeSettings& settings : types) {
      scopes.push_back({.name = fmt::format("--{}={}", selector.flag, settings.type)});
      add_flag_entries(settings.flags, scopes.back().entries);
    }
  }
  return scopes;
}

std::string completion_script(const Shell& shell) {
  std::string script(shell.opening);
  for (CompletionScope& scope : completion_scopes(command_tree())) {
    for (std::string& entry : scope.entries) entry = shell_quote(entry);
    script += fmt::format(fmt::runtime(shell.scope), shell_quote(scope.name),
                          fmt::join(scope.entries, " \\\n      "));
  }
  return fmt::format("{}{}{}", script, shell.closing, shell.driver);
}

}  // namespace

int completion_command(Arguments arguments) {
  std::vector<std::string> names;
  names.reserve(kShells.size());
  for (const Shell& shell : kShells) names.emplace_back(shell.name);
  std::string name;
  Options options;
  options.add("shell", name, "the shell that will read it").one_of(names).positional().required();
  const CommandHelp help{
      .usage = "sinew completion bash|zsh|fish",
      .summary =
          "Prints a script that completes commands, flags, choices and paths. Load it with "
          "`source <(sinew completion bash)`, the same for zsh after compinit, or `sinew "
          "completion fish | source`. It never runs the program, so load it anew after an update."};
  if (!parse_or_help(options, arguments, help)) return 0;
  fmt::print("{}", completion_script(*std::ranges::find(kShells, name, &Shell::name)));
  return 0;
}

}  // namespace sinew
