#include "train/sketch.h"

#include <ATen/ATen.h>

#include <algorithm>
#include <bit>
#include <cmath>
#include <span>
#include <vector>

#include "parallel/world.h"

namespace sinew {
namespace {

/// A card's tensor comes to the host in parts of so many values.
constexpr std::int64_t kSketchedAtOnce = std::int64_t{1} << 20U;
/// The sum of all ranks' checksums must be exact in a double.
constexpr std::uint64_t kChecksumMask = (std::uint64_t{1} << 40U) - 1;

std::uint64_t scramble(std::uint64_t word) {
  word *= 0x9E3779B97F4A7C15;
  word = (word ^ (word >> 32U)) * 0xBF58476D1CE4E5B9;
  return word ^ (word >> 29U);
}

}  // namespace

void Sketch::add(const std::string& name, std::int64_t begin, const at::Tensor& values) {
  Entry& entry = entries_[name];
  if (!values.defined() || values.numel() == 0) return;
  auto index = static_cast<std::uint64_t>(begin);
  for (const at::Tensor& part : values.detach().flatten().split(kSketchedAtOnce)) {
    const at::Tensor on_host = part.cpu().to(at::kFloat).contiguous();
    for (const float value : std::span(on_host.const_data_ptr<float>(), on_host.numel())) {
      const std::uint64_t key = scramble(++index);
      if (value == 0) continue;
      entry.sums.at(index % kSums) += (static_cast<double>(key >> 63U) - 0.5) * 2 * value;
      entry.checksum += scramble(key ^ std::bit_cast<std::uint32_t>(value));
    }
  }
  entry.checksum &= kChecksumMask;
}

void Sketch::join_ranks(const World& ranks) {
  if (ranks.size() == 1) return;
  std::vector<double> numbers;
  for (const auto& [name, entry] : entries_) {
    numbers.insert(numbers.end(), entry.sums.begin(), entry.sums.end());
    numbers.push_back(static_cast<double>(entry.checksum));
  }
  ranks.all_reduce(at::from_blob(numbers.data(), std::ssize(numbers), at::kDouble)).wait();
  auto next = numbers.begin();
  for (auto& [name, entry] : entries_) {
    for (double& sum : entry.sums) sum = *next++;
    entry.checksum = static_cast<std::uint64_t>(*next++) & kChecksumMask;
  }
}

SketchDifference Sketch::difference_to(const Sketch& other) const {
  static const Entry zeros;
  std::map<std::string, std::array<const Entry*, 2>> pairs;
  for (const auto& [name, entry] : other.entries_) pairs[name] = {&zeros, &entry};
  for (const auto& [name, entry] : entries_) {
    pairs.try_emplace(name, std::array{&zeros, &zeros}).first->second[0] = &entry;
  }
  SketchDifference difference;
  std::map<std::string, std::array<double, 2>> squares;
  for (const auto& [name, pair] : pairs) {
    auto& [of_first, of_difference] = squares[name];
    const bool is_same = pair[0]->checksum == pair[1]->checksum;
    for (std::size_t i = 0; i < kSums; ++i) {
      of_first += std::pow(pair[0]->sums.at(i), 2);
      if (!is_same) of_difference += std::pow(pair[0]->sums.at(i) - pair[1]->sums.at(i), 2);
    }
    difference.is_identical = difference.is_identical && is_same;
    difference.norm += of_first;
    difference.distance += of_difference;
  }
  difference.norm = std::sqrt(difference.norm);
  difference.distance = std::sqrt(difference.distance);
  for (const auto& [name, square] : squares) {
    const double ratio =
        std::sqrt(square[1]) / std::max(std::sqrt(square[0]), difference.norm / 100);
    if (ratio > difference.worst) {
      difference.worst = ratio;
      difference.worst_name = name;
    }
  }
  return difference;
}

}  // namespace sinew
