// Part of mlp_loops.cpp.

namespace sinew::kernels::simd::HWY_NAMESPACE {
namespace {

// A tile's sums fill three quarters of 16 registers.
constexpr int kSmallTileRows = 6;
constexpr int kSmallTileVectors = 2;

template <int Height, int Width>
HWY_INLINE void small_tile(const SmallProduct& product, std::int64_t row, std::int64_t column) {
  std::array<std::array<Vector, Width>, Height> sums;
#pragma GCC unroll 6
  for (int i = 0; i < Height; ++i) {
#pragma GCC unroll 2
    for (int j = 0; j < Width; ++j) {
      sums[i][j] = product.start.data == nullptr
                       ? splat(0)
                       : WholeLanes{column + (j * kLanes)}.load(product.start[row + i]);
    }
  }
  const float* a = product.a.data + (row * product.a.row_stride);
  const float* b = product.b.data + column;
#pragma GCC unroll 2
  for (std::int64_t k = 0; k < product.depth; ++k) {
    std::array<Vector, Width> right;
#pragma GCC unroll 2
    for (int j = 0; j < Width; ++j) right[j] = WholeLanes{j * kLanes}.load(b);
#pragma GCC unroll 6
    for (int i = 0; i < Height; ++i) {
      const Vector left = splat(a[i * product.a.row_stride]);
#pragma GCC unroll 2
      for (int j = 0; j < Width; ++j) sums[i][j] = hn::MulAdd(left, right[j], sums[i][j]);
    }
    a += product.a.column_stride;
    b += product.b.stride;
  }
#pragma GCC unroll 6
  for (int i = 0; i < Height; ++i) {
#pragma GCC unroll 2
    for (int j = 0; j < Width; ++j) {
      WholeLanes{column + (j * kLanes)}.store(sums[i][j], product.c[row + i]);
    }
  }
}

/// The rows from `row` on, in tiles as high as they allow. The last eight are two tiles of four,
/// since one of two cannot keep the multipliers busy.
template <int Height, int Width>
HWY_INLINE void small_panel(const SmallProduct& product, std::int64_t row, std::int64_t column) {
  for (; row + Height <= product.extent.rows; row += Height) {
    if (Height > 4 && product.extent.rows - row == 8) break;
    small_tile<Height, Width>(product, row, column);
  }
  if constexpr (Height > 1) small_panel<Height - 1, Width>(product, row, column);
}

void multiply_small(const SmallProduct& given) {
  // A copy, which the stores cannot be taken to change.
  const SmallProduct product = given;
  std::int64_t column = 0;
  for (; column + kLanes < product.extent.columns; column += kSmallTileVectors * kLanes) {
    small_panel<kSmallTileRows, kSmallTileVectors>(product, 0, column);
  }
  if (column < product.extent.columns) small_panel<kSmallTileRows, 1>(product, 0, column);
}

template <class Visit>
HWY_INLINE void each_vector(Extent extent, const Visit& visit) {
  for (std::int64_t row = 0; row < extent.rows; ++row) {
    for (std::int64_t column = 0; column < extent.columns; column += kLanes) {
      visit(row, WholeLanes{column});
    }
  }
}

HWY_INLINE Vector tanh_at(Vector x) {
  const Vector tail = exp2_of_negative(hn::Abs(x) * splat(-2 * std::numbers::log2e_v<float>));
  return hn::CopySignToAbs((splat(1) - tail) / (splat(1) + tail), x);
}

HWY_INLINE Vector elu_at(Vector x) {
  const Vector tail = exp2_of_negative(hn::Abs(x) * splat(-std::numbers::log2e_v<float>));
  return hn::IfThenElse(x > splat(0), x, tail - splat(1));
}

HWY_INLINE Vector relu_at(Vector x) { return hn::IfThenZeroElse(x < splat(0), x); }

HWY_INLINE Vector tanh_slope(Vector y) { return hn::NegMulAdd(y, y, splat(1)); }
HWY_INLINE Vector elu_slope(Vector y) { return hn::Min(y + splat(1), splat(1)); }
HWY_INLINE Vector relu_slope(Vector y) { return hn::IfThenElseZero(y > splat(0), splat(1)); }

template <Vector (*Activation)(Vector)>
void activate_with(Extent extent, Output values) {
  each_vector(extent, [&](std::int64_t row, WholeLanes lanes) HWY_ATTR {
    lanes.store(Activation(lanes.load(values[row])), values[row]);
  });
}

template <Vector (*Slope)(Vector)>
void scale_by_slope(Extent extent, Input activated, Output gradients) {
  each_vector(extent, [&](std::int64_t row, WholeLanes lanes) HWY_ATTR {
    lanes.store(lanes.load(gradients[row]) * Slope(lanes.load(activated[row])), gradients[row]);
  });
}

void activate_rows(MlpActivation activation, Extent extent, Output values) {
  constexpr std::array kKinds{activate_with<tanh_at>, activate_with<elu_at>,
                              activate_with<relu_at>};
  kKinds[static_cast<std::size_t>(activation)](extent, values);
}

void activate_rows_backward(MlpActivation activation, Extent extent, Input activated,
                            Output gradients) {
  constexpr std::array kKinds{scale_by_slope<tanh_slope>, scale_by_slope<elu_slope>,
                              scale_by_slope<relu_slope>};
  kKinds[static_cast<std::size_t>(activation)](extent, activated, gradients);
}

void add_up_rows(Extent extent, Input rows, float* sums) {
  for (std::int64_t column = 0; column < extent.columns; column += kLanes) {
    const WholeLanes lanes{column};
    Vector even = lanes.load(sums);
    Vector odd = extent.rows % 2 == 0 ? splat(0) : lanes.load(rows[extent.rows - 1]);
    for (std::int64_t row = 0; row + 1 < extent.rows; row += 2) {
      even += lanes.load(rows[row]);
      odd += lanes.load(rows[row + 1]);
    }
    lanes.store(even + odd, sums);
  }
}

}  // namespace
}  // namespace sinew::kernels::simd::HWY_NAMESPACE
