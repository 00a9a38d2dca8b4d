#include "cli/command.h"

#include <algorithm>

#include "base/text.h"

namespace sinew {

bool print_help_if_asked(const Options& options, Arguments arguments, const CommandHelp& help) {
  const auto asks_for_help = [](const std::string& word) {
    return word == "--help" || word == "-h";
  };
  if (std::ranges::none_of(arguments, asks_for_help)) return false;
  fmt::print(
      "Usage: {}\n\n{}\nFlags (--name=value or --name value):\n  --config_path=FILE\n"
      "      reads the same keys from JSON or YAML; flags override it\n{}{}",
      help.usage, wrap(help.summary, 0), options.help(), help.more);
  return true;
}

bool parse_or_help(Options& options, Arguments arguments, const CommandHelp& help) {
  if (print_help_if_asked(options, arguments, help)) return false;
  options.parse(arguments);
  return true;
}

}  // namespace sinew
