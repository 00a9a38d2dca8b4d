#include "formats/jpeg_pixels.h"

#ifdef __x86_64__

#include <immintrin.h>

#include <cstring>

#define SINEW_AVX2 [[gnu::target("avx2")]]
#define SINEW_AVX2_INLINE [[gnu::target("avx2"), gnu::always_inline]] inline

namespace sinew::jpeg {
namespace {

/// `__m256i` without the attribute that a template's argument would lose.
using Lanes = long long __attribute__((vector_size(32)));
using Rows = std::array<Lanes, 8>;

SINEW_AVX2_INLINE Lanes load_lanes(const void* source) {
  return _mm256_loadu_si256(static_cast<const __m256i*>(source));
}

/// first * a + second * b in 32 bits, for interleaved 16-bit values.
SINEW_AVX2_INLINE Lanes weigh(Lanes pairs, int a, int b) {
  const unsigned both = (static_cast<unsigned>(b) << 16U) | (static_cast<unsigned>(a) & 0xFFFFU);
  return _mm256_madd_epi16(pairs, _mm256_set1_epi32(static_cast<int>(both)));
}

/// Four columns of the one-dimensional transform. Each argument interleaves the two rows that it
/// names. The weights are the sums of libjpeg's 13-bit constants along each path.
template <int Shift>
SINEW_AVX2_INLINE Rows transform_half(Lanes r04, Lanes r26, Lanes r13, Lanes r57) {
  const Lanes half = _mm256_set1_epi32(1U << (Shift - 1U));
  const Lanes sum = _mm256_add_epi32(weigh(r04, 8192, 8192), half);
  const Lanes difference = _mm256_add_epi32(weigh(r04, 8192, -8192), half);
  const Lanes outer = weigh(r26, 10703, 4433);
  const Lanes inner = weigh(r26, 4433, -10704);
  const std::array<Lanes, 4> even{_mm256_add_epi32(sum, outer), _mm256_add_epi32(difference, inner),
                                  _mm256_sub_epi32(difference, inner),
                                  _mm256_sub_epi32(sum, outer)};
  const std::array<Lanes, 4> odd{
      _mm256_add_epi32(weigh(r13, 11363, 9633), weigh(r57, 6437, 2260)),
      _mm256_add_epi32(weigh(r13, 9633, -2259), weigh(r57, -11362, -6436)),
      _mm256_add_epi32(weigh(r13, 6437, -11362), weigh(r57, 2261, 9633)),
      _mm256_add_epi32(weigh(r13, 2260, -6436), weigh(r57, 9633, -11363))};
  Rows result;
  for (int i = 0; i < 4; ++i) {
    result[i] = _mm256_srai_epi32(_mm256_add_epi32(even[i], odd[i]), Shift);
    result[7 - i] = _mm256_srai_epi32(_mm256_sub_epi32(even[i], odd[i]), Shift);
  }
  return result;
}

template <int Shift>
SINEW_AVX2_INLINE Rows transform_columns(const Rows& r) {
  const Rows low =
      transform_half<Shift>(_mm256_unpacklo_epi16(r[0], r[4]), _mm256_unpacklo_epi16(r[2], r[6]),
                            _mm256_unpacklo_epi16(r[1], r[3]), _mm256_unpacklo_epi16(r[5], r[7]));
  const Rows high =
      transform_half<Shift>(_mm256_unpackhi_epi16(r[0], r[4]), _mm256_unpackhi_epi16(r[2], r[6]),
                            _mm256_unpackhi_epi16(r[1], r[3]), _mm256_unpackhi_epi16(r[5], r[7]));
  Rows result;
  for (int i = 0; i < 8; ++i) result[i] = _mm256_packs_epi32(low[i], high[i]);
  return result;
}

SINEW_AVX2_INLINE Rows transposed(const Rows& rows) {
  Rows twos;
  Rows fours;
  Rows eights;
  for (int i = 0; i < 4; ++i) {
    twos[i] = _mm256_unpacklo_epi16(rows[2 * i], rows[(2 * i) + 1]);
    twos[i + 4] = _mm256_unpackhi_epi16(rows[2 * i], rows[(2 * i) + 1]);
  }
  for (int i = 0; i < 4; ++i) {
    const int place = i + (i / 2 * 2);
    fours[place] = _mm256_unpacklo_epi32(twos[2 * i], twos[(2 * i) + 1]);
    fours[place + 2] = _mm256_unpackhi_epi32(twos[2 * i], twos[(2 * i) + 1]);
  }
  for (int i = 0; i < 8; i += 2) {
    eights[i] = _mm256_unpacklo_epi64(fours[i], fours[i + 1]);
    eights[i + 1] = _mm256_unpackhi_epi64(fours[i], fours[i + 1]);
  }
  return eights;
}

SINEW_AVX2_INLINE void store_two_rows(__m128i samples, std::uint8_t* first, std::int64_t stride) {
  _mm_storeu_si64(first, samples);
  _mm_storeh_pi(reinterpret_cast<__m64*>(first + stride), _mm_castsi128_ps(samples));
}

/// 16-bit values for the 16 even and the 16 odd pixels among 32.
struct Pixels {
  Lanes even;
  Lanes odd;
};

/// Weighs the nearer sample 3 to 1 in both directions, and subtracts 128.
SINEW_AVX2_INLINE Pixels interpolate(ChromaRows rows, std::int64_t first) {
  // Pairs each sample with its right neighbour. The upper half is loaded one sample later.
  const Lanes neighbours = _mm256_setr_epi8(0, 1, 1, 2, 2, 3, 3, 4, 4, 5, 5, 6, 6, 7, 7, 8, 7, 8, 8,
                                            9, 9, 10, 10, 11, 11, 12, 12, 13, 13, 14, 14, 15);
  std::array<Lanes, 2> sums{};
  for (int side = 0; side < 2; ++side) {
    for (const bool is_nearer : {true, false}) {
      const std::uint8_t* start = (is_nearer ? rows.nearer : rows.farther) + first + side - 1;
      const Lanes samples = _mm256_loadu2_m128i(reinterpret_cast<const __m128i*>(start + 1),
                                                reinterpret_cast<const __m128i*>(start));
      const int weights = (side == 0 ? 0x0301 : 0x0103) * (is_nearer ? 3 : 1);
      sums[side] = _mm256_add_epi16(
          sums[side], _mm256_maddubs_epi16(_mm256_shuffle_epi8(samples, neighbours),
                                           _mm256_set1_epi16(static_cast<std::int16_t>(weights))));
    }
  }
  return {.even = _mm256_srai_epi16(_mm256_add_epi16(sums[0], _mm256_set1_epi16(8 - 2048)), 4),
          .odd = _mm256_srai_epi16(_mm256_add_epi16(sums[1], _mm256_set1_epi16(7 - 2048)), 4)};
}

/// Red, green and blue. The factors are libjpeg's 16-bit ones, less their whole parts.
SINEW_AVX2_INLINE std::array<Lanes, 3> colours_of(Lanes luma, Lanes blue, Lanes red) {
  const Lanes half = _mm256_set1_epi32(32768);
  const Lanes low = _mm256_add_epi32(weigh(_mm256_unpacklo_epi16(blue, red), -22554, 18734), half);
  const Lanes high = _mm256_add_epi32(weigh(_mm256_unpackhi_epi16(blue, red), -22554, 18734), half);
  const Lanes green = _mm256_packs_epi32(_mm256_srai_epi32(low, 16), _mm256_srai_epi32(high, 16));
  return {_mm256_add_epi16(_mm256_add_epi16(luma, red),
                           _mm256_mulhrs_epi16(red, _mm256_set1_epi16(13173))),
          _mm256_add_epi16(_mm256_sub_epi16(luma, red), green),
          _mm256_add_epi16(_mm256_add_epi16(luma, blue),
                           _mm256_mulhrs_epi16(blue, _mm256_set1_epi16(25297)))};
}

/// For each third of 16 RGB pixels and each colour: which bytes it takes of that colour's 8 even
/// and then 8 odd values.
constexpr auto kInterleaving = [] {
  std::array<std::array<std::array<std::int8_t, 32>, 3>, 3> masks{};
  for (int byte = 0; byte < 48; ++byte) {
    const int pixel = byte / 3;
    for (int colour = 0; colour < 3; ++colour) {
      auto& mask = masks[byte / 16][colour];
      mask[byte % 16] = mask[16 + (byte % 16)] =
          static_cast<std::int8_t>(byte % 3 == colour ? (pixel / 2) + (pixel % 2 * 8) : -1);
    }
  }
  return masks;
}();

SINEW_AVX2_INLINE void convert_32(const std::uint8_t* luma, Pixels blue, Pixels red,
                                  std::uint8_t* rgb) {
  const Lanes both = load_lanes(luma);
  const auto even = colours_of(_mm256_and_si256(both, _mm256_set1_epi16(255)), blue.even, red.even);
  const auto odd = colours_of(_mm256_srli_epi16(both, 8), blue.odd, red.odd);
  for (int third = 0; third < 3; ++third) {
    Lanes bytes{};
    for (int colour = 0; colour < 3; ++colour) {
      bytes = _mm256_or_si256(bytes,
                              _mm256_shuffle_epi8(_mm256_packus_epi16(even[colour], odd[colour]),
                                                  load_lanes(kInterleaving[third][colour].data())));
    }
    auto* first = reinterpret_cast<__m128i*>(rgb) + third;
    _mm256_storeu2_m128i(first + 3, first, bytes);
  }
}

/// Whether the values lie within 15 bits, so that no sum of two overflows. A picture's have 13.
SINEW_AVX2_INLINE bool are_moderate(const Rows& rows) {
  Lanes bits{};
  for (const Lanes& row : rows) bits = _mm256_or_si256(bits, _mm256_abs_epi16(row));
  return _mm256_testz_si256(bits, _mm256_set1_epi16(-16384)) != 0;
}

SINEW_AVX2 bool transform_pair(BlockPair& coefficients, const BlockPair& steps, std::uint8_t* left,
                               std::uint8_t* right, std::int64_t stride) {
  Rows rows;
  for (int i = 0; i < 8; ++i) {
    std::int16_t* row = &coefficients.values[i * BlockPair::kRow];
    rows[i] = _mm256_mullo_epi16(load_lanes(row), load_lanes(&steps.values[i * BlockPair::kRow]));
    _mm256_storeu_si256(reinterpret_cast<__m256i*>(row), Lanes{});
  }
  rows = transform_columns<11>(rows);
  if (!are_moderate(rows)) return false;
  rows = transposed(transform_columns<18>(transposed(rows)));
  for (int i = 0; i < 8; i += 2) {
    const Lanes samples =
        _mm256_add_epi8(_mm256_packs_epi16(rows[i], rows[i + 1]), _mm256_set1_epi8(-128));
    store_two_rows(_mm256_castsi256_si128(samples), left + (i * stride), stride);
    store_two_rows(_mm256_extracti128_si256(samples, 1), right + (i * stride), stride);
  }
  return true;
}

SINEW_AVX2 void convert_pixels(const std::uint8_t* luma, ChromaRows blue, ChromaRows red,
                               std::int64_t width, std::uint8_t* rgb) {
  std::int64_t x = 0;
  for (; x + 32 <= width; x += 32) {
    convert_32(luma + x, interpolate(blue, x / 2), interpolate(red, x / 2), rgb + (3 * x));
  }
  if (x == width) return;
  std::array<std::uint8_t, 96> last{};
  convert_32(luma + x, interpolate(blue, x / 2), interpolate(red, x / 2), last.data());
  std::memcpy(rgb + (3 * x), last.data(), 3 * (width - x));
}

}  // namespace

bool has_pixel_kernels() { return __builtin_cpu_supports("avx2"); }

bool inverse_transform(BlockPair& coefficients, const BlockPair& steps, std::uint8_t* left,
                       std::uint8_t* right, std::int64_t stride) {
  return transform_pair(coefficients, steps, left, right, stride);
}

void convert_row(const std::uint8_t* luma, ChromaRows blue, ChromaRows red, std::int64_t width,
                 std::uint8_t* rgb) {
  convert_pixels(luma, blue, red, width, rgb);
}

}  // namespace sinew::jpeg

#else

namespace sinew::jpeg {

bool has_pixel_kernels() { return false; }
bool inverse_transform(BlockPair&, const BlockPair&, std::uint8_t*, std::uint8_t*, std::int64_t) {
  return false;
}
void convert_row(const std::uint8_t*, ChromaRows, ChromaRows, std::int64_t, std::uint8_t*) {}

}  // namespace sinew::jpeg

#endif
