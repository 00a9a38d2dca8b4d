#include "cli/command_tree.h"

#include <algorithm>

#include "base/text.h"
#include "cli/commands.h"
#include "envs/registry.h"
#include "envs/settings.h"
#include "policies/registry.h"
#include "policies/settings.h"

namespace sinew {
namespace {

/// The first sentence, in the style of the program's own list of commands.
std::string brief_of(std::string summary) {
  summary += ' ';
  summary.erase(std::min(summary.find(". "), summary.size() - 1));
  return summary.empty() ? "" : lower_case(summary.substr(0, 1)) + summary.substr(1);
}

/// Adds what `words` name under `command`, and all that is below it.
void add_commands(const Command& command, const std::vector<std::string>& words,
                  std::vector<CommandNode>& nodes) {
  std::vector<std::string> arguments = words;
  arguments.emplace_back("--help");
  const HelpPage help = capture_help([&] { command.run(arguments); });
  CommandNode node{.name = fmt::format("sinew {}", command.name),
                   .brief = words.empty() ? std::string(command.summary) : brief_of(help.summary),
                   .help = help};
  for (const std::string& word : words) node.name += " " + word;
  nodes.push_back(std::move(node));
  for (const std::string& name : help.subcommands) {
    arguments.back() = name;
    add_commands(command, arguments, nodes);
  }
}

/// A command that declares all of `group` hands the group's other flags to the chosen type.
void add_selector(CommandTree& tree, TypeSelector selector, const std::vector<Declaration>& group) {
  for (CommandNode& command : tree.commands) {
    const std::vector<Declaration> flags = tree.flags_of(command);
    const auto is_declared = [&flags](const Declaration& flag) {
      return std::ranges::find(flags, flag.name, &Declaration::name) != flags.end();
    };
    if (!std::ranges::all_of(group, is_declared)) continue;
    command.selectors.push_back(selector.flag);
    for (Declaration& flag : command.help.flags) {
      if (flag.name != selector.flag || !flag.choices.empty()) continue;
      for (const TypeSettings& settings : selector.types) flag.choices.push_back(settings.type);
    }
  }
  tree.selectors.push_back(std::move(selector));
}

}  // namespace

const CommandNode* CommandTree::find(std::string_view name) const {
  const auto found = std::ranges::find(commands, name, &CommandNode::name);
  return found == commands.end() ? nullptr : &*found;
}

std::vector<Declaration> CommandTree::flags_of(const CommandNode& command) const {
  std::vector<Declaration> flags = command.help.flags;
  if (!command.help.also_flags_of.empty()) {
    const std::vector<Declaration>& more = find("sinew " + command.help.also_flags_of)->help.flags;
    flags.insert(flags.end(), more.begin(), more.end());
  }
  return flags;
}

CommandTree command_tree() {
  CommandTree tree{.commands = {{.name = "sinew"}}};
  for (const Command& command : command_table()) {
    tree.commands.front().help.subcommands.emplace_back(command.name);
    add_commands(command, {}, tree.commands);
  }
  add_selector(tree, {"policy.type", policy_settings()},
               declarations_of("policy", PolicyOptions{}));
  add_selector(tree, {"env.type", env_settings()}, declarations_of("env", EnvOptions{}));
  return tree;
}

Declaration config_path_flag() {
  return {.name = "config_path", .type = "PATH", .help = "reads the same keys from JSON or YAML"};
}

}  // namespace sinew
