#include "data/copy/tasks.h"

#include <algorithm>
#include <set>

namespace sinew {
namespace {

void append_new(std::vector<std::string>& list, std::set<std::string>& listed,
                std::span<const std::string> tasks) {
  for (const std::string& task : tasks) {
    if (listed.insert(task).second) list.push_back(task);
  }
}

std::set<std::string> tasks_in_use(const Selection& selection, const CopySettings& settings) {
  std::set<std::string> used;
  for (const std::int64_t index : selection.episodes) {
    const EpisodeTasks tasks =
        episode_tasks(*selection.source, selection.source->info().episode(index), settings);
    used.insert(tasks.listed.begin(), tasks.listed.end());
    for (const auto& [name, column] : tasks.of_columns) used.insert(column.begin(), column.end());
  }
  return used;
}

}  // namespace

EpisodeTasks episode_tasks(const CopySource& source, const Episode& episode,
                           const CopySettings& settings) {
  EpisodeTasks tasks;
  for (std::int64_t row = 0; row < episode.length; ++row) {
    tasks.of_frames.push_back(source.dataset().task(episode.first_frame + row));
  }
  for (const std::string& name : source.task_columns()) {
    if (!settings.left_out.contains(name)) tasks.of_columns[name] = source.tasks_in(name, episode);
  }
  std::vector<std::string> stated = episode.tasks;
  if (settings.retask) {
    // Only instructions change. The list and the columns may also hold labels, such as "valid".
    std::map<std::string, std::string> changes;
    for (const std::string& task : tasks.of_frames) {
      if (!changes.contains(task)) changes[task] = settings.retask(episode, task);
    }
    const auto change = [&](std::vector<std::string>& texts) {
      for (std::string& text : texts) {
        if (const auto found = changes.find(text); found != changes.end()) text = found->second;
      }
    };
    change(tasks.of_frames);
    change(stated);
    for (auto& [name, column] : tasks.of_columns) change(column);
  }
  std::set<std::string> listed;
  append_new(tasks.listed, listed, stated);
  append_new(tasks.listed, listed, tasks.of_frames);
  return tasks;
}

std::vector<std::string> task_list(std::span<const Selection> selections,
                                   const CopySettings& settings) {
  std::vector<std::string> list;
  std::set<std::string> listed;
  for (const Selection& selection : selections) {
    const DatasetInfo& info = selection.source->info();
    const std::set<std::string> used = tasks_in_use(selection, settings);
    const lerobot::Metadata* metadata = selection.source->metadata();
    const std::size_t all = metadata != nullptr ? metadata->episodes.size() : info.episodes.size();
    std::vector<std::string> own = info.tasks;
    if (settings.retask || selection.episodes.size() < all) {
      std::erase_if(own, [&](const std::string& task) { return !used.contains(task); });
    }
    own.insert(own.end(), used.begin(), used.end());
    append_new(list, listed, own);
  }
  if (settings.retask) std::ranges::sort(list);
  return list;
}

}  // namespace sinew
