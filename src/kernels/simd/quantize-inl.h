// Part of int8.cpp: from float32 to groups of bytes.

namespace sinew::kernels::simd::HWY_NAMESPACE {
namespace {

constexpr hn::ScalableTag<std::uint32_t> kWords;
using Words = hn::Vec<hn::ScalableTag<std::uint32_t>>;

constexpr int kInt8Vectors = HWY_REGISTERS / 8;
constexpr std::int64_t kInt8PanelWidth = kInt8Vectors * kLanes;
constexpr std::int32_t kByteOffset = 128;

/// The least scale that keeps a group within the limits of int8.h, or NaN if a value is.
template <bool IsWeight>
HWY_INLINE float scale_of_group(const float* x) {
  Vector peak = splat(0);
  std::array<Vector, 2> squares{splat(0), splat(0)};
#pragma GCC unroll 4
  for (std::int64_t i = 0; i < kInt8Quads; i += kLanes) {
#pragma GCC unroll 2
    for (std::int64_t half = 0; half < 2; ++half) {
      const Vector first = hn::LoadU(kFloats, x + (2 * half * kInt8Quads) + i);
      const Vector second = hn::LoadU(kFloats, x + (((2 * half) + 1) * kInt8Quads) + i);
      peak = hn::Max(peak, hn::Max(hn::Abs(first), hn::Abs(second)));
      if constexpr (IsWeight) peak = hn::Max(peak, hn::Abs(first + second));
      squares[half] = hn::MulAdd(first, first, hn::MulAdd(second, second, squares[half]));
    }
  }
  const float low = sum_of(squares[0]);
  const float high = sum_of(squares[1]);
  const float scale = std::max(std::sqrt(std::max(low, high)) * (1 / kInt8Norm),
                               hn::ReduceMax(kFloats, peak) * (1 / kInt8Peak));
  return std::max(scale, kInt8LeastScale) + (0 * (low + high));
}

HWY_INLINE void round_group(const float* x, float scale, std::uint32_t* quads) {
  // Adding 1.5 * 2^23 rounds to an integer and leaves it in the low bits. The high bits are known.
  constexpr float kRounder = 0x1.8p23F;
  constexpr std::uint32_t kHighBits = std::bit_cast<std::uint32_t>(kRounder) * 0x01010101U;
  const Vector inverse = splat(1 / scale);
#pragma GCC unroll 4
  for (std::int64_t i = 0; i < kInt8Quads; i += kLanes) {
    const auto byte = [&](std::int64_t index) HWY_ATTR {
      const Vector values = hn::LoadU(kFloats, x + (index * kInt8Quads) + i);
      return hn::BitCast(kWords, hn::MulAdd(values, inverse, splat(kRounder + kByteOffset)));
    };
    const Words joined = byte(0) + hn::ShiftLeft<8>(byte(1)) + hn::ShiftLeft<16>(byte(2)) +
                         hn::ShiftLeft<24>(byte(3));
    hn::StoreU(joined - hn::Set(kWords, kHighBits), kWords, quads + i);
  }
}

/// Calls `visit(index, values, scale)` for each group of a row. A scale is one long chain of
/// dependent instructions; those of several groups, taken before any is used, overlap.
template <bool IsWeight, class Visit>
HWY_INLINE void for_each_group(const float* row, std::int64_t columns, const Visit& visit) {
  constexpr std::int64_t kAtOnce = 16;
  const std::int64_t whole = columns / kInt8Group;
  for (std::int64_t first = 0; first < whole; first += kAtOnce) {
    const std::int64_t count = std::min(kAtOnce, whole - first);
    const float* values = row + (first * kInt8Group);
    std::array<float, kAtOnce> scales;
    for (std::int64_t i = 0; i < count; ++i) {
      scales[i] = scale_of_group<IsWeight>(values + (i * kInt8Group));
    }
    for (std::int64_t i = 0; i < count; ++i) visit(first + i, values + (i * kInt8Group), scales[i]);
  }
  if (whole * kInt8Group == columns) return;
  std::array<float, kInt8Group> last{};
  std::copy(row + (whole * kInt8Group), row + columns, last.begin());
  visit(whole, last.data(), scale_of_group<IsWeight>(last.data()));
}

void quantize_rows(Extent extent, Input x, Rows<QuantizedGroup> tiles) {
  for (std::int64_t row = 0; row < extent.rows; ++row) {
    QuantizedGroup* first = tiles[row / kInt8TileRows] + (row % kInt8TileRows);
    for_each_group<false>(x[row], extent.columns,
                          [&](std::int64_t index, const float* values, float scale) HWY_ATTR {
                            QuantizedGroup& group = first[index * kInt8TileRows];
                            group.scale = scale;
                            round_group(values, scale, group.quads.data());
                          });
  }
}

template <class Sums>
void quantize_panel(Extent extent, Input weight, std::uint32_t* panel) {
  constexpr std::int64_t kGroupWords = kInt8Words * kInt8PanelWidth;
  const std::int64_t groups = hwy::DivCeil(extent.columns, kInt8Group);
  if (extent.rows < kInt8PanelWidth) std::fill_n(panel, groups * kGroupWords, 0U);
  for (std::int64_t row = 0; row < extent.rows; ++row) {
    for_each_group<true>(weight[row], extent.columns,
                         [&](std::int64_t index, const float* values, float scale) HWY_ATTR {
                           std::array<std::uint32_t, kInt8Quads> quads;
                           round_group(values, scale, quads.data());
                           const Rows<std::uint32_t> words{panel + (index * kGroupWords) + row,
                                                           kInt8PanelWidth};
#pragma GCC unroll 16
                           for (std::int64_t i = 0; i < kInt8Quads; ++i) {
                             *words[i] = quads[i] ^ 0x80808080U;
                           }
                           *words[kInt8Quads + 1] = std::bit_cast<std::uint32_t>(scale);
                         });
  }
  // What activations of zero would add, negated, is where each sum starts.
  const Words zeros = hn::Set(kWords, 0x01010101U * kByteOffset);
  for (std::int64_t group = 0; group < groups; ++group) {
    for (std::int64_t column = 0; column < kInt8PanelWidth; column += kLanes) {
      const Rows<std::uint32_t> words{panel + (group * kGroupWords) + column, kInt8PanelWidth};
      auto sums = Sums::of(hn::Zero(kWords));
      for (std::int64_t i = 0; i < kInt8Quads; ++i) sums.add(zeros, hn::LoadU(kWords, words[i]));
      hn::StoreU(hn::BitCast(kWords, hn::Neg(sums.lanes)), kWords, words[kInt8Quads]);
    }
  }
}

}  // namespace
}  // namespace sinew::kernels::simd::HWY_NAMESPACE
