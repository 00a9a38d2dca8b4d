#pragma once

#include <array>
#include <cstdint>

// The arithmetic of JPEG decoding in AVX2, with libjpeg's constants and roundings, so that the
// pixels are libjpeg's.
namespace sinew::jpeg {

/// Whether this processor can run the functions below.
bool has_pixel_kernels();

/// Two 8x8 blocks side by side: 8 rows of 16 values.
struct alignas(32) BlockPair {
  static constexpr int kRow = 16;
  /// The first place after the blocks, which takes writes that are to have no effect.
  static constexpr int kSpare = 8 * kRow;

  std::array<std::int16_t, kSpare + kRow> values{};
};

/// Multiplies by `steps`, and writes the inverse transforms as 8 rows of 8 samples at `left` and at
/// `right`, `stride` bytes apart. It leaves `coefficients` zero. False if they are far larger than
/// any picture's, where libjpeg's arithmetic overflows in ways of its own.
bool inverse_transform(BlockPair& coefficients, const BlockPair& steps, std::uint8_t* left,
                       std::uint8_t* right, std::int64_t stride);

/// The two rows of a half-size plane between which a row of pixels lies. They are read from
/// sample -1 to 16 beyond the picture.
struct ChromaRows {
  const std::uint8_t* nearer;
  const std::uint8_t* farther;
};

/// Interpolates the colours and writes one row of RGB. `luma` is read up to 32 beyond the picture.
void convert_row(const std::uint8_t* luma, ChromaRows blue, ChromaRows red, std::int64_t width,
                 std::uint8_t* rgb);

}  // namespace sinew::jpeg
