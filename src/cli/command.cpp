#include "cli/command.h"

#include <algorithm>
#include <utility>

#include "base/text.h"
#include "storage/bucket_copy.h"

namespace sinew {

namespace {

constexpr const char* kTrainConfig = "train_config.json";

/// Set while `capture_help` runs.
thread_local HelpPage* captured_page = nullptr;

bool asks_for_help(const std::string& word) { return word == "--help" || word == "-h"; }

fs::path fetch_config(const std::string& url) {
  const BucketCopy copy(url, "--config_path");
  const std::string own_file = std::string("sinew_") + kTrainConfig;
  if (!copy.is_file()) return copy.fetch({kTrainConfig, own_file}) / kTrainConfig;
  if (url.ends_with(kTrainConfig)) fetch_neighbours(url, {own_file});
  return copy.fetch();
}

}  // namespace

std::vector<std::string> with_fetched_config(Arguments arguments) {
  std::vector<std::string> all(arguments.begin(), arguments.end());
  const auto has_url = [](const std::string& word) {
    return is_object_url(word.substr(word.find('=') + 1));
  };
  if (std::ranges::none_of(all, has_url)) return all;
  std::vector<std::string> own;
  for (std::size_t i = 0; i < all.size(); ++i) {
    const std::string name = replace_all(all[i].substr(0, all[i].find('=')), "-", "_");
    if (name != "__config_path" && !name.starts_with("__remote.")) continue;
    own.push_back(all[i]);
    if (name.size() == all[i].size() && i + 1 < all.size() && !all[i + 1].starts_with("--")) {
      own.push_back(all[++i]);
    }
  }
  Json others = Json::object();
  Options options;
  options.group("remote", store_options());
  options.rest(others);
  options.parse(own, Options::Pass::kFlagsOnly);
  if (const std::string url = options.config_path(); is_object_url(url)) {
    all.push_back(fmt::format("--config_path={}", fetch_config(url)));
  }
  return all;
}

bool print_help_if_asked(const Options& options, Arguments arguments, const CommandHelp& help) {
  if (std::ranges::none_of(arguments, asks_for_help)) return false;
  if (captured_page != nullptr) {
    *captured_page = {.usage = std::string(help.usage),
                      .summary = std::string(help.summary),
                      .flags = options.declarations(),
                      .also_flags_of = std::string(help.also_flags_of)};
    return true;
  }
  fmt::print(
      "Usage: {}\n\n{}\nFlags (--name=value or --name value):\n  --config_path=FILE\n"
      "      reads the same keys from JSON or YAML; flags override it\n{}{}",
      help.usage, wrap(help.summary, 0), options.help(), help.more);
  if (!help.also_flags_of.empty()) {
    fmt::print("\nEvery other flag is read as by `sinew {}`.\n", help.also_flags_of);
  }
  return true;
}

bool parse_or_help(Options& options, Arguments arguments, const CommandHelp& help) {
  if (print_help_if_asked(options, arguments, help)) return false;
  // Every command reads paths in buckets, but few list these flags in their help.
  options.group("remote", store_options());
  options.parse(with_fetched_config(arguments));
  return true;
}

int run_subcommand(std::string_view parent, const std::vector<Subcommand>& subcommands,
                   Arguments arguments) {
  const std::string name = arguments.empty() ? "" : arguments.front();
  std::vector<std::string> names;
  std::string overview;
  for (const Subcommand& subcommand : subcommands) {
    if (subcommand.name == name) return subcommand.run(arguments.subspan(1), subcommand.help);
    names.emplace_back(subcommand.name);
    overview += fmt::format("  {}\n{}", subcommand.help.usage, wrap(subcommand.help.summary, 6));
  }
  if (!asks_for_help(name)) {
    fail_usage("`{}` must be followed by one of {}{}.", parent, fmt::join(names, ", "),
               name.empty() ? "" : fmt::format(", not \"{}\"", name));
  }
  if (captured_page != nullptr) {
    *captured_page = {.subcommands = std::move(names)};
  } else {
    fmt::print("Usage:\n{}\n--help after one of these lists its flags.\n", overview);
  }
  return 0;
}

HelpPage capture_help(const std::function<void()>& ask_for_help) {
  HelpPage page;
  captured_page = &page;
  try {
    ask_for_help();
  } catch (...) {
    captured_page = nullptr;
    throw;
  }
  captured_page = nullptr;
  return page;
}

}  // namespace sinew
