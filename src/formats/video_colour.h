#pragma once

#include <array>
#include <cstdint>
#include <vector>

namespace sinew {

/// Y, Cb and Cr. The last two have a value for each 2 x 2 pixels.
struct YuvPlanes {
  std::array<std::uint8_t*, 3> data;
  /// In bytes, from one row to the next.
  std::array<std::int64_t, 3> strides;
};

/// Converts a video's frames from RGB to limited-range BT.601, and of each only the parts that
/// differ from the frame before. Behind a fixed camera those are few.
class YuvConverter {
 public:
  YuvConverter(std::int64_t height, std::int64_t width) : height_(height), width_(width) {}

  /// `rgb` is [height, width, 3]. `planes` must hold the previous frame's result, and has even
  /// sides: an odd last row or column is repeated.
  void update(const std::uint8_t* rgb, const YuvPlanes& planes);

 private:
  /// Rows `top` and `top + 1`, from column `begin` to before `end`. `top` and `begin` are even.
  void convert(const std::uint8_t* rgb, std::int64_t top, std::int64_t begin, std::int64_t end,
               const YuvPlanes& planes) const;

  std::int64_t height_;
  std::int64_t width_;
  /// Empty before the first frame.
  std::vector<std::uint8_t> previous_;
};

}  // namespace sinew
