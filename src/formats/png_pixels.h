#pragma once

#include <cstdint>
#include <span>
#include <string_view>

/// `decode_image` for PNG files whose pixels go into memory of the caller's.
namespace sinew {

struct PngSize {
  int height = 0;
  int width = 0;
};

/// Reads only the header. `source` names the picture in errors.
PngSize png_size(std::string_view bytes, std::string_view source);

/// `pixels` is [height, width, 3].
void decode_png_into(std::string_view bytes, std::string_view source,
                     std::span<std::uint8_t> pixels);

}  // namespace sinew
