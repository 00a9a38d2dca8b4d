#pragma once

#include <functional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "base/options.h"

namespace sinew {

/// What follows a command's name on the command line.
using Arguments = std::span<const std::string>;

struct CommandHelp {
  /// "sinew eval --policy.path=DIR [FLAGS]".
  std::string_view usage;
  std::string_view summary;
  /// Printed after the flags.
  std::string more = {};
  /// A command whose flags this one takes beside its own, such as "train".
  std::string_view also_flags_of = {};
};

struct Subcommand {
  std::string_view name;
  std::function<int(Arguments, const CommandHelp&)> run;
  CommandHelp help;
};

/// What `--help` says of a command: its flags, or else the names of its subcommands.
struct HelpPage {
  std::string usage;
  std::string summary;
  std::vector<Declaration> flags;
  std::string also_flags_of;
  std::vector<std::string> subcommands;
};

/// Prints the help if `--help` or `-h` is among the arguments, and returns whether it did.
[[nodiscard]] bool print_help_if_asked(const Options& options, Arguments arguments,
                                       const CommandHelp& help);

/// `arguments`, and if their `--config_path` is in a bucket, one more that names a copy of it.
std::vector<std::string> with_fetched_config(Arguments arguments);

/// Parses `arguments` into the declared options. With `--help` or `-h` among them it prints the
/// help instead and returns false; the command then returns 0.
[[nodiscard]] bool parse_or_help(Options& options, Arguments arguments, const CommandHelp& help);

/// Runs the subcommand that the first argument names, or lists them all for `--help`. `parent` is
/// what the user typed before it, such as "sinew dataset".
int run_subcommand(std::string_view parent, const std::vector<Subcommand>& subcommands,
                   Arguments arguments);

/// The page that `ask_for_help` would have printed through the functions above. The flag reference
/// and the shells' completion are made of these, so no command is listed a second time.
HelpPage capture_help(const std::function<void()>& ask_for_help);

}  // namespace sinew
