#pragma once

#include <cstdint>
#include <string>

#include "data/rlds/split_index.h"

namespace sinew::rlds {

/// An episode as it is stored.
struct StoredEpisode {
  const SplitIndex* index = nullptr;
  IndexedEpisode place;
};

/// The rows of some consecutive steps, and through them those steps' values. One thread's own.
class StepRows {
 public:
  explicit StepRows(const RowLayout& layout) : layout_(&layout) {}

  /// Reads the steps [first, end). The episode must outlive their use.
  void load(const StoredEpisode& episode, std::int64_t first, std::int64_t end);

  /// Of a leaf whose value the rows do not hold.
  [[nodiscard]] Location location(const Leaf& leaf, std::int64_t step) const;
  /// A leaf's decoded numbers, valid until the next call.
  const char* numbers(const Leaf& leaf, std::int64_t step);

 private:
  [[nodiscard]] const char* row(std::int64_t step) const {
    return rows_.data() + ((step - first_) * layout_->row_bytes());
  }

  const RowLayout* layout_;
  const StoredEpisode* episode_ = nullptr;
  std::int64_t first_ = 0;
  std::string rows_;
  std::string stored_;
  std::string decoded_;
};

/// "SHARD: step 3 of the record at offset 1024".
std::string name_step(const StoredEpisode& episode, std::int64_t step);

}  // namespace sinew::rlds
