#pragma once

#include <cstdint>
#include <span>
#include <vector>

namespace sinew {

/// The item at `position` of an endless stream in which each pass shows 0 .. count - 1 once, in an
/// order of its own. It takes constant time and no memory, so any rank can start anywhere.
std::int64_t shuffled_item(std::uint64_t seed, std::int64_t count, std::int64_t position);

/// Deals the positions of an endless stream to several sources in proportion to their weights.
///
/// Among the first n positions, each of k sources has its share to within ceil(log2 k). Whole
/// numbers as weights are met exactly in every run of positions as long as their sum. A look-up
/// takes log2 k steps, wherever the position lies.
class Blend {
 public:
  struct Draw {
    std::int64_t source;
    /// How many earlier positions that source has.
    std::int64_t ordinal;
  };

  /// The weights must be finite and above 0.
  Blend(std::uint64_t seed, std::span<const double> weights);
  [[nodiscard]] Draw at(std::int64_t position) const;

 private:
  /// The sums of the weights before each source, as integers, and their total.
  std::vector<std::uint64_t> sums_{0};
  /// For each boundary between sources: where the division at it begins.
  std::vector<std::uint64_t> phases_;
};

}  // namespace sinew
