#include "render/picture.h"

#include <ATen/ATen.h>

#include <algorithm>
#include <cstdint>
#include <vector>

namespace sinew {
namespace {

constexpr std::int64_t kChannels = 3;

struct Rectangle {
  std::int64_t top;
  std::int64_t left;
  std::int64_t height;
  std::int64_t width;
};

/// Draws `source` as large as it fits into the middle of `area`.
void paste(const at::Tensor& source, const at::Tensor& canvas, const Rectangle& area) {
  const std::int64_t rows = source.size(0);
  const std::int64_t columns = source.size(1);
  const std::int64_t height = std::min(area.height, rows * area.width / columns);
  const std::int64_t width = std::min(area.width, columns * area.height / rows);
  const std::int64_t top = area.top + ((area.height - height) / 2);
  const std::int64_t left = area.left + ((area.width - width) / 2);
  for (std::int64_t y = 0; y < height; ++y) {
    const std::uint8_t* from =
        source.const_data_ptr<std::uint8_t>() + ((y * rows / height) * columns * kChannels);
    std::uint8_t* to =
        canvas.data_ptr<std::uint8_t>() + ((((top + y) * canvas.size(1)) + left) * kChannels);
    for (std::int64_t x = 0; x < width; ++x) {
      std::copy_n(from + ((x * columns / width) * kChannels), kChannels, to + (x * kChannels));
    }
  }
}

/// Writes the means of `samples` rows, whose sums are `sums`, over `samples` columns each.
template <int kFixed>
void write_means(std::span<const std::uint32_t> sums, int any_samples, std::uint8_t* out) {
  const std::uint32_t samples = kFixed > 0 ? kFixed : any_samples;
  const std::uint32_t count = samples * samples;
  for (std::size_t pixel = 0; pixel < sums.size(); pixel += samples * kChannels) {
    for (std::int64_t channel = 0; channel < kChannels; ++channel) {
      std::uint32_t sum = count / 2;
      for (std::uint32_t i = 0; i < samples; ++i) sum += sums[pixel + (i * kChannels) + channel];
      *out++ = static_cast<std::uint8_t>(sum / count);
    }
  }
}

}  // namespace

at::Tensor shrink_picture(const at::Tensor& picture, int factor) {
  const std::int64_t height = picture.size(0) / factor;
  const std::int64_t width = picture.size(1) / factor;
  at::Tensor shrunk = at::empty({height, width, kChannels}, at::kByte);
  const auto* rgb = picture.const_data_ptr<std::uint8_t>();
  const std::int64_t row_size = width * factor * kChannels;
  std::vector<std::uint32_t> sums(row_size);
  for (std::int64_t y = 0; y < height; ++y) {
    std::ranges::fill(sums, 0);
    for (std::int64_t row = y * factor; row < (y + 1) * factor; ++row) {
      for (std::int64_t i = 0; i < row_size; ++i) sums[i] += rgb[(row * row_size) + i];
    }
    std::uint8_t* out = shrunk.data_ptr<std::uint8_t>() + (y * width * kChannels);
    (factor == 2 ? write_means<2> : write_means<0>)(sums, factor, out);
  }
  return shrunk;
}

at::Tensor with_insets(const at::Tensor& view, std::span<const at::Tensor> insets) {
  const std::int64_t height = view.size(0);
  const std::int64_t width = view.size(1);
  const std::int64_t cell = height / std::max<std::int64_t>(2, std::ssize(insets));
  const auto even = [](std::int64_t size) { return size + (size % 2); };
  at::Tensor canvas =
      at::zeros({even(height), even(width + (insets.empty() ? 0 : cell)), kChannels}, at::kByte);
  paste(view, canvas, {.top = 0, .left = 0, .height = height, .width = width});
  for (std::int64_t i = 0; i < std::ssize(insets); ++i) {
    paste(insets[i], canvas, {.top = i * cell, .left = width, .height = cell, .width = cell});
  }
  return canvas;
}

}  // namespace sinew
