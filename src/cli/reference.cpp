#include <algorithm>
#include <map>

#include "base/text.h"
#include "cli/command_tree.h"
#include "cli/commands.h"

namespace sinew {
namespace {

using Kind = Declaration::Kind;

constexpr std::string_view kReferenceOpening = R"(# Flags

`sinew reference` writes this page from the program's own declarations, so do not edit it.
`--help` after a command prints that command's part.

- A flag is written `--name=value` or `--name value`, and a `BOOL` alone means true. A `LIST` or a
  `MAP` is JSON.
- `--config_path=FILE` reads the same keys from JSON or YAML, nested or dotted. Flags override it.
- Every command takes the `--remote.*` flags of [`sinew sync`](#sinew-sync), for the paths that it
  reads from buckets.
- The exit status is 0 when done, 1 after a failure and 2 for wrong usage. Results go to standard
  output, and logs and progress to standard error.
)";

/// Flags of one prefix that the same commands declare in the same words.
struct FlagGroup {
  std::string prefix;
  std::vector<std::string> commands;
  std::vector<Declaration> flags;

  /// A few rows are quicker to read under each command than behind a link.
  [[nodiscard]] bool is_shared() const {
    return commands.size() > 1 && flags.size() > 1 && commands.size() * flags.size() >= 6;
  }
};

/// GitHub's anchor for a heading.
std::string link_to(std::string_view heading) {
  std::string anchor = replace_all(lower_case(heading), " ", "-");
  std::erase_if(anchor, [](char letter) {
    return std::isalnum(static_cast<unsigned char>(letter)) == 0 && letter != '-' && letter != '_';
  });
  return fmt::format("[{}](#{})", heading, anchor);
}

std::string escape_markdown(std::string_view text) {
  std::string escaped;
  bool is_code = false;
  for (const char letter : text) {
    if (letter == '`') is_code = !is_code;
    if (!is_code && (letter == '*' || letter == '<')) escaped += '\\';
    escaped += letter;
  }
  return escaped;
}

std::string as_code(const Json& value) {
  return fmt::format("`{}`", value.is_string() ? value.get<std::string>() : dump_json(value));
}

std::string table_row(const Declaration& flag) {
  std::string meaning = flag.help;
  if (!meaning.ends_with(fmt::to_string(fmt::join(flag.choices, ", ")))) {
    meaning += fmt::format(". One of `{}`", fmt::join(flag.choices, "`, `"));
  }
  for (const std::string& alias : flag.aliases) meaning += fmt::format(". Also `--{}`", alias);
  if (flag.is_positional) meaning += ". May be given bare";
  std::string value = flag.value.empty() ? "" : as_code(flag.value);
  if (flag.is_required) value = "required";
  // The space lets a long map wrap.
  return fmt::format("| `--{}={}` | {} | {} |\n", flag.name, flag.type,
                     replace_all(value, ",\"", ", \""),
                     replace_all(escape_markdown(meaning), "|", "\\|"));
}

std::string flag_table(const std::vector<Declaration>& flags) {
  std::string rows;
  std::vector<std::string> unused;
  std::vector<std::string> fixed;
  for (const Declaration& flag : flags) {
    if (flag.kind == Kind::kField) rows += table_row(flag);
    if (flag.kind == Kind::kUnused) unused.push_back(fmt::format("`--{}`", flag.name));
    if (flag.kind != Kind::kFixed) continue;
    fixed.push_back(fmt::format("`--{}`", flag.name));
    if (!flag.value.is_null()) fixed.back() += " unless " + as_code(flag.value);
  }
  std::string text = rows.empty() ? "" : "\n| Flag | Default | Meaning |\n|---|---|---|\n" + rows;
  if (!unused.empty())
    text += fmt::format("\nIgnored with a warning: {}.\n", fmt::join(unused, ", "));
  if (!fixed.empty()) text += fmt::format("\nRefused: {}.\n", fmt::join(fixed, ", "));
  return text;
}

std::string identity_of(const Declaration& flag) {
  return fmt::format("{}{}{}", static_cast<int>(flag.kind), table_row(flag), dump_json(flag.value));
}

/// Every flag of every command, in exactly one group.
std::vector<FlagGroup> group_flags(const CommandTree& tree) {
  std::map<std::string, std::vector<std::string>> users;
  for (const CommandNode& command : tree.commands) {
    for (const Declaration& flag : command.help.flags) {
      users[identity_of(flag)].push_back(command.name);
    }
  }
  std::vector<FlagGroup> groups;
  for (const CommandNode& command : tree.commands) {
    for (const Declaration& flag : command.help.flags) {
      const std::vector<std::string>& commands = users.at(identity_of(flag));
      if (commands.front() != command.name) continue;
      const std::string prefix = flag.name.substr(0, flag.name.find('.') + 1);
      auto group = std::ranges::find_if(groups, [&](const FlagGroup& known) {
        return known.prefix == prefix && known.commands == commands;
      });
      if (group == groups.end()) group = groups.insert(group, {prefix, commands, {}});
      group->flags.push_back(flag);
    }
  }
  return groups;
}

/// A stray flag joins the widest group of its prefix whose commands all take it.
std::vector<FlagGroup> shared_groups(const CommandTree& tree) {
  const std::vector<FlagGroup> groups = group_flags(tree);
  std::vector<FlagGroup> shared;
  std::ranges::copy_if(groups, std::back_inserter(shared), &FlagGroup::is_shared);
  for (const FlagGroup& stray : groups) {
    if (stray.is_shared()) continue;
    const auto takes_it = [&stray](const std::string& command) {
      return std::ranges::count(stray.commands, command) > 0;
    };
    FlagGroup* home = nullptr;
    for (FlagGroup& group : shared) {
      if (group.prefix != stray.prefix || !std::ranges::all_of(group.commands, takes_it)) continue;
      if (home == nullptr || group.commands.size() > home->commands.size()) home = &group;
    }
    if (home != nullptr) std::ranges::copy(stray.flags, std::back_inserter(home->flags));
  }
  return shared;
}

/// A prefix that several groups share does not tell them apart, so their first flag does.
std::string heading_of(const FlagGroup& group, const std::vector<FlagGroup>& shared) {
  if (!group.prefix.empty() && std::ranges::count(shared, group.prefix, &FlagGroup::prefix) == 1) {
    return fmt::format("`--{}*`", group.prefix);
  }
  return fmt::format("`--{}` and others", group.flags.front().name);
}

std::string heading_of(const TypeSelector& selector) {
  return fmt::format("Flags of each `--{}`", selector.flag);
}

std::string command_section(const CommandTree& tree, const CommandNode& command,
                            const std::vector<FlagGroup>& shared) {
  std::vector<Declaration> own = command.help.flags;
  std::vector<std::string> links;
  for (const FlagGroup& group : shared) {
    if (std::ranges::count(group.commands, command.name) == 0) continue;
    links.push_back(link_to(heading_of(group, shared)));
    std::erase_if(own, [&group](const Declaration& flag) {
      return std::ranges::count(group.flags, flag.name, &Declaration::name) > 0;
    });
  }
  if (!command.help.also_flags_of.empty()) {
    links.push_back(link_to(fmt::format("`sinew {}`", command.help.also_flags_of)));
  }
  for (const TypeSelector& selector : tree.selectors) {
    if (std::ranges::count(command.selectors, selector.flag) == 0) continue;
    links.push_back(link_to(heading_of(selector)));
  }
  return fmt::format(
      "\n### `{}`\n\n```\n{}\n```\n\n{}{}{}", command.name,
      replace_all(command.help.usage, "\n       sinew", "\nsinew"),
      wrap(escape_markdown(command.help.summary), 0),
      links.empty() ? "" : fmt::format("\nMore flags: {}.\n", fmt::join(links, ", ")),
      flag_table(own));
}

std::string flag_reference(const CommandTree& tree) {
  const std::vector<FlagGroup> shared = shared_groups(tree);
  std::string index = "\n| Command | Does |\n|---|---|\n";
  std::string text = "\n## Commands\n";
  for (const CommandNode& command : tree.commands) {
    if (!command.help.subcommands.empty()) continue;
    index += fmt::format("| {} | {} |\n", link_to(fmt::format("`{}`", command.name)),
                         escape_markdown(command.brief));
    text += command_section(tree, command, shared);
  }
  text += "\n## Flags of several commands\n";
  for (const FlagGroup& group : shared) {
    text += fmt::format(
        "\n### {}\n\nOf {}.\n{}", heading_of(group, shared),
        replace_all(fmt::format("`{}`", fmt::join(group.commands, "`, `")), "sinew ", ""),
        flag_table(group.flags));
  }
  for (const TypeSelector& selector : tree.selectors) {
    text += fmt::format("\n## {}\n", heading_of(selector));
    if (selector.flag == "policy.type") {
      text +=
          "\nA checkpoint brings its own type and defaults, and `--policy.size` changes them.\n";
    }
    for (const TypeSettings& settings : selector.types) {
      text += fmt::format("\n### `{}`\n{}", settings.type, flag_table(settings.flags));
    }
  }
  return fmt::format("{}{}{}", kReferenceOpening, index, text);
}

}  // namespace

int reference_command(Arguments arguments) {
  Options options;
  const CommandHelp help{.usage = "sinew reference",
                         .summary = "Prints every command and flag as one Markdown page."};
  if (!parse_or_help(options, arguments, help)) return 0;
  fmt::print("{}", flag_reference(command_tree()));
  return 0;
}

}  // namespace sinew
