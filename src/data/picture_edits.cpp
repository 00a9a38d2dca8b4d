#include "data/picture_edits.h"

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <numbers>
#include <span>
#include <vector>

namespace sinew {
namespace {

std::span<std::uint8_t> levels_of(const at::Tensor& picture) {
  return {picture.mutable_data_ptr<std::uint8_t>(), picture.nbytes()};
}

/// Truncates, as torchvision does.
std::uint8_t to_level(float value) {
  return static_cast<std::uint8_t>(std::clamp(value, 0.0F, 255.0F));
}

float grey_of(const std::uint8_t* rgb) {
  const auto channel = [&](int i) { return static_cast<float>(rgb[i]); };
  return to_level((0.2989F * channel(0)) + (0.587F * channel(1)) + (0.114F * channel(2)));
}

/// Moves a level away from `other` by `factor`.
std::uint8_t blend_level(std::uint8_t level, float other, float factor) {
  return to_level((static_cast<float>(level) * factor) + (other * (1 - factor)));
}

void blend_with_constant(std::span<std::uint8_t> levels, float other, double factor) {
  std::array<std::uint8_t, 256> table{};
  for (int level = 0; level < 256; ++level) {
    table[level] = blend_level(level, other, static_cast<float>(factor));
  }
  for (std::uint8_t& level : levels) level = table[level];
}

}  // namespace

void adjust_brightness(const at::Tensor& picture, double factor) {
  blend_with_constant(levels_of(picture), 0, factor);
}

void adjust_contrast(const at::Tensor& picture, double factor) {
  const auto levels = levels_of(picture);
  std::int64_t sum = 0;
  for (std::size_t i = 0; i < levels.size(); i += 3) sum += static_cast<int>(grey_of(&levels[i]));
  const double mean = 3 * static_cast<double>(sum) / static_cast<double>(levels.size());
  blend_with_constant(levels, static_cast<float>(mean), factor);
}

void adjust_saturation(const at::Tensor& picture, double factor) {
  const auto levels = levels_of(picture);
  for (std::size_t i = 0; i < levels.size(); i += 3) {
    const float grey = grey_of(&levels[i]);
    for (std::uint8_t& level : levels.subspan(i, 3)) {
      level = blend_level(level, grey, static_cast<float>(factor));
    }
  }
}

void adjust_sharpness(const at::Tensor& picture, double factor) {
  const auto levels = levels_of(picture);
  const std::vector<std::uint8_t> source(levels.begin(), levels.end());
  const std::int64_t stride = picture.size(1) * 3;
  const auto towards_blur = static_cast<float>(1 - factor);
  for (std::int64_t y = 1; y + 1 < picture.size(0); ++y) {
    const std::uint8_t* row = &source[y * stride];
    std::uint8_t* result = &levels[y * stride];
#pragma omp simd
    for (std::int64_t i = 3; i < stride - 3; ++i) {
      const auto three = [&](std::int64_t at) { return row[at - 3] + row[at] + row[at + 3]; };
      const int blurred =
          (three(i - stride) + three(i) + three(i + stride) + (4 * row[i]) + 6) / 13;
      result[i] = to_level(static_cast<float>(row[i]) +
                           (towards_blur * static_cast<float>(blurred - row[i])));
    }
  }
}

void adjust_hue(const at::Tensor& picture, double turns) {
  const auto levels = levels_of(picture);
  const auto shift = static_cast<float>(6 * turns);
  constexpr float kToLevel = 255.999F / 255;
  for (std::size_t i = 0; i < levels.size(); i += 3) {
    const float red = levels[i];
    const float green = levels[i + 1];
    const float blue = levels[i + 2];
    const float value = std::max({red, green, blue});
    const float chroma = value - std::min({red, green, blue});
    if (chroma == 0) continue;
    float sixths = 4 + ((red - green) / chroma);
    if (value == green) sixths = 2 + ((blue - red) / chroma);
    if (value == red) sixths = (green - blue) / chroma;
    for (int channel = 0; channel < 3; ++channel) {
      float k = sixths + shift + static_cast<float>(11 - (2 * channel));
      k -= static_cast<float>(6 * static_cast<int>(k * (1.0F / 6)));
      const float level = value - (chroma * std::clamp(std::min(k, 4 - k), 0.0F, 1.0F));
      levels[i + channel] = to_level(level * kToLevel);
    }
  }
}

void apply_affine(const at::Tensor& picture, const AffineMotion& motion) {
  constexpr double kRadians = std::numbers::pi / 180;
  const double angle = motion.clockwise_degrees * kRadians;
  const double shear_x = std::tan(motion.shear_degrees[0] * kRadians);
  const double shear_y = motion.shear_degrees[1] * kRadians;
  // The forward map is scale * [a b; c d], whose determinant without the scale is 1.
  const double a = std::cos(angle - shear_y) / std::cos(shear_y);
  const double b = (-a * shear_x) - std::sin(angle);
  const double c = std::sin(angle - shear_y) / std::cos(shear_y);
  const double d = std::cos(angle) - (c * shear_x);

  const auto levels = levels_of(picture);
  const std::vector<std::uint8_t> source(levels.begin(), levels.end());
  std::ranges::fill(levels, 0);
  const auto height = static_cast<double>(picture.size(0));
  const auto width = static_cast<double>(picture.size(1));
  const double shrink = 1 / motion.scale;
  const std::int64_t columns = picture.size(1);
  for (std::int64_t row = 0; row < picture.size(0); ++row) {
    const double y = static_cast<double>(row) + 0.5 - (height / 2) - motion.shift_pixels[1];
    for (std::int64_t column = 0; column < columns; ++column) {
      const double x = static_cast<double>(column) + 0.5 - (width / 2) - motion.shift_pixels[0];
      const double from_x = (((d * x) - (b * y)) * shrink) + (width / 2);
      const double from_y = (((a * y) - (c * x)) * shrink) + (height / 2);
      if (from_x >= 0 && from_x < width && from_y >= 0 && from_y < height) {
        const auto from = (static_cast<std::int64_t>(from_y) * columns) + static_cast<int>(from_x);
        std::copy_n(&source[3 * from], 3, &levels[3 * ((row * columns) + column)]);
      }
    }
  }
}

}  // namespace sinew
