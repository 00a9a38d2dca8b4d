#include "parallel/log_options.h"

#include <algorithm>
#include <charconv>
#include <cmath>

#include "base/text.h"
#include "parallel/launch.h"
#include "storage/object_url.h"

namespace sinew {
namespace {

constexpr std::size_t kLongestPrefix = 128;

std::optional<log::Level> level_named(std::string_view name) {
  const auto* found = std::ranges::find(log::kLevelNames, name);
  if (found == log::kLevelNames.end()) return std::nullopt;
  return static_cast<log::Level>(found - log::kLevelNames.begin());
}

/// Whether `list`, which is the value of `flag`, names `number`.
bool is_listed(int number, std::string_view list, std::string_view flag) {
  if (list == "all" || list == "none") return list == "all";
  const auto parse = [&](std::string_view digits) {
    digits = trim(digits);
    int value = -1;
    const char* end = std::from_chars(digits.data(), digits.data() + digits.size(), value).ptr;
    return end == digits.data() + digits.size() ? value : -1;
  };
  std::string_view items = list;
  if (items.starts_with('[') && items.ends_with(']')) items = items.substr(1, items.size() - 2);
  bool is_named = false;
  for (std::size_t start = 0; start <= items.size();) {
    const std::string_view item = items.substr(start, items.find(',', start) - start);
    const int first = parse(item.substr(0, item.find('-')));
    const int last = parse(item.substr(item.find('-') + 1));
    if (first < 0 || last < first) {
      fail_usage("{} is \"{}\". It must be all, none, or numbers such as 0,2-3.", flag, list);
    }
    is_named = is_named || (first <= number && number <= last);
    start += item.size() + 1;
  }
  return is_named;
}

}  // namespace

void LogOptions::describe(Options& options) {
  std::vector<std::string> levels(log::kLevelNames.begin(), log::kLevelNames.end());
  options.add("level", level, "the least that the console prints").one_of(levels);
  options.add("format", format, "of the console; json is one object a line")
      .one_of({"text", "json"});
  options.add("nodes", nodes, "the nodes that print more than errors: all, none, or as 0,2-3");
  options.add("devices", devices, "which ranks of those nodes do, by their number on the node");
  options.add("dir", dir, "for each rank's files; by default $MA_LOG_DIR, else OUTPUT_DIR/logs");
  options.add("prefix", prefix, "begins the files' names, before rank-R.NNNN.log");
  levels.emplace_back("off");
  options.add("file_level", file_level, "the least that the files hold").one_of(levels);
  options.add("max_mb", max_mb, "megabytes after which the next file is begun")
      .at_least(0.001)
      .at_most(1e6);
  options.add("count", count, "the newest files that each rank keeps").at_least(1).at_most(1e5);
}

log::Settings LogOptions::settings() const {
  if (prefix.size() > kLongestPrefix || prefix.find('/') != std::string::npos) {
    fail_usage("--log.prefix must have no / and at most {} bytes. --log.dir names the folder.",
               kLongestPrefix);
  }
  if (is_object_url(dir.native())) {
    fail_usage(
        "--log.dir must be a local folder. Without it the logs are in the output folder, which "
        "--remote.url sends to a bucket.");
  }
  static_cast<void>(prints(0, 0));
  return {.console_level = level_named(level).value_or(log::Level::kInfo),
          .is_json = format == "json",
          .names_rank = nodes != "0" || devices != "0",
          .file_level = level_named(file_level),
          .folder = dir.empty() ? fs::path(process_variable("MA_LOG_DIR")) : dir,
          .rotation = {.prefix = prefix, .max_bytes = std::llround(max_mb * 1e6), .count = count}};
}

bool LogOptions::prints(int node, int local_rank) const {
  const bool has_node = is_listed(node, nodes, "--log.nodes");
  return is_listed(local_rank, devices, "--log.devices") && has_node;
}

}  // namespace sinew
