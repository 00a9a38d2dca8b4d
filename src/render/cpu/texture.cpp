#include "render/cpu/texture.h"

#include <algorithm>
#include <cstring>

namespace sinew::raster {
namespace {

std::uint32_t read_texel(const std::uint8_t* bytes) {
  std::uint32_t texel = 0;
  std::memcpy(&texel, bytes, sizeof(texel));
  return texel;
}

/// Where the middle of a texel falls in a level of `from` texels: after `first`, by `weight` in
/// 256.
struct Tap {
  Tap(int texel, int from, int to) {
    const std::int64_t place = (((2 * texel) + 1) * std::int64_t{128} * from / to) - 128;
    first = static_cast<int>(place / 256);
    second = std::min(first + 1, from - 1);
    weight = place % 256;
  }

  int first;
  int second;
  std::uint32_t weight;
};

/// A texel's channels, 16 bits apart, with room to add weighted ones.
std::uint64_t widen_texel(const std::uint8_t* bytes) {
  const std::uint64_t texel = read_texel(bytes);
  return (texel | (texel << 24)) & 0x00FF00FF00FF00FF;
}

/// Of channels in 256ths. Ties go to even, or each level would be brighter than the last.
std::uint32_t narrow_texel(std::uint64_t sums) {
  constexpr std::uint64_t kOnes = 0x0001000100010001;
  const std::uint64_t whole = ((sums + (127 * kOnes) + ((sums >> 8) & kOnes)) >> 8) & (255 * kOnes);
  return static_cast<std::uint32_t>(whole | (whole >> 24));
}

/// Where both sides halve exactly, a texel is the mean of four.
void halve_row(const std::uint8_t* upper, const std::uint8_t* lower, std::ptrdiff_t channels,
               int width, std::uint32_t* out) {
  for (int x = 0; x < width; ++x, upper += 2 * channels, lower += 2 * channels) {
    out[x] = narrow_texel(64 * (widen_texel(upper) + widen_texel(upper + channels) +
                                widen_texel(lower) + widen_texel(lower + channels)));
  }
}

/// Samples `image` bilinearly, as OpenGL's drivers do.
std::vector<std::uint32_t> next_level(const Image& image, int width, int height) {
  std::vector<std::uint32_t> level(std::size_t{1} * width * height * image.faces);
  const std::ptrdiff_t channels = image.channels;
  std::vector<Tap> columns;
  columns.reserve(width);
  for (int x = 0; x < width; ++x) columns.emplace_back(x, image.width, width);
  for (int y = 0; y < height * image.faces; ++y) {
    const Tap rows(y % height, image.height, height);
    const auto row = [&](int index) {
      return image.texels + (channels * image.width * ((y / height * image.height) + index));
    };
    std::uint32_t* out = &level[std::size_t{1} * y * width];
    if (image.width == 2 * width && image.height == 2 * height) {
      halve_row(row(rows.first), row(rows.second), channels, width, out);
      continue;
    }
    const std::uint8_t* upper = row(rows.first);
    const std::uint8_t* lower = row(rows.second);
    for (const Tap& tap : columns) {
      const std::ptrdiff_t left = channels * tap.first;
      const std::ptrdiff_t right = channels * tap.second;
      const std::uint32_t both = ((tap.weight * rows.weight) + 128) / 256;
      *out++ = narrow_texel((widen_texel(upper + left) * (256 + both - tap.weight - rows.weight)) +
                            (widen_texel(upper + right) * (tap.weight - both)) +
                            (widen_texel(lower + left) * (rows.weight - both)) +
                            (widen_texel(lower + right) * both));
    }
  }
  return level;
}

}  // namespace

Mipmaps::Mipmaps(const Image& image) {
  Image last = image;
  while (last.width > 1 || last.height > 1) {
    const int width = std::max(last.width / 2, 1);
    const int height = std::max(last.height / 2, 1);
    levels.push_back(next_level(last, width, height));
    last = {.texels = reinterpret_cast<const std::uint8_t*>(levels.back().data()),
            .width = width,
            .height = height,
            .faces = image.faces};
  }
}

std::size_t Mipmaps::bytes() const {
  std::size_t total = 0;
  for (const auto& level : levels) total += level.size() * sizeof(std::uint32_t);
  return total;
}

Texture::Texture(const Image& largest, std::shared_ptr<const Mipmaps> smaller)
    : image(largest),
      mipmaps(std::move(smaller)),
      last_level(static_cast<int>(mipmaps->levels.size())) {
  levels[0] = image.texels;
  for (int level = 1; level <= last_level; ++level) {
    levels[level] = reinterpret_cast<const std::uint8_t*>(mipmaps->levels[level - 1].data());
  }
}

}  // namespace sinew::raster
