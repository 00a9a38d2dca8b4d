#pragma once

#include <string>
#include <vector>

#include "base/declarations.h"
#include "cli/command.h"

namespace sinew {

/// A flag whose value brings more flags with it: `policy.type` or `env.type`.
struct TypeSelector {
  std::string flag;
  std::vector<TypeSettings> types;
};

struct CommandNode {
  /// As it is typed: "sinew", "sinew dataset" or "sinew dataset info".
  std::string name;
  /// A few words for a list of commands.
  std::string brief;
  HelpPage help;
  /// The `TypeSelector::flag`s that it takes.
  std::vector<std::string> selectors;
};

/// The whole command line as data, gathered by asking each command for its help.
struct CommandTree {
  /// A parent comes just before its subcommands, and the program itself first.
  std::vector<CommandNode> commands;
  std::vector<TypeSelector> selectors;

  /// Null if there is none of that name.
  [[nodiscard]] const CommandNode* find(std::string_view name) const;
  /// Its own flags, and those of its `also_flags_of`.
  [[nodiscard]] std::vector<Declaration> flags_of(const CommandNode& command) const;
};

CommandTree command_tree();

/// `--config_path`, which `Options::parse` reads for every command.
Declaration config_path_flag();

}  // namespace sinew
