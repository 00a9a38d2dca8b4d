#include "cli/command.h"

#include <algorithm>

#include "base/text.h"
#include "storage/bucket_copy.h"

namespace sinew {

namespace {

constexpr const char* kTrainConfig = "train_config.json";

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
  // Every command reads paths in buckets, but few list these flags in their help.
  options.group("remote", store_options());
  options.parse(with_fetched_config(arguments));
  return true;
}

}  // namespace sinew
