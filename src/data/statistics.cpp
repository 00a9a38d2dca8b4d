#include "data/statistics.h"

#include <ATen/ATen.h>

#include <algorithm>
#include <cmath>
#include <numeric>

namespace sinew {
namespace {

constexpr std::array<std::pair<const char*, double>, 7> kOrderStatistics{{{"min", 0},
                                                                          {"q01", 0.01},
                                                                          {"q10", 0.1},
                                                                          {"q50", 0.5},
                                                                          {"q90", 0.9},
                                                                          {"q99", 0.99},
                                                                          {"max", 1}}};

void append_dimension(FeatureStatistics& statistics, std::vector<double>& values) {
  if (values.empty()) values.push_back(0);
  const auto count = static_cast<double>(values.size());
  const double mean = std::accumulate(values.begin(), values.end(), 0.0) / count;
  double squares = 0;
  for (const double value : values) squares += (value - mean) * (value - mean);
  statistics["mean"].push_back(mean);
  statistics["std"].push_back(std::sqrt(squares / count));

  // Selection takes linear time, and each leaves only larger values for the next.
  std::int64_t settled = 0;
  append_order_statistics(statistics, std::ssize(values), [&](std::int64_t rank) {
    if (rank >= settled) {
      std::nth_element(values.begin() + settled, values.begin() + rank, values.end());
      settled = rank + 1;
    }
    return values[rank];
  });
}

/// A dimension's order statistics in one part, and that part's share of all values.
struct PartQuantiles {
  std::array<double, kOrderStatistics.size()> knots;
  double weight;

  [[nodiscard]] double share_up_to(double value) const {
    const auto above = std::ranges::upper_bound(knots, value) - knots.begin();
    if (above == 0) return 0;
    if (above == std::ssize(knots)) return weight;
    return weight * std::lerp(kOrderStatistics[above - 1].second, kOrderStatistics[above].second,
                              (value - knots[above - 1]) / (knots[above] - knots[above - 1]));
  }
};

bool flatten_numbers(const Json& value, std::vector<double>& numbers) {
  if (value.is_array()) {
    return std::ranges::all_of(value, [&](const Json& v) { return flatten_numbers(v, numbers); });
  }
  if (value.is_boolean()) numbers.push_back(value.get<bool>() ? 1 : 0);
  if (value.is_number()) numbers.push_back(value.get<double>());
  return value.is_boolean() || value.is_number();
}

Json nest_numbers(std::span<const double> values, std::span<const std::int64_t> shape) {
  if (shape.empty()) return values.front();
  Json list = Json::array();
  const std::size_t step = values.size() / shape.front();
  for (std::size_t first = 0; first < values.size(); first += step) {
    list.push_back(nest_numbers(values.subspan(first, step), shape.subspan(1)));
  }
  return list;
}

}  // namespace

void append_order_statistics(FeatureStatistics& statistics, std::int64_t count,
                             const std::function<double(std::int64_t)>& ranked) {
  for (const auto& [name, share] : kOrderStatistics) {
    const double position = share * static_cast<double>(count - 1);
    const auto below = static_cast<std::int64_t>(position);
    const double low = ranked(below);
    const double high = ranked(std::min(below + 1, count - 1));
    statistics[name].push_back(std::lerp(low, high, position - static_cast<double>(below)));
  }
}

FeatureStatistics compute_statistics(const at::Tensor& values) {
  const std::int64_t frames = values.size(0);
  const at::Tensor table = values.to(at::kDouble).contiguous();
  const std::span all(table.const_data_ptr<double>(), table.numel());
  const std::size_t width = all.size() / std::max<std::int64_t>(frames, 1);
  FeatureStatistics statistics{{"count", {static_cast<double>(frames)}}};
  std::vector<double> finite;
  for (std::size_t dimension = 0; dimension < width; ++dimension) {
    finite.clear();
    for (std::size_t i = dimension; i < all.size(); i += width) {
      if (std::isfinite(all[i])) finite.push_back(all[i]);
    }
    append_dimension(statistics, finite);
  }
  return statistics;
}

FeatureStatistics pool_statistics(std::span<const FeatureStatistics> parts) {
  const auto size_of = [](const FeatureStatistics& part, const char* name) {
    return part.contains(name) ? part.at(name).size() : 0;
  };
  const std::size_t width = parts.empty() ? 0 : size_of(parts.front(), "mean");
  double total = 0;
  for (const FeatureStatistics& part : parts) {
    const auto fits = [&](const char* name) { return size_of(part, name) == width; };
    if (size_of(part, "count") != 1) return {};
    if (!std::ranges::all_of(std::array{"min", "max", "mean", "std"}, fits)) return {};
    total += part.at("count").front();
  }
  if (width == 0) return {};

  FeatureStatistics pooled{{"count", {total}}};
  for (std::size_t i = 0; i < width; ++i) {
    double low = parts.front().at("min")[i];
    double high = parts.front().at("max")[i];
    double mean = 0;
    for (const FeatureStatistics& part : parts) {
      low = std::min(low, part.at("min")[i]);
      high = std::max(high, part.at("max")[i]);
      mean += part.at("mean")[i] * part.at("count").front() / total;
    }
    double variance = 0;
    for (const FeatureStatistics& part : parts) {
      const double spread = std::hypot(part.at("std")[i], part.at("mean")[i] - mean);
      variance += spread * spread * part.at("count").front() / total;
    }
    pooled["min"].push_back(low);
    pooled["max"].push_back(high);
    pooled["mean"].push_back(mean);
    pooled["std"].push_back(std::sqrt(variance));
  }
  return pooled;
}

FeatureStatistics pool_with_quantiles(std::span<const FeatureStatistics> parts) {
  constexpr int kHalvings = 50;
  FeatureStatistics pooled = pool_statistics(parts);
  for (std::size_t i = 0; i < pooled.at("mean").size(); ++i) {
    std::vector<PartQuantiles> spreads;
    for (const FeatureStatistics& part : parts) {
      PartQuantiles& spread = spreads.emplace_back();
      spread.weight = part.at("count").front() / pooled.at("count").front();
      std::ranges::transform(kOrderStatistics, spread.knots.begin(),
                             [&](const auto& order) { return part.at(order.first).at(i); });
      std::ranges::sort(spread.knots);
    }
    for (const auto& [name, share] :
         std::span(kOrderStatistics).subspan(1, kOrderStatistics.size() - 2)) {
      double low = pooled.at("min")[i];
      double high = pooled.at("max")[i];
      for (int halving = 0; halving < kHalvings; ++halving) {
        const double middle = std::midpoint(low, high);
        double below = 0;
        for (const PartQuantiles& spread : spreads) below += spread.share_up_to(middle);
        (below < share ? low : high) = middle;
      }
      pooled[name].push_back(high);
    }
  }
  return pooled;
}

void PixelHistogram::add(const at::Tensor& pictures) {
  constexpr std::int64_t kGridSide = 150;
  const at::Tensor pixels = pictures.contiguous();
  const std::int64_t height = pixels.size(1);
  const std::int64_t width = pixels.size(2);
  const std::int64_t step = std::max<std::int64_t>(1, std::max(height, width) / kGridSide);
  for (std::int64_t frame = 0; frame < pixels.size(0); ++frame) {
    for (std::int64_t y = 0; y < height; y += step) {
      const auto* row =
          pixels.const_data_ptr<std::uint8_t>() + (((frame * height) + y) * width * 3);
      for (std::int64_t x = 0; x < width; x += step) {
        for (int channel = 0; channel < 3; ++channel) ++counts_[channel][row[(3 * x) + channel]];
      }
    }
  }
  frames_ += pixels.size(0);
}

void PixelHistogram::add(const PixelHistogram& other) {
  for (std::size_t channel = 0; channel < counts_.size(); ++channel) {
    std::ranges::transform(counts_[channel], other.counts_[channel], counts_[channel].begin(),
                           std::plus<>());
  }
  frames_ += other.frames_;
}

FeatureStatistics PixelHistogram::statistics() const {
  constexpr double kLevel = 1.0 / 255;
  FeatureStatistics statistics{{"count", {static_cast<double>(frames_)}}};
  for (const auto& counts : counts_) {
    std::array<std::int64_t, 256> cumulative{};
    std::partial_sum(counts.begin(), counts.end(), cumulative.begin());
    double mean = 0;
    double square = 0;
    for (int level = 0; level < 256; ++level) {
      const auto share =
          static_cast<double>(counts[level]) / static_cast<double>(cumulative.back());
      mean += share * level;
      square += share * level * level;
    }
    statistics["mean"].push_back(mean * kLevel);
    statistics["std"].push_back(std::sqrt(std::max(0.0, square - (mean * mean))) * kLevel);
    append_order_statistics(statistics, cumulative.back(), [&](std::int64_t rank) {
      const auto level = std::ranges::upper_bound(cumulative, rank) - cumulative.begin();
      return static_cast<double>(level) * kLevel;
    });
  }
  return statistics;
}

std::vector<std::int64_t> statistic_shape(const Feature& feature) {
  if (feature.is_camera()) return {feature.shape.back(), 1, 1};
  return feature.shape.empty() ? std::vector<std::int64_t>{1} : feature.shape;
}

Statistics statistics_from_json(const Json& json) {
  Statistics statistics;
  for (const auto& [feature, entries] : json.items()) {
    if (!entries.is_object()) continue;
    for (const auto& [name, value] : entries.items()) {
      std::vector<double> numbers;
      if (flatten_numbers(value, numbers)) statistics[feature][name] = std::move(numbers);
    }
  }
  return statistics;
}

Json statistics_to_json(const Statistics& statistics, const Features& features) {
  Json json = Json::object();
  for (const Feature& feature : features) {
    if (!statistics.contains(feature.name)) continue;
    for (const auto& [name, values] : statistics.at(feature.name)) {
      json[feature.name][name] = name == "count" ? Json::array({std::llround(values.front())})
                                                 : nest_numbers(values, statistic_shape(feature));
    }
  }
  return json;
}

}  // namespace sinew
