#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <vector>

namespace sinew::raster {

/// Texels of three or four bytes. Four bytes can be read at each.
struct Image {
  const std::uint8_t* texels = nullptr;
  int channels = 4;
  /// Of one face.
  int width = 0;
  int height = 0;
  /// 6 for a cube whose faces differ, each below the last. Otherwise 1.
  int faces = 1;
};

/// An image's ever smaller copies, down to one texel. They have four bytes a texel.
struct Mipmaps {
  explicit Mipmaps(const Image& image);

  [[nodiscard]] std::size_t bytes() const;

  std::vector<std::vector<std::uint32_t>> levels;
};

/// What a kernel reads. The largest level is the model's own memory.
struct Texture {
  Texture(const Image& largest, std::shared_ptr<const Mipmaps> smaller);

  Image image;
  std::shared_ptr<const Mipmaps> mipmaps;
  int last_level;
  std::array<const std::uint8_t*, 32> levels{};
};

}  // namespace sinew::raster
