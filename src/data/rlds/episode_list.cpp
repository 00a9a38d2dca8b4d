#include "data/rlds/episode_list.h"

#include <algorithm>

#include "base/error.h"

namespace sinew::rlds {

Files::Files(const fs::path& path, IndexSettings settings)
    : folder(read_folder(path)),
      schema(read_schema(path)),
      layout(schema),
      settings_(std::move(settings)) {}

const SplitIndex& Files::index_of(const Split& split) {
  const std::scoped_lock lock(mutex_);
  std::unique_ptr<SplitIndex>& index = indices_[&split];
  if (!index) index = std::make_unique<SplitIndex>(folder, split, layout, settings_);
  return *index;
}

EpisodeList::EpisodeList(Files& files, std::span<const SplitRange> ranges,
                         const Transform& transform, bool skips_unlabeled, DatasetInfo& info) {
  std::int64_t most = 0;
  for (const SplitRange& range : ranges) {
    // Indexing confirms the number that the metadata states.
    files.index_of(*range.split);
    most += range.end - range.first;
  }
  stored_.reserve(most);
  info.episodes.reserve(most);
  for (const SplitRange& range : ranges) {
    const SplitIndex& index = files.index_of(*range.split);
    std::int64_t number = 0;
    const auto visit = [&](const IndexedEpisode& episode, std::span<const TextRun> runs) {
      if (number >= range.first && number < range.end) {
        add({.index = &index, .place = episode}, runs, transform, skips_unlabeled, info);
      }
      ++number;
    };
    index.visit_episodes(transform.task(), visit);
  }
}

void EpisodeList::add(const StoredEpisode& stored, std::span<const TextRun> runs,
                      const Transform& transform, bool skips_unlabeled, DatasetInfo& info) {
  Episode episode{.index = counts_.all++,
                  .first_frame = info.frame_count(),
                  .length = transform.length_of(stored.place.steps)};
  if (episode.length < 1) {
    ++counts_.too_short;
    return;
  }
  // Only the runs that reach a frame count.
  const std::int64_t first = transform.first_step();
  while (runs.size() > 1 && runs[1].first_step <= first) runs = runs.subspan(1);
  while (!runs.empty() && runs.back().first_step >= first + episode.length) {
    runs = runs.first(runs.size() - 1);
  }
  const TextRun silence{.text = ""};
  if (runs.empty()) runs = std::span(&silence, 1);
  if (runs.size() == 1 && runs.front().text == "") {
    ++counts_.unlabeled;
    if (skips_unlabeled) return;
  }
  for (const TextRun& run : runs) {
    if (!run.text) {
      fail(
          "{} has more than {} bytes in '{}', the limit for a task. Name another `task` in "
          "--dataset.mapping.",
          name_step(stored, run.first_step), kMaxTaskBytes, transform.task()->key);
    }
    const auto [text, is_new] = texts_.emplace(*run.text);
    if (is_new && !text->empty()) info.tasks.push_back(*text);
    if (std::ranges::count(episode.tasks, *text) == 0) episode.tasks.push_back(*text);
    if (!changes_.empty() && changes_.back().task == &*text) continue;
    changes_.push_back(
        {.frame = episode.first_frame + std::max<std::int64_t>(run.first_step - first, 0),
         .task = &*text});
  }
  stored_.push_back(stored);
  info.episodes.push_back(std::move(episode));
}

const std::string& EpisodeList::task(std::int64_t frame) const {
  return *std::prev(std::ranges::upper_bound(changes_, frame, {}, &TaskChange::frame))->task;
}

}  // namespace sinew::rlds
