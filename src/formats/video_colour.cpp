#include "formats/video_colour.h"

#include <algorithm>
#include <cstring>

namespace sinew {
namespace {

/// The columns that are compared and converted together.
constexpr std::int64_t kTileWidth = 32;
constexpr int kColourUnit = 65536;

/// Weights of red, green and blue, and the offset with the half that rounds, times `kColourUnit`.
struct ColourRow {
  int red;
  int green;
  int blue;
  int offset;

  [[nodiscard]] std::uint8_t of(const std::uint8_t* pixel) const {
    return scaled((red * pixel[0]) + (green * pixel[1]) + (blue * pixel[2]), 1);
  }
  /// `sums` are those of four pixels.
  [[nodiscard]] std::uint8_t of_mean(const std::array<int, 3>& sums) const {
    return scaled((red * sums[0]) + (green * sums[1]) + (blue * sums[2]), 4);
  }
  [[nodiscard]] std::uint8_t scaled(int weighted, int pixels) const {
    return static_cast<unsigned>(weighted + (pixels * offset)) / (pixels * kColourUnit);
  }
};

constexpr ColourRow kLuma{16829, 33039, 6416, 33 * kColourUnit / 2};
constexpr ColourRow kBlueChroma{-9714, -19070, 28784, 257 * kColourUnit / 2};
constexpr ColourRow kRedChroma{28784, -24103, -4681, 257 * kColourUnit / 2};

}  // namespace

void YuvConverter::update(const std::uint8_t* rgb, const YuvPlanes& planes) {
  const bool is_first = previous_.empty();
  if (is_first) previous_.assign(rgb, rgb + (3 * height_ * width_));
  for (std::int64_t top = 0; top < height_; top += 2) {
    const std::int64_t bottom = std::min(top + 1, height_ - 1);
    const auto differs = [&](std::int64_t begin, std::int64_t end) {
      return is_first || std::ranges::any_of(std::array{top, bottom}, [&](std::int64_t row) {
               const std::int64_t at = 3 * ((row * width_) + begin);
               return std::memcmp(rgb + at, &previous_[at], 3 * (end - begin)) != 0;
             });
    };
    if (!differs(0, width_)) continue;
    for (std::int64_t begin = 0; begin < width_; begin += kTileWidth) {
      const std::int64_t end = std::min(begin + kTileWidth, width_);
      if (differs(begin, end)) convert(rgb, top, begin, end, planes);
    }
    std::copy(rgb + (3 * top * width_), rgb + (3 * (bottom + 1) * width_),
              &previous_[3 * top * width_]);
  }
}

void YuvConverter::convert(const std::uint8_t* rgb, std::int64_t top, std::int64_t begin,
                           std::int64_t end, const YuvPlanes& planes) const {
  const std::uint8_t* upper = rgb + (3 * top * width_);
  const std::uint8_t* lower = rgb + (3 * std::min(top + 1, height_ - 1) * width_);
  std::uint8_t* upper_luma = planes.data[0] + (top * planes.strides[0]);
  std::uint8_t* lower_luma = upper_luma + planes.strides[0];
  std::uint8_t* blues = planes.data[1] + (top / 2 * planes.strides[1]);
  std::uint8_t* reds = planes.data[2] + (top / 2 * planes.strides[2]);
  for (std::int64_t x = begin; x < end; x += 2) {
    const std::int64_t next = std::min(x + 1, end - 1);
    const std::array block{upper + (3 * x), upper + (3 * next), lower + (3 * x),
                           lower + (3 * next)};
    const auto sum = [&](int channel) {
      return block[0][channel] + block[1][channel] + block[2][channel] + block[3][channel];
    };
    const std::array sums{sum(0), sum(1), sum(2)};
    blues[x / 2] = kBlueChroma.of_mean(sums);
    reds[x / 2] = kRedChroma.of_mean(sums);
    upper_luma[x] = kLuma.of(block[0]);
    upper_luma[x + 1] = kLuma.of(block[1]);
    lower_luma[x] = kLuma.of(block[2]);
    lower_luma[x + 1] = kLuma.of(block[3]);
  }
}

}  // namespace sinew
