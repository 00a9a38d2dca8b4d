#pragma once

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
};

/// Prints the help if `--help` or `-h` is among the arguments, and returns whether it did.
[[nodiscard]] bool print_help_if_asked(const Options& options, Arguments arguments,
                                       const CommandHelp& help);

/// `arguments`, and if their `--config_path` is in a bucket, one more that names a copy of it.
std::vector<std::string> with_fetched_config(Arguments arguments);

/// Parses `arguments` into the declared options. With `--help` or `-h` among them it prints the
/// help instead and returns false; the command then returns 0.
[[nodiscard]] bool parse_or_help(Options& options, Arguments arguments, const CommandHelp& help);

}  // namespace sinew
