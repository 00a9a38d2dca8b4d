#include "data/rlds/step_rows.h"

#include "base/error.h"

namespace sinew::rlds {

void StepRows::load(const StoredEpisode& episode, std::int64_t first, std::int64_t end) {
  episode_ = &episode;
  first_ = first;
  episode.index->read_rows(episode.place, first, end - first, rows_);
}

Location StepRows::location(const Leaf& leaf, std::int64_t step) const {
  return layout_->location(leaf, row(step));
}

const char* StepRows::numbers(const Leaf& leaf, std::int64_t step) {
  if (RowLayout::holds_value(leaf)) return row(step) + layout_->place_of(leaf);
  episode_->index->read_stored(episode_->place, location(leaf, step), stored_);
  decoded_.resize(leaf.value_bytes());
  try {
    leaf.decode_numbers(stored_, decoded_.data());
  } catch (const Error& error) {
    fail("{} does not fit features.json: {}.", name_step(*episode_, step), error.what());
  }
  return decoded_.data();
}

std::string name_step(const StoredEpisode& episode, std::int64_t step) {
  return fmt::format("{}: step {} of the record at offset {}",
                     episode.index->shard_of(episode.place), step, episode.place.record_offset);
}

}  // namespace sinew::rlds
