#include "data/streamed_statistics.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <map>
#include <vector>

#include "data/statistics.h"

namespace sinew {
namespace {

constexpr std::uint32_t kSignBit = 0x80000000U;
/// The bits of a key that are still unknown after each scan.
constexpr std::array<unsigned, 3> kUnknownBits{21, 10, 0};

/// Keys ascend with the values.
std::uint32_t sort_key(float value) {
  const auto bits = std::bit_cast<std::uint32_t>(value);
  return (bits & kSignBit) != 0 ? ~bits : bits | kSignBit;
}

float value_of_key(std::uint32_t key) {
  return std::bit_cast<float>((key & kSignBit) != 0 ? key ^ kSignBit : ~key);
}

/// One dimension. The values of the wanted ranks are found digit by digit: each scan counts the
/// next digit of those keys that begin as a wanted one does.
class RankSearch {
 public:
  RankSearch() { open_group(0); }

  void add(float value) {
    if (!std::isfinite(value)) return;
    if (scan_ == 0) {
      ++count_;
      sum_ += value;
    } else if (scan_ == 1) {
      squares_ += (value - mean()) * (value - mean());
    }
    const std::uint32_t key = sort_key(value);
    const auto found = std::ranges::find(starts_, std::uint64_t{key} >> unknown_bits());
    if (found == starts_.end()) return;
    ++counts_[found - starts_.begin()][(key >> kUnknownBits[scan_]) & (digits() - 1)];
  }

  void end_scan() {
    if (scan_ == 0) choose_ranks();
    for (auto& [rank, place] : wanted_) {
      const auto& counts = counts_[std::ranges::find(starts_, place.start) - starts_.begin()];
      std::size_t digit = 0;
      while (digit + 1 < counts.size() && place.rank >= counts[digit])
        place.rank -= counts[digit++];
      place.start = (place.start * digits()) + digit;
    }
    starts_.clear();
    counts_.clear();
    if (++scan_ == kUnknownBits.size()) return;
    for (const auto& [rank, place] : wanted_) {
      if (std::ranges::count(starts_, place.start) == 0) open_group(place.start);
    }
  }

  void append_to(FeatureStatistics& statistics) const {
    statistics["mean"].push_back(mean());
    statistics["std"].push_back(std::sqrt(squares_ / static_cast<double>(at_least_one())));
    append_order_statistics(statistics, at_least_one(), [this](std::int64_t rank) {
      return count_ == 0 ? 0 : value_of_key(static_cast<std::uint32_t>(wanted_.at(rank).start));
    });
  }

 private:
  /// The known start of a wanted key, and its rank among the keys that start so.
  struct Place {
    std::uint64_t start = 0;
    std::int64_t rank = 0;
  };

  [[nodiscard]] std::int64_t at_least_one() const { return std::max<std::int64_t>(count_, 1); }
  [[nodiscard]] double mean() const { return sum_ / static_cast<double>(at_least_one()); }
  [[nodiscard]] unsigned unknown_bits() const { return scan_ == 0 ? 32 : kUnknownBits[scan_ - 1]; }
  [[nodiscard]] std::uint32_t digits() const {
    return 1U << (unknown_bits() - kUnknownBits[scan_]);
  }

  void open_group(std::uint64_t start) {
    starts_.push_back(start);
    counts_.emplace_back(digits());
  }

  void choose_ranks() {
    FeatureStatistics unused;
    append_order_statistics(unused, at_least_one(), [this](std::int64_t rank) {
      wanted_[rank] = {.rank = rank};
      return 0.0;
    });
  }

  std::size_t scan_ = 0;
  std::int64_t count_ = 0;
  double sum_ = 0;
  double squares_ = 0;
  std::map<std::int64_t, Place> wanted_;
  std::vector<std::uint64_t> starts_;
  std::vector<std::vector<std::int64_t>> counts_;
};

}  // namespace

FeatureStatistics streamed_statistics(std::int64_t width, const TableScan& scan) {
  std::vector<RankSearch> dimensions(width);
  double rows = 0;
  for (std::size_t pass = 0; pass < kUnknownBits.size(); ++pass) {
    rows = 0;
    scan([&](std::span<const float> values) {
      for (std::size_t first = 0; first < values.size(); first += width, ++rows) {
        for (std::int64_t i = 0; i < width; ++i) dimensions[i].add(values[first + i]);
      }
    });
    for (RankSearch& dimension : dimensions) dimension.end_scan();
  }
  FeatureStatistics statistics{{"count", {rows}}};
  for (const RankSearch& dimension : dimensions) dimension.append_to(statistics);
  return statistics;
}

}  // namespace sinew
