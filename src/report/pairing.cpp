#include "report/pairing.h"

#include <algorithm>
#include <cmath>
#include <map>
#include <numbers>
#include <string_view>
#include <tuple>

namespace sinew::report {

std::vector<EpisodePair> pair_episodes(const EvalResults& first, const EvalResults& second) {
  const bool has_seeds = !first.protocol.empty() && !second.protocol.empty();
  const auto start_of = [&](const EpisodeResult& row) {
    return std::tuple(std::string_view(row.task_group), row.task_id, row.episode,
                      has_seeds ? row.seed : 0);
  };
  std::map<decltype(start_of({})), const EpisodeResult*> others;
  for (const EpisodeResult& episode : second.episodes) others[start_of(episode)] = &episode;
  std::vector<EpisodePair> pairs;
  for (const EpisodeResult& episode : first.episodes) {
    if (const auto other = others.extract(start_of(episode))) {
      pairs.push_back({.first = &episode, .second = other.mapped()});
    }
  }
  return pairs;
}

PairCounts count_pairs(std::span<const EpisodePair> pairs) {
  PairCounts counts;
  for (const auto& [first, second] : pairs) {
    if (first->success == second->success) {
      ++(first->success ? counts.both : counts.neither);
    } else {
      ++(first->success ? counts.only_first : counts.only_second);
    }
  }
  return counts;
}

std::array<double, 2> paired_interval(const PairCounts& counts) {
  if (counts.total() == 0) return {-1, 1};
  const auto n = static_cast<double>(counts.total());
  const std::int64_t first_hits = counts.both + counts.only_first;
  const std::int64_t second_hits = counts.both + counts.only_second;
  const double first = static_cast<double>(first_hits) / n;
  const double second = static_cast<double>(second_hits) / n;

  auto excess = static_cast<double>((counts.both * counts.neither) -
                                    (counts.only_first * counts.only_second));
  if (excess > 0) excess = std::max(excess - (n / 2), 0.0);
  const double spread = n * n * std::sqrt(first * (1 - first) * second * (1 - second));
  const double correlation = spread > 0 ? excess / spread : 0;
  const auto joined = [&](double a, double b) {
    return std::sqrt(std::max((a * a) - (2 * correlation * a * b) + (b * b), 0.0));
  };
  const auto [first_low, first_high] = wilson_interval(first_hits, counts.total());
  const auto [second_low, second_high] = wilson_interval(second_hits, counts.total());
  return {second - first - joined(second - second_low, first_high - first),
          second - first + joined(second_high - second, first - first_low)};
}

double mcnemar_p(const PairCounts& counts) {
  const std::int64_t n = counts.only_first + counts.only_second;
  // In logarithms, since 2^-n underflows beyond a thousand disagreements.
  double log_term = -static_cast<double>(n) * std::numbers::ln2;
  double tail = 0;
  for (std::int64_t k = 0; k <= std::min(counts.only_first, counts.only_second); ++k) {
    if (k > 0) log_term += std::log(static_cast<double>(n - k + 1) / static_cast<double>(k));
    tail += std::exp(log_term);
  }
  return std::min(2 * tail, 1.0);
}

std::optional<PairedMeans> paired_means(std::span<const EpisodePair> pairs,
                                        const OutcomeFigure& figure) {
  PairedMeans means;
  std::vector<double> gains;
  for (const EpisodePair& pair : pairs) {
    const std::optional<double> first = figure.value_in(*pair.first);
    const std::optional<double> second = figure.value_in(*pair.second);
    if (!first || !second) continue;
    means.first += *first;
    means.second += *second;
    gains.push_back(*second - *first);
  }
  if (gains.size() < 2) return std::nullopt;
  const auto count = static_cast<double>(gains.size());
  means.first /= count;
  means.second /= count;
  double squares = 0;
  for (const double gain : gains) squares += std::pow(gain - (means.second - means.first), 2);
  means.margin = 1.96 * std::sqrt(squares / (count - 1) / count);
  return means;
}

}  // namespace sinew::report
