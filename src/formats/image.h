#pragma once

#include <ATen/core/Tensor.h>

#include <cstdint>
#include <span>
#include <string>
#include <string_view>

namespace sinew {

/// The longest side of a picture or video frame that Sinew reads.
inline constexpr std::int64_t kMaxPictureSide = 16384;

/// A uint8 [height, width, 3] picture as the bytes of a PNG file.
std::string encode_png(const at::Tensor& picture);

/// A PNG or JPEG file's bytes as uint8 [height, width, 3]. Grey is repeated and alpha dropped.
/// `source` names the picture in errors.
at::Tensor decode_image(std::string_view bytes, std::string_view source);
/// The same into `pixels`. Fails unless the picture has this height and fills them.
void decode_image_into(std::string_view bytes, std::string_view source, std::int64_t height,
                       std::span<std::uint8_t> pixels);

/// The picture as it comes back from TensorFlow's `encode_jpeg` and `decode_image` with their
/// defaults: quality 95, colours at half the resolution, and the fast inverse transform.
at::Tensor through_jpeg(const at::Tensor& picture);

}  // namespace sinew
