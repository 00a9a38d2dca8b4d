#pragma once

#include <cstdint>
#include <vector>

namespace sinew {

/// Consecutive samples of a step, counted from its first.
struct BatchShare {
  std::int64_t offset = 0;
  std::int64_t size = 0;

  bool operator==(const BatchShare&) const = default;
};

/// How a step's samples are divided: evenly into as few passes as hold them, and each pass evenly
/// over the ranks. Every rank makes every pass, if need be with no sample.
struct BatchDivision {
  std::int64_t global_size = 1;
  /// The most that one rank takes in one pass.
  std::int64_t batch_size = 1;
  std::int64_t ranks = 1;

  [[nodiscard]] std::int64_t passes() const;
  /// One for each pass. Rank 0's are never empty, and its first is the largest of all.
  [[nodiscard]] std::vector<BatchShare> shares(std::int64_t rank) const;
};

}  // namespace sinew
