// Part of loops.cpp: the register tile of a matrix product, and the copies that feed it.

namespace sinew::kernels::simd::HWY_NAMESPACE {
namespace {

// A tile's sums fill three quarters of the registers.
constexpr int kTileRows = 6;
constexpr int kTileVectors = HWY_REGISTERS / 8;
constexpr std::int64_t kPanelWidth = kTileVectors * kLanes;
constexpr std::int64_t kCacheLineBytes = 64;

template <int Height, int Width>
using Sums = std::array<std::array<Vector, Width>, Height>;

/// Walks through `Block::upcoming` at the pace that ends with the block.
struct Prefetcher {
  const char* address;
  std::int64_t step;

  HWY_INLINE void advance() {
    __builtin_prefetch(address, 0, 2);
    address += step;
  }
};

template <int Height, int Width>
HWY_INLINE void add_outer_product(const float* a, std::int64_t a_stride, const float* b,
                                  Sums<Height, Width>& sums) {
  std::array<Vector, Width> right;
#pragma GCC unroll 4
  for (int j = 0; j < Width; ++j) right[j] = hn::LoadU(kFloats, b + (j * kLanes));
#pragma GCC unroll 6
  for (int i = 0; i < Height; ++i) {
    const Vector left = splat(a[i * a_stride]);
#pragma GCC unroll 4
    for (int j = 0; j < Width; ++j) sums[i][j] = hn::MulAdd(left, right[j], sums[i][j]);
  }
}

template <int Height, int Width>
HWY_INLINE void store_tile(const Sums<Height, Width>& sums, Input start, Output c) {
#pragma GCC unroll 6
  for (int i = 0; i < Height; ++i) {
#pragma GCC unroll 4
    for (int j = 0; j < Width; ++j) {
      const WholeLanes lanes{j * kLanes};
      lanes.store(start.data == nullptr ? sums[i][j] : sums[i][j] + lanes.load(start[i]), c[i]);
    }
  }
}

HWY_NOINLINE void store_ragged_tile(Extent extent, Input sums, Input start, Output c) {
  along(extent.columns, [&](auto lanes) HWY_ATTR {
    for (std::int64_t i = 0; i < extent.rows; ++i) {
      const Vector sum = WholeLanes{lanes.offset}.load(sums[i]);
      lanes.store(start.data == nullptr ? sum : sum + lanes.load(start[i]), c[i]);
    }
  });
}

template <int Height, int Width>
HWY_NOINLINE void multiply_tile(const Block& block, std::int64_t row, std::int64_t panel,
                                Prefetcher& prefetcher) {
  const std::int64_t column = panel * kPanelWidth;
  const Output c = block.c.from(row, column);
  Sums<Height, Width> sums;
#pragma GCC unroll 6
  for (int i = 0; i < Height; ++i) {
#pragma GCC unroll 4
    for (int j = 0; j < Width; ++j) {
      sums[i][j] = splat(0);
      if (j * kLanes * sizeof(float) % kCacheLineBytes == 0) hwy::Prefetch(c[i] + (j * kLanes));
    }
  }

  const float* a = block.a.from(row, 0).data;
  const float* b = block.b.data + (panel * block.b_panel_stride);
  Prefetcher ahead = prefetcher;
  // Not unrolled: compilers then load too early and spill the sums, which halves the speed.
#pragma GCC unroll 1
  for (std::int64_t left = block.depth; left > 0; --left) {
    ahead.advance();
    add_outer_product<Height, Width>(a, block.a.row_stride, b, sums);
    a += block.a.column_stride;
    // Hides how `a` advances, or its rows are reached by a chain of additions and not by offsets.
    asm("" : "+r"(a));
    b += block.b.stride;
  }
  prefetcher = ahead;

  const std::int64_t columns = block.extent.columns - column;
  if (columns >= Width * kLanes) {
    store_tile<Height, Width>(sums, block.start.from(row, column), c);
  } else {
    std::array<float, Height * kPanelWidth> spill;
    store_tile<Height, Width>(sums, {}, {spill.data(), kPanelWidth});
    store_ragged_tile({Height, columns}, {spill.data(), kPanelWidth}, block.start.from(row, column),
                      c);
  }
}

template <int... Index>
constexpr auto list_tiles(std::integer_sequence<int, Index...> /*indices*/) {
  return std::array{&multiply_tile<(Index / kTileVectors) + 1, (Index % kTileVectors) + 1>...};
}

void multiply(const Block& block) {
  static constexpr auto kTiles =
      list_tiles(std::make_integer_sequence<int, kTileRows * kTileVectors>());
  const std::int64_t tiles = hwy::DivCeil(block.extent.rows, kTileRows);
  const std::int64_t vectors = hwy::DivCeil(block.extent.columns, kLanes);
  const std::int64_t panels = hwy::DivCeil(vectors, kTileVectors);

  Prefetcher prefetcher{reinterpret_cast<const char*>(&block), 0};
  if (block.upcoming != nullptr && block.depth > 0) {
    const std::int64_t bytes = block.upcoming_size * std::int64_t{sizeof(float)};
    const std::int64_t pace = hwy::DivCeil(bytes, tiles * panels * block.depth);
    prefetcher = {reinterpret_cast<const char*>(block.upcoming), std::min(pace, kCacheLineBytes)};
  }

  // Heights differ by one at most: a low tile has too few sums to hide the latency of adding.
  const std::int64_t short_tiles = (tiles * kTileRows) - block.extent.rows;
  for (std::int64_t tile = 0, row = 0; tile < tiles; ++tile) {
    std::int64_t height = tile < short_tiles ? kTileRows - 1 : kTileRows;
    if (short_tiles > tiles) height = (block.extent.rows - row) / (tiles - tile);
    for (std::int64_t panel = 0; panel < panels; ++panel) {
      const std::int64_t width =
          std::min<std::int64_t>(kTileVectors, vectors - (panel * kTileVectors));
      kTiles[((height - 1) * kTileVectors) + width - 1](block, row, panel, prefetcher);
    }
    row += height;
  }
}

void copy(Extent extent, Input from, Output to) {
  for (std::int64_t row = 0; row < extent.rows; ++row) {
    along(extent.columns,
          [&](auto lanes) HWY_ATTR { lanes.store(lanes.load(from[row]), to[row]); });
  }
}

void add(Extent extent, Input from, Output to) {
  for (std::int64_t row = 0; row < extent.rows; ++row) {
    along(extent.columns, [&](auto lanes) HWY_ATTR {
      lanes.store(lanes.load(to[row]) + lanes.load(from[row]), to[row]);
    });
  }
}

HWY_INLINE void transpose_square(Input from, Output to) {
  const hn::Full128<float> quad;
  const auto row0 = hn::LoadU(quad, from[0]);
  const auto row1 = hn::LoadU(quad, from[1]);
  const auto row2 = hn::LoadU(quad, from[2]);
  const auto row3 = hn::LoadU(quad, from[3]);
  const auto even_low = hn::InterleaveLower(quad, row0, row2);
  const auto odd_low = hn::InterleaveLower(quad, row1, row3);
  const auto even_high = hn::InterleaveUpper(quad, row0, row2);
  const auto odd_high = hn::InterleaveUpper(quad, row1, row3);
  hn::StoreU(hn::InterleaveLower(quad, even_low, odd_low), quad, to[0]);
  hn::StoreU(hn::InterleaveUpper(quad, even_low, odd_low), quad, to[1]);
  hn::StoreU(hn::InterleaveLower(quad, even_high, odd_high), quad, to[2]);
  hn::StoreU(hn::InterleaveUpper(quad, even_high, odd_high), quad, to[3]);
}

void transpose(Extent extent, Input from, Output to) {
  const std::int64_t rows = extent.rows / 4 * 4;
  const std::int64_t columns = extent.columns / 4 * 4;
  for (std::int64_t row = 0; row < rows; row += 4) {
    for (std::int64_t column = 0; column < columns; column += 4) {
      transpose_square({from[row] + column, from.stride}, {to[column] + row, to.stride});
    }
  }
  for (std::int64_t row = columns == extent.columns ? rows : 0; row < extent.rows; ++row) {
    for (std::int64_t column = row < rows ? columns : 0; column < extent.columns; ++column) {
      to[column][row] = from[row][column];
    }
  }
}

}  // namespace
}  // namespace sinew::kernels::simd::HWY_NAMESPACE
