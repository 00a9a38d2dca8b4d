#include "batch/cropped_picture.h"

#include <algorithm>
#include <cmath>
#include <cstdint>

namespace sinew {
namespace {

/// A line of the result lies between two of the picture, `share` of the way to the second.
struct Between {
  std::int64_t first;
  std::int64_t second;
  float share;
};

/// Positions run from the middle of the first pixel to the middle of the last.
std::vector<Between> lines_of_crop(std::int64_t count, float side, float place) {
  const auto last = static_cast<float>(count - 1);
  const float begin = (1 - side) * place * last;
  std::vector<Between> lines(count);
  for (std::int64_t i = 0; i < count; ++i) {
    const float position = std::min(begin + (static_cast<float>(i) * side), last);
    const auto first = static_cast<std::int64_t>(position);
    lines[i] = {.first = first,
                .second = std::min(first + 1, count - 1),
                .share = position - static_cast<float>(first)};
  }
  return lines;
}

}  // namespace

CroppedPicture::CroppedPicture(const at::Tensor& picture, float area, float place) {
  const std::int64_t width = picture.size(1);
  const float side = std::sqrt(area);
  const std::vector<Between> columns = lines_of_crop(width, side, place);
  for (std::vector<float>& channel : channels) channel.resize(picture.size(0) * width);
  const auto* levels = picture.const_data_ptr<std::uint8_t>();
  std::vector<float> row(3 * width);
  std::int64_t pixel = 0;
  for (const Between& line : lines_of_crop(picture.size(0), side, place)) {
    const std::uint8_t* above = levels + (line.first * 3 * width);
    const std::uint8_t* below = levels + (line.second * 3 * width);
    const float share = line.share;
#pragma omp simd
    for (std::int64_t i = 0; i < 3 * width; ++i) {
      row[i] = (static_cast<float>(above[i]) + (static_cast<float>(below[i] - above[i]) * share)) *
               (1.0F / 255);
    }
    for (const Between& column : columns) {
      for (int channel = 0; channel < 3; ++channel) {
        const float left = row[(3 * column.first) + channel];
        channels[channel][pixel] =
            left + ((row[(3 * column.second) + channel] - left) * column.share);
      }
      ++pixel;
    }
  }
}

void CroppedPicture::store(const at::Tensor& picture) const {
  auto* levels = picture.mutable_data_ptr<std::uint8_t>();
  for (std::uint8_t* first = levels; const std::vector<float>& channel : channels) {
    std::uint8_t* level = first++;
    for (std::size_t i = 0; const float value : channel) {
      level[3 * i++] = static_cast<std::uint8_t>(std::clamp(value * 255.5F, 0.0F, 255.0F));
    }
  }
}

}  // namespace sinew
