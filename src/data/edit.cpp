#include "data/edit.h"

#include <algorithm>
#include <cmath>
#include <deque>
#include <set>

#include "base/error.h"
#include "base/interrupt.h"
#include "base/log.h"
#include "base/text.h"
#include "data/copy/copy.h"
#include "data/copy/schema.h"

namespace sinew {
namespace {

void require_episodes(std::span<const std::int64_t> episodes, std::span<const std::int64_t> named) {
  for (const std::int64_t index : named) {
    if (std::ranges::binary_search(episodes, index)) continue;
    fail_usage("The dataset has no episode {}. Its {} episodes are numbered from {} to {}.", index,
               episodes.size(), episodes.front(), episodes.back());
  }
}

void require_removable(const std::deque<CopySource>& sources, const std::string& name) {
  if (find_feature(lerobot::index_features(), name) != nullptr) {
    fail_usage("'{}' cannot be removed: every LeRobot dataset has it.", name);
  }
  std::vector<std::string> names{kRecordedTimestamp};
  for (const CopySource& source : sources) {
    std::ranges::copy(feature_names(source.info().features), std::back_inserter(names));
    std::ranges::copy(feature_names(source.carried()), std::back_inserter(names));
    for (const auto& [column, values] : source.episode_columns()) names.push_back(column);
  }
  if (std::ranges::count(names, name) > 0) return;
  const std::string nearest = nearest_word(name, names);
  fail_usage("There is no feature '{}' to remove. {}", name,
             nearest.empty() ? "`sinew dataset info` lists them."
                             : fmt::format("Did you mean {}?", nearest));
}

void require_known_tasks(const std::deque<CopySource>& sources, const EditSettings& settings) {
  if (!settings.episode_tasks.empty() && sources.size() > 1) {
    fail_usage(
        "Episodes' numbers are ambiguous in a merge. Merge first, and set their tasks then.");
  }
  for (const auto& [index, task] : settings.episode_tasks) {
    require_episodes(sources.front().info().episode_indices(), std::span(&index, 1));
  }
  for (const auto& replacement : settings.task_replacements) {
    const auto has_it = [&](const CopySource& source) {
      return std::ranges::count(source.info().tasks, replacement.first) > 0;
    };
    if (std::ranges::any_of(sources, has_it)) continue;
    fail_usage("There is no task {:?} to replace. `sinew dataset info --json` lists them.",
               replacement.first);
  }
}

CopySettings copy_settings(const std::deque<CopySource>& sources, const EditSettings& settings) {
  for (const std::string& name : settings.removed) require_removable(sources, name);
  require_known_tasks(sources, settings);
  CopySettings copying{.fps = settings.fps,
                       .robot_type = settings.robot_type,
                       .left_out = {settings.removed.begin(), settings.removed.end()}};
  if (settings.episode_tasks.empty() && settings.task_replacements.empty() &&
      settings.new_task.empty()) {
    return copying;
  }
  copying.retask = [&settings](const Episode& episode, const std::string& task) {
    if (settings.episode_tasks.contains(episode.index))
      return settings.episode_tasks.at(episode.index);
    if (settings.task_replacements.contains(task)) return settings.task_replacements.at(task);
    return settings.new_task.empty() ? task : settings.new_task;
  };
  return copying;
}

void warn_of_foreign_columns(const CopySource& source, const CopySettings& settings) {
  std::vector<std::string> names;
  for (const Feature& feature : source.carried()) {
    if (suits_lerobot(feature) || settings.left_out.contains(feature.name)) continue;
    names.push_back(feature.name);
  }
  if (names.empty()) return;
  log::warn(
      "'{}'{} kept, though LeRobot 0.6.1 reads no frame that has binary data, lists of text or "
      "undeclared columns. `sinew dataset convert` makes a copy without them.",
      names.front(), names.size() > 1 ? fmt::format(" and {} more are", names.size() - 1) : " is");
}

void require_outside(const fs::path& folder, const DatasetInfo& source) {
  std::error_code error;
  const fs::path inside = fs::relative(folder, source.source, error);
  if (inside.empty() || *inside.begin() == "..") return;
  fail_usage("{} {} the dataset that is read, which is never changed. Name a folder outside it.",
             folder, inside == "." ? "is" : "lies in");
}

/// The folder that holds several targets and nothing else, or nothing.
fs::path common_new_folder(std::span<const EditTarget> targets) {
  const fs::path parent = targets.front().folder.parent_path();
  const auto lies_in_it = [&](const EditTarget& target) {
    return target.folder.parent_path() == parent;
  };
  const bool is_common = targets.size() > 1 && std::ranges::all_of(targets, lies_in_it);
  return is_common && !fs::exists(parent) ? parent : fs::path();
}

std::vector<NamedSplit> splits_by_fraction(std::span<const std::int64_t> episodes,
                                           const Json& splits) {
  std::vector<NamedSplit> result;
  double sum = 0;
  std::size_t seen = 0;
  std::span rest = episodes;
  for (const auto& [name, value] : splits.items()) {
    const auto fraction = json_as<double>(value, fmt::format("The split \"{}\"", name));
    sum += fraction;
    if (std::isnan(fraction) || fraction < 0 || sum > 1 + 1e-9) {
      fail("The fractions of the splits must not be negative, nor add up to more than 1.");
    }
    auto count = static_cast<std::size_t>(static_cast<double>(episodes.size()) * fraction);
    if (++seen == splits.size() && fraction > 0) count = rest.size();
    count = std::min(count, rest.size());
    if (count == 0) {
      log::warn("The split \"{}\" gets none of the {} episodes, and is not written.", name,
                episodes.size());
      continue;
    }
    result.push_back({name, {rest.begin(), rest.begin() + std::ssize(rest.first(count))}});
    rest = rest.subspan(count);
  }
  if (result.empty()) fail("No split gets an episode. Give larger fractions.");
  if (sum < 1 - 1e-9 && rest.empty()) {
    log::warn("The fractions add up to {:g}. As in LeRobot, \"{}\" gets all the rest.", sum,
              result.back().name);
  }
  return result;
}

std::vector<NamedSplit> splits_by_list(std::span<const std::int64_t> episodes, const Json& splits) {
  std::vector<NamedSplit> result;
  std::map<std::int64_t, std::string> owners;
  for (const auto& [name, value] : splits.items()) {
    const auto listed =
        json_as<std::vector<std::int64_t>>(value, fmt::format("The split \"{}\"", name));
    if (listed.empty()) fail("The split \"{}\" has no episodes.", name);
    for (const std::int64_t index : listed) {
      if (std::ranges::binary_search(episodes, index)) continue;
      fail_usage(
          "The split \"{}\" names episode {}, but the dataset has no episode {} or it is being "
          "deleted. The {} others are numbered from {} to {}.",
          name, index, index, episodes.size(), episodes.front(), episodes.back());
    }
    const std::set distinct(listed.begin(), listed.end());
    for (const std::int64_t index : distinct) {
      const auto [owner, is_new] = owners.emplace(index, name);
      if (!is_new) fail("Episode {} is in both {:?} and {:?}.", index, owner->second, name);
    }
    result.push_back({name, {distinct.begin(), distinct.end()}});
  }
  return result;
}

}  // namespace

void edit_datasets(std::span<const Dataset* const> sources, std::span<const EditTarget> targets,
                   const EditSettings& settings) {
  for (const EditTarget& target : targets) {
    for (const Dataset* source : sources) require_outside(target.folder, source->info());
    require_new_folder(target.folder, "DEST or --new_root");
  }
  std::deque<CopySource> opened;
  for (const Dataset* source : sources) opened.emplace_back(*source);
  const CopySettings copying = copy_settings(opened, settings);

  const InterruptGuard guard;
  std::deque<AtomicFolder> folders;
  const fs::path common = common_new_folder(targets);
  for (const EditTarget& target : targets) {
    if (common.empty() || folders.empty()) {
      folders.emplace_back(common.empty() ? target.folder : common);
    }
    fs::path folder = folders.back().temporary_path();
    if (!common.empty()) folder /= target.folder.filename();
    std::vector<Selection> selections;
    selections.reserve(opened.size());
    for (std::size_t i = 0; i < opened.size(); ++i) {
      selections.push_back({&opened[i], target.episodes.at(i)});
    }
    copy_episodes(selections, folder, copying);
  }
  // A copy takes long, and committing would replace what has appeared meanwhile.
  for (const EditTarget& target : targets) {
    require_new_folder(common.empty() ? target.folder : common, "DEST or --new_root");
  }
  for (AtomicFolder& folder : folders) folder.commit();
  warn_of_foreign_columns(opened.front(), copying);
}

std::vector<std::int64_t> episodes_without(std::span<const std::int64_t> episodes,
                                           std::span<const std::int64_t> deleted) {
  require_episodes(episodes, deleted);
  std::vector<std::int64_t> rest;
  std::ranges::set_difference(episodes, std::set(deleted.begin(), deleted.end()),
                              std::back_inserter(rest));
  if (rest.empty()) fail_usage("That would delete all {} episodes.", episodes.size());
  return rest;
}

std::vector<NamedSplit> resolve_splits(std::span<const std::int64_t> episodes, const Json& splits) {
  if (splits.empty()) {
    fail_usage(R"(Name the splits, as in --split='{{"train": 0.8, "val": 0.2}}'.)");
  }
  for (const auto& [name, value] : splits.items()) {
    if (name.empty() || name.starts_with('.') ||
        name.find_first_of({'/', '\0'}) != std::string::npos) {
      fail_usage("{:?} cannot name a split, which becomes a folder. Use a plain word.", name);
    }
  }
  const auto is_list = [](const Json& value) {
    return value.is_array() || (value.is_string() && value.get<std::string>().starts_with('['));
  };
  try {
    return std::ranges::any_of(splits, is_list) ? splits_by_list(episodes, splits)
                                                : splits_by_fraction(episodes, splits);
  } catch (const Error& error) {
    throw UsageError(error.what());
  }
}

}  // namespace sinew
