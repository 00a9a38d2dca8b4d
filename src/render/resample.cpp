#include "render/resample.h"

#include <ATen/ATen.h>

#include <algorithm>
#include <cmath>
#include <numbers>
#include <vector>

namespace sinew {
namespace {

/// The input lines, from `first` on, that make one line of the output.
struct Taps {
  int first = 0;
  std::vector<double> weights;
};

double filter_weight(Resampling filter, double distance) {
  if (filter == Resampling::kTriangle) return std::max(0.0, 1 - distance);
  if (distance >= 3) return 0;
  const double x = std::numbers::pi * distance;
  return x < 1e-6 ? 1 : 3 * std::sin(x) * std::sin(x / 3) / (x * x);
}

std::vector<Taps> filter_taps(Resampling filter, int from, int to) {
  const double step = static_cast<double>(from) / to;
  const double stretch = std::max(step, 1.0);
  const double reach = (filter == Resampling::kTriangle ? 1 : 3) * stretch;
  std::vector<Taps> lines(to);
  for (int line = 0; line < to; ++line) {
    const double centre = (line + 0.5) * step;
    Taps& taps = lines[line];
    taps.first = std::max(0, static_cast<int>(std::lround(centre - reach)));
    const int end = std::min(from, static_cast<int>(std::lround(centre + reach)));
    double sum = 0;
    for (int source = taps.first; source < end; ++source) {
      const double weight = filter_weight(filter, std::abs(source + 0.5 - centre) / stretch);
      taps.weights.push_back(weight);
      sum += weight;
    }
    for (double& weight : taps.weights) {
      weight /= sum;
      // Pillow's weights have 22 bits, which decides how the many exact halves are rounded.
      if (filter == Resampling::kTriangle) weight = std::round(weight * 0x1p22) / 0x1p22;
    }
  }
  return lines;
}

std::uint8_t nearest_byte(double value) {
  // NOLINTNEXTLINE(bugprone-incorrect-roundings): never negative, and far faster than lround.
  return static_cast<std::uint8_t>(std::clamp(value, 0.0, 255.0) + 0.5);
}

}  // namespace

at::Tensor resample(const at::Tensor& picture, int height, int width, Resampling filter) {
  const int old_height = static_cast<int>(picture.size(0));
  const int old_width = static_cast<int>(picture.size(1));
  const auto* pixels = picture.const_data_ptr<std::uint8_t>();

  std::vector<double> narrowed(static_cast<std::size_t>(old_height) * width * 3);
  double* next = narrowed.data();
  const std::vector<Taps> columns = filter_taps(filter, old_width, width);
  for (int y = 0; y < old_height; ++y) {
    for (const Taps& taps : columns) {
      const std::uint8_t* source = pixels + 3 * (y * old_width + taps.first);
      for (const double weight : taps.weights) {
        for (int channel = 0; channel < 3; ++channel) next[channel] += weight * *source++;
      }
      next += 3;
    }
  }
  if (filter == Resampling::kTriangle)
    std::ranges::transform(narrowed, narrowed.begin(), nearest_byte);

  at::Tensor result = at::empty({height, width, 3}, at::kByte);
  auto* out = result.mutable_data_ptr<std::uint8_t>();
  std::vector<double> row(static_cast<std::size_t>(width) * 3);
  for (const Taps& taps : filter_taps(filter, old_height, height)) {
    std::ranges::fill(row, 0.0);
    const double* source = narrowed.data() + taps.first * row.size();
    for (const double weight : taps.weights) {
      for (double& value : row) value += weight * *source++;
    }
    out = std::ranges::transform(row, out, nearest_byte).out;
  }
  return result;
}

}  // namespace sinew
