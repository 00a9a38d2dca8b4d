#include "render/cpu/texture.h"

#include <algorithm>
#include <cstring>

namespace sinew::raster {
namespace {

constexpr std::uint32_t kEvenBytes = 0x00FF00FF;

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

std::uint32_t mix_texels(std::uint32_t a, std::uint32_t b, std::uint32_t weight) {
  const auto mix = [&](int shift) {
    return (((a >> shift) & kEvenBytes) * (256 - weight)) + (((b >> shift) & kEvenBytes) * weight) +
           0x00800080;
  };
  return ((mix(0) >> 8) & kEvenBytes) | (mix(8) & ~kEvenBytes);
}

/// Where both sides halve exactly, a texel is the mean of four.
void halve_row(const std::uint8_t* upper, const std::uint8_t* lower, std::ptrdiff_t channels,
               int width, std::uint32_t* out) {
  for (int x = 0; x < width; ++x, upper += 2 * channels, lower += 2 * channels) {
    std::uint32_t even = 0x00020002;
    std::uint32_t odd = even;
    for (const std::uint8_t* bytes : {upper, upper + channels, lower, lower + channels}) {
      even += read_texel(bytes) & kEvenBytes;
      odd += (read_texel(bytes) >> 8) & kEvenBytes;
    }
    out[x] = ((even >> 2) & kEvenBytes) | ((odd << 6) & ~kEvenBytes);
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
      const auto along = [&](const std::uint8_t* bytes) {
        return mix_texels(read_texel(bytes + (channels * tap.first)),
                          read_texel(bytes + (channels * tap.second)), tap.weight);
      };
      *out++ = mix_texels(along(upper), along(lower), rows.weight);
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
