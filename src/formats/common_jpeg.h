#pragma once

#include <cstdint>
#include <functional>
#include <string_view>

namespace sinew {

/// Gives room for the RGB pixels of a picture of that height and width.
using PixelRoom = std::function<std::uint8_t*(std::int64_t, std::int64_t)>;

/// Decodes the one kind of JPEG that TensorFlow, Pillow and OpenCV write by default: baseline, with
/// colours at half size both ways, and no restart markers. The pixels are libjpeg-turbo's, in some
/// 60% of its time, and decoding is nearly all that loading such a dataset costs.
///
/// It returns false for any other kind, for any irregularity, and on a processor without AVX2. The
/// library must then decode the file, or say what is wrong with it.
bool decode_common_jpeg(std::string_view bytes, const PixelRoom& room);

}  // namespace sinew
