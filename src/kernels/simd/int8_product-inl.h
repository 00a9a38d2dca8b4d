// Part of int8.cpp: the register tile of an int8 product.

namespace sinew::kernels::simd::HWY_NAMESPACE {
namespace {

constexpr hn::ScalableTag<std::uint8_t> kUnsignedBytes;
constexpr hn::ScalableTag<std::int8_t> kSignedBytes;
constexpr hn::ScalableTag<std::int16_t> kShorts;
constexpr hn::ScalableTag<std::int32_t> kInts;

/// Integer sums may be reordered, and compilers then form every product first and spill them.
template <class Lanes>
HWY_INLINE void keep_in_order([[maybe_unused]] Lanes& lanes) {
#if HWY_ARCH_X86 && HWY_TARGET <= HWY_SSE2
  asm volatile("" : "+v"(lanes.raw));
#endif
}

/// Two 16-bit sums for each column, one for each half of the group. They wrap around on the way,
/// and the limits of int8.h see to it that no pair saturates and that they end in range.
struct PairSums {
  hn::Vec<hn::ScalableTag<std::int16_t>> lanes;

  HWY_INLINE static PairSums of(Words words) { return {hn::BitCast(kShorts, words)}; }
  HWY_INLINE void add(Words activations, Words weights) {
    lanes += hn::SatWidenMulPairwiseAdd(kShorts, hn::BitCast(kUnsignedBytes, activations),
                                        hn::BitCast(kSignedBytes, weights));
    keep_in_order(lanes);
  }
  [[nodiscard]] HWY_INLINE Vector total() const {
    return hn::ConvertTo(kFloats, hn::WidenMulPairwiseAdd(kInts, lanes, hn::Set(kShorts, 1)));
  }
};

/// One sum for each column, which takes VNNI one instruction.
struct QuadSums {
  hn::Vec<hn::ScalableTag<std::int32_t>> lanes;

  HWY_INLINE static QuadSums of(Words words) { return {hn::BitCast(kInts, words)}; }
  HWY_INLINE void add(Words activations, Words weights) {
    lanes = hn::SumOfMulQuadAccumulate(kInts, hn::BitCast(kUnsignedBytes, activations),
                                       hn::BitCast(kSignedBytes, weights), lanes);
    keep_in_order(lanes);
  }
  [[nodiscard]] HWY_INLINE Vector total() const { return hn::ConvertTo(kFloats, lanes); }
};

/// Adds one group's products to `totals` [Height, panel width].
template <class Sums, int Height>
HWY_INLINE void add_group(const QuantizedGroup* a, const std::uint32_t* b, float* totals) {
  const auto word = [b](std::int64_t index, int j) HWY_ATTR {
    return hn::LoadU(kWords, b + (index * kInt8PanelWidth) + (j * kLanes));
  };
  std::array<std::array<Sums, kInt8Vectors>, Height> sums;
#pragma GCC unroll 6
  for (int i = 0; i < Height; ++i) {
#pragma GCC unroll 4
    for (int j = 0; j < kInt8Vectors; ++j) sums[i][j] = Sums::of(word(kInt8Quads, j));
  }
#pragma GCC unroll 2
  for (std::int64_t quad = 0; quad < kInt8Quads; ++quad) {
    std::array<Words, kInt8Vectors> weights;
#pragma GCC unroll 4
    for (int j = 0; j < kInt8Vectors; ++j) weights[j] = word(quad, j);
#pragma GCC unroll 6
    for (int i = 0; i < Height; ++i) {
      const Words activations = hn::Set(kWords, a[i].quads[quad]);
#pragma GCC unroll 4
      for (int j = 0; j < kInt8Vectors; ++j) sums[i][j].add(activations, weights[j]);
    }
  }
#pragma GCC unroll 6
  for (int i = 0; i < Height; ++i) {
#pragma GCC unroll 4
    for (int j = 0; j < kInt8Vectors; ++j) {
      const WholeLanes lanes{(i * kInt8PanelWidth) + (j * kLanes)};
      const Vector scaled = sums[i][j].total() * hn::BitCast(kFloats, word(kInt8Quads + 1, j));
      lanes.store(hn::MulAdd(scaled, splat(a[i].scale), lanes.load(totals)), totals);
    }
  }
}

/// Walks through `Int8Block::upcoming` at the pace that ends with the block.
struct GroupPrefetcher {
  static constexpr std::int64_t kLineBytes = 64;
  const char* address;
  std::int64_t step;

  HWY_INLINE void advance() {
#pragma GCC unroll 1
    for (std::int64_t i = 0; i < step; i += kLineBytes) __builtin_prefetch(address + i, 0, 2);
    address += step;
  }
};

template <class Sums, int Height>
HWY_NOINLINE void multiply_int8_tile(const Int8Block& block, std::int64_t tile, std::int64_t panel,
                                     GroupPrefetcher& prefetcher) {
  constexpr std::int64_t kGroupWords = kInt8Words * kInt8PanelWidth;
  const std::int64_t column = panel * kInt8PanelWidth;
  const Output c = block.c.from(tile * kInt8TileRows, column);
  const Input start = block.start.from(tile * kInt8TileRows, column);
  HWY_ALIGN std::array<float, Height * kInt8PanelWidth> totals;
#pragma GCC unroll 24
  for (std::int64_t i = 0; i < Height * kInt8PanelWidth; i += kLanes) {
    WholeLanes{i}.store(splat(0), totals.data());
    if (i % 16 == 0) __builtin_prefetch(c[i / kInt8PanelWidth] + (i % kInt8PanelWidth));
  }

  const QuantizedGroup* a = block.a[tile];
  const std::uint32_t* b = block.b + (panel * block.groups * kGroupWords);
  GroupPrefetcher ahead = prefetcher;
  for (std::int64_t left = block.groups; left > 0; --left) {
    ahead.advance();
    float* in_memory = totals.data();
    asm("" : "+r"(in_memory));  // The registers are needed for the integer sums.
    add_group<Sums, Height>(a, b, in_memory);
    a += kInt8TileRows;
    b += kGroupWords;
  }
  prefetcher = ahead;

  along(std::min(kInt8PanelWidth, block.extent.columns - column), [&](auto lanes) HWY_ATTR {
#pragma GCC unroll 6
    for (int i = 0; i < Height; ++i) {
      const Vector total = WholeLanes{lanes.offset}.load(&totals[i * kInt8PanelWidth]);
      lanes.store(start.data == nullptr ? total : total + lanes.load(start[i]), c[i]);
    }
  });
}

template <class Sums, int... Index>
constexpr auto list_int8_tiles(std::integer_sequence<int, Index...> /*indices*/) {
  return std::array{&multiply_int8_tile<Sums, Index + 1>...};
}

template <class Sums>
void multiply_int8(const Int8Block& block) {
  static constexpr auto kTiles =
      list_int8_tiles<Sums>(std::make_integer_sequence<int, kInt8TileRows>());
  constexpr std::int64_t kGroupBytes = kInt8Words * kInt8PanelWidth * sizeof(std::uint32_t);
  const std::int64_t tiles = hwy::DivCeil(block.extent.rows, kInt8TileRows);
  const std::int64_t panels = hwy::DivCeil(block.extent.columns, kInt8PanelWidth);
  GroupPrefetcher prefetcher{reinterpret_cast<const char*>(block.upcoming),
                             block.upcoming == nullptr ? 0 : hwy::DivCeil(kGroupBytes, tiles)};
  for (std::int64_t tile = 0; tile < tiles; ++tile) {
    const std::int64_t height = std::min(kInt8TileRows, block.extent.rows - (tile * kInt8TileRows));
    for (std::int64_t panel = 0; panel < panels; ++panel) {
      kTiles[height - 1](block, tile, panel, prefetcher);
    }
  }
}

}  // namespace
}  // namespace sinew::kernels::simd::HWY_NAMESPACE
