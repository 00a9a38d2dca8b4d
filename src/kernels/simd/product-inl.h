// Part of loops.cpp: the register tile of a matrix product, and the copies that feed it.

namespace sinew::kernels::simd::HWY_NAMESPACE {
namespace {

// A tile's sums fill three quarters of the registers.
constexpr int kTileRows = 6;
constexpr int kTileVectors = HWY_REGISTERS / 8;
constexpr std::int64_t kPanelWidth = kTileVectors * kLanes;
constexpr std::int64_t kCacheLineBytes = 64;

constexpr hn::Rebind<std::int8_t, hn::ScalableTag<float>> kBytes;
constexpr hn::ScalableTag<std::int32_t> kWholeNumbers;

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

/// Walks through `Block::upcoming_rows` in this many steps, which are taken between tiles.
class RowPrefetcher {
 public:
  RowPrefetcher(const Block& block, std::int64_t steps)
      : rows_(block.upcoming_rows),
        extent_(block.upcoming_extent),
        lines_a_step_(hwy::DivCeil(extent_.rows * hwy::DivCeil(extent_.columns, kLine),
                                   std::max<std::int64_t>(steps, 1))) {}

  HWY_INLINE void advance() {
    for (std::int64_t i = 0; i < lines_a_step_ && row_ < extent_.rows; ++i) {
      __builtin_prefetch(rows_[row_] + column_, 0, 2);
      column_ += kLine;
      if (column_ < extent_.columns) continue;
      column_ = 0;
      ++row_;
    }
  }

 private:
  static constexpr std::int64_t kLine = kCacheLineBytes / sizeof(float);

  Input rows_;
  Extent extent_;
  std::int64_t lines_a_step_;
  std::int64_t row_ = 0;
  std::int64_t column_ = 0;
};

template <class T>
HWY_INLINE Vector load_widened(const T* values) {
  if constexpr (std::is_same_v<T, float>) {
    return hn::LoadU(kFloats, values);
  } else if constexpr (std::is_same_v<T, std::int8_t>) {
    return hn::ConvertTo(kFloats, hn::PromoteTo(kWholeNumbers, hn::LoadU(kBytes, values)));
  } else {
    return hn::PromoteTo(kFloats, hn::LoadU(hn::Rebind<T, hn::ScalableTag<float>>(), values));
  }
}

template <int Height, int Width, class B>
HWY_INLINE void add_outer_product(const float* a, std::int64_t a_stride, Rows<const B> panels,
                                  Sums<Height, Width>& sums) {
  std::array<Vector, Width> right;
#pragma GCC unroll 8
  for (int j = 0; j < Width; ++j) {
    right[j] = load_widened(panels[j / kTileVectors] + (j % kTileVectors * kLanes));
  }
#pragma GCC unroll 6
  for (int i = 0; i < Height; ++i) {
    const Vector left = splat(a[i * a_stride]);
#pragma GCC unroll 8
    for (int j = 0; j < Width; ++j) sums[i][j] = hn::MulAdd(left, right[j], sums[i][j]);
  }
}

template <int Height, int Width>
HWY_INLINE void store_tile(const Sums<Height, Width>& sums, Input start, Output c) {
#pragma GCC unroll 6
  for (int i = 0; i < Height; ++i) {
#pragma GCC unroll 8
    for (int j = 0; j < Width; ++j) {
      const WholeLanes lanes{j * kLanes};
      lanes.store(start.data == nullptr ? sums[i][j] : sums[i][j] + lanes.load(start[i]), c[i]);
    }
  }
}

template <int Height, int Width>
HWY_INLINE void scale_columns(const float* scales, Sums<Height, Width>& sums) {
#pragma GCC unroll 6
  for (int i = 0; i < Height; ++i) {
#pragma GCC unroll 8
    for (int j = 0; j < Width; ++j) sums[i][j] *= WholeLanes{j * kLanes}.load(scales);
  }
}

template <class B>
HWY_INLINE const B* first_panel(const Block& block) {
  if constexpr (std::is_same_v<B, float>) {
    return block.b.data;
  } else if constexpr (std::is_same_v<B, std::int8_t>) {
    return block.byte_b;
  } else {
    return reinterpret_cast<const B*>(block.short_b.data);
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

template <int Height, int Width, class B>
HWY_NOINLINE void multiply_tile(const Block& block, std::int64_t row, std::int64_t panel,
                                Prefetcher& prefetcher) {
  const std::int64_t column = panel * kPanelWidth;
  const Output c = block.c.from(row, column);
  Sums<Height, Width> sums;
#pragma GCC unroll 6
  for (int i = 0; i < Height; ++i) {
#pragma GCC unroll 8
    for (int j = 0; j < Width; ++j) {
      sums[i][j] = splat(0);
      if (j * kLanes * sizeof(float) % kCacheLineBytes == 0) hwy::Prefetch(c[i] + (j * kLanes));
    }
  }

  const float* a = block.a.from(row, 0).data;
  const B* b = first_panel<B>(block) + (panel * block.b_panel_stride);
  Prefetcher ahead = prefetcher;
  // Not unrolled: compilers then load too early and spill the sums, which halves the speed.
#pragma GCC unroll 1
  for (std::int64_t left = block.depth; left > 0; --left) {
    ahead.advance();
    add_outer_product<Height, Width, B>(a, block.a.row_stride, {b, block.b_panel_stride}, sums);
    a += block.a.column_stride;
    // Hides how `a` advances, or its rows are reached by a chain of additions and not by offsets.
    asm("" : "+r"(a));
    b += block.b.stride;
  }
  prefetcher = ahead;

  if (block.column_scales != nullptr) {
    scale_columns<Height, Width>(block.column_scales + column, sums);
  }
  const std::int64_t columns = block.extent.columns - column;
  if (columns >= Width * kLanes) {
    store_tile<Height, Width>(sums, block.start.from(row, column), c);
  } else {
    std::array<float, kLanes * Height * Width> memory;
    const Output spill{memory.data(), Width * kLanes};
    store_tile<Height, Width>(sums, {}, spill);
    store_ragged_tile({Height, columns}, spill, block.start.from(row, column), c);
  }
}

/// By height, then width. A narrow `B` has only tiles of the full width.
template <class B, int... Index>
constexpr auto list_tiles(std::integer_sequence<int, Index...> /*indices*/) {
  constexpr int kLeastWidth = std::is_same_v<B, float> ? 1 : kTileVectors;
  return std::array{&multiply_tile<(Index / kTileVectors) + 1,
                                   std::max(kLeastWidth, (Index % kTileVectors) + 1), B>...};
}

/// With one panel, one or two rows have so few sums that they would wait for each addition, and
/// narrow weights would be read slower than memory gives them. So they take several at once, where
/// the block is a whole number of those. Each sum is formed as in any other tile.
template <int Height, class B>
bool multiply_across_panels(const Block& block, std::int64_t panels, Prefetcher prefetcher) {
  constexpr int kSums = 8;
  constexpr int kValueBytes = sizeof(B);
  constexpr int kSpan = std::min<int>(sizeof(float) / kValueBytes, kSums / (Height * kTileVectors));
  if constexpr (kSpan > 1) {
    if (block.extent.rows == Height && panels % kSpan == 0) {
      prefetcher.step = std::min(kSpan * prefetcher.step, kCacheLineBytes);
      for (std::int64_t panel = 0; panel < panels; panel += kSpan) {
        multiply_tile<Height, kSpan * kTileVectors, B>(block, 0, panel, prefetcher);
      }
      return true;
    }
  }
  return false;
}

template <class B>
void multiply_by(const Block& block) {
  static constexpr auto kShapes =
      list_tiles<B>(std::make_integer_sequence<int, kTileRows * kTileVectors>());
  const std::int64_t tiles = hwy::DivCeil(block.extent.rows, kTileRows);
  const std::int64_t vectors = hwy::DivCeil(block.extent.columns, kLanes);
  const std::int64_t panels = hwy::DivCeil(vectors, kTileVectors);

  Prefetcher prefetcher{reinterpret_cast<const char*>(&block), 0};
  if (block.upcoming != nullptr && block.depth > 0) {
    const std::int64_t pace = hwy::DivCeil(block.upcoming_bytes, tiles * panels * block.depth);
    prefetcher = {static_cast<const char*>(block.upcoming), std::min(pace, kCacheLineBytes)};
  }

  if (multiply_across_panels<1, B>(block, panels, prefetcher) ||
      multiply_across_panels<2, B>(block, panels, prefetcher)) {
    return;
  }

  RowPrefetcher row_prefetcher(block, tiles * panels);

  // Heights differ by one at most: a low tile has too few sums to hide the latency of adding.
  const std::int64_t short_tiles = (tiles * kTileRows) - block.extent.rows;
  for (std::int64_t tile = 0, row = 0; tile < tiles; ++tile) {
    std::int64_t height = tile < short_tiles ? kTileRows - 1 : kTileRows;
    if (short_tiles > tiles) height = (block.extent.rows - row) / (tiles - tile);
    for (std::int64_t panel = 0; panel < panels; ++panel) {
      const std::int64_t width =
          std::min<std::int64_t>(kTileVectors, vectors - (panel * kTileVectors));
      row_prefetcher.advance();
      kShapes[((height - 1) * kTileVectors) + width - 1](block, row, panel, prefetcher);
    }
    row += height;
  }
}

void multiply(const Block& block) {
  if (block.byte_b != nullptr) {
    multiply_by<std::int8_t>(block);
  } else if (block.short_b.data == nullptr) {
    multiply_by<float>(block);
  } else if (block.short_b.is_bf16) {
    multiply_by<hwy::bfloat16_t>(block);
  } else {
    multiply_by<hwy::float16_t>(block);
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

template <class T>
HWY_INLINE void widen_from(const T* from, std::int64_t count, float* to) {
  std::int64_t i = 0;
#pragma GCC unroll 4
  for (; i + kLanes <= count; i += kLanes) WholeLanes{i}.store(load_widened(from + i), to);
  for (; i < count; ++i) to[i] = hwy::ConvertScalarTo<float>(from[i]);
}

void widen(ShortFloats from, std::int64_t count, float* to) {
  if (from.is_bf16) {
    widen_from(reinterpret_cast<const hwy::bfloat16_t*>(from.data), count, to);
  } else {
    widen_from(reinterpret_cast<const hwy::float16_t*>(from.data), count, to);
  }
}

void widen_bytes(const std::int8_t* from, std::int64_t count, float* to) {
#pragma GCC unroll 4
  for (std::int64_t i = 0; i < count; i += kLanes) WholeLanes{i}.store(load_widened(from + i), to);
}

void round_to_bytes(std::int64_t depth, const float* panel, std::int8_t* bytes, float* scales) {
  const Input rows{panel, kPanelWidth};
  for (std::int64_t column = 0; column < kPanelWidth; column += kLanes) {
    const WholeLanes lanes{column};
    Vector peak = splat(0);
    Vector zero_or_nan = splat(0);
    for (std::int64_t k = 0; k < depth; ++k) {
      peak = hn::Max(peak, hn::Abs(lanes.load(rows[k])));
      zero_or_nan = hn::Or(zero_or_nan, lanes.load(rows[k]) * splat(0));
    }
    const Vector scale = hn::Max(peak / splat(kInt8Peak), splat(kInt8LeastScale));
    lanes.store(scale + zero_or_nan, scales);
    for (std::int64_t k = 0; k < depth; ++k) {
      hn::StoreU(hn::DemoteTo(kBytes, hn::NearestInt(lanes.load(rows[k]) / scale)), kBytes,
                 bytes + (k * kPanelWidth) + column);
    }
  }
}

/// The side of a square whose rows have 128 bits.
template <class T>
constexpr std::int64_t kSide = 16 / sizeof(T);

/// Interleaving the upper rows with the lower, as often as the side can be halved, transposes.
template <class T>
HWY_INLINE void transpose_square(Rows<const T> from, Rows<T> to) {
  const hn::Full128<T> tag;
  std::array<hn::Vec<hn::Full128<T>>, kSide<T>> rows;
#pragma GCC unroll 8
  for (int i = 0; i < kSide<T>; ++i) rows[i] = hn::LoadU(tag, from[i]);
#pragma GCC unroll 3
  for (int side = kSide<T>; side > 1; side /= 2) {
    const auto before = rows;
#pragma GCC unroll 4
    for (int i = 0; i < kSide<T> / 2; ++i) {
      rows[2 * i] = hn::InterleaveLower(tag, before[i], before[i + (kSide<T> / 2)]);
      rows[(2 * i) + 1] = hn::InterleaveUpper(tag, before[i], before[i + (kSide<T> / 2)]);
    }
  }
#pragma GCC unroll 8
  for (int i = 0; i < kSide<T>; ++i) hn::StoreU(rows[i], tag, to[i]);
}

template <class T>
void transpose(Extent extent, Rows<const T> from, Rows<T> to) {
  const std::int64_t rows = extent.rows / kSide<T> * kSide<T>;
  const std::int64_t columns = extent.columns / kSide<T> * kSide<T>;
  for (std::int64_t row = 0; row < rows; row += kSide<T>) {
    for (std::int64_t column = 0; column < columns; column += kSide<T>) {
      transpose_square<T>({from[row] + column, from.stride}, {to[column] + row, to.stride});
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
