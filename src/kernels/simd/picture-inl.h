// Part of picture_loops.cpp: Winograd's transforms, and what follows a convolution.

namespace sinew::kernels::simd::HWY_NAMESPACE {
namespace {

HWY_INLINE Vector rectified(Vector x) { return hn::IfThenZeroElse(x < splat(0), x); }

/// `Map` times a column of vectors. Once unrolled, its zeros and ones cost nothing.
template <const auto& Map, std::size_t Columns>
HWY_INLINE auto mapped(const std::array<Vector, Columns>& x) {
  std::array<Vector, Map.size()> y;
#pragma GCC unroll 6
  for (std::size_t i = 0; i < Map.size(); ++i) {
    bool is_first = true;
#pragma GCC unroll 6
    for (std::size_t j = Columns; j > 0; --j) {
      const float factor = Map[i][j - 1];
      if (factor == 0) continue;
      const Vector term = x[j - 1];
      if (is_first) {
        y[i] = factor == 1 ? term : splat(factor) * term;
      } else {
        y[i] = factor == 1 ? y[i] + term : hn::MulAdd(splat(factor), term, y[i]);
      }
      is_first = false;
    }
  }
  return y;
}

HWY_INLINE Vector finished(Vector y, const TileTransform& tile, std::size_t cell,
                           WholeLanes lanes) {
  if (tile.bias != nullptr) y = y + lanes.load(tile.bias);
  if (tile.residual != nullptr) y = y + lanes.load(tile.residual[cell]);
  return tile.relu ? rectified(y) : y;
}

/// Map x Map^T of a square x.
template <const auto& Map, bool Finishes = false>
void transform_tile(const TileTransform& given) {
  constexpr std::size_t kTo = Map.size();
  constexpr std::size_t kFrom = Map[0].size();
  // A copy, which the stores cannot alias.
  const TileTransform tile = given;
  for (WholeLanes lanes{0}; lanes.offset < tile.channels; lanes.offset += kLanes) {
    std::array<std::array<Vector, kFrom>, kTo> half;
#pragma GCC unroll 1
    for (std::size_t column = 0; column < kFrom; ++column) {
      std::array<Vector, kFrom> x;
#pragma GCC unroll 6
      for (std::size_t i = 0; i < kFrom; ++i) x[i] = lanes.load(tile.from[(i * kFrom) + column]);
      const auto y = mapped<Map>(x);
#pragma GCC unroll 6
      for (std::size_t i = 0; i < kTo; ++i) half[i][column] = y[i];
    }
#pragma GCC unroll 1
    for (std::size_t row = 0; row < kTo; ++row) {
      const auto y = mapped<Map>(half[row]);
#pragma GCC unroll 6
      for (std::size_t j = 0; j < kTo; ++j) {
        const std::size_t cell = (row * kTo) + j;
        lanes.store(Finishes ? finished(y[j], tile, cell, lanes) : y[j], tile.to[cell]);
      }
    }
  }
}

template <class Maps>
constexpr WinogradLoops winograd_loops() {
  return {.tile = Maps::kOutput.size(),
          .input = transform_tile<Maps::kInput>,
          .filter = transform_tile<Maps::kFilter>,
          .filter_backward = transform_tile<Maps::kFilterBackward>,
          .output = transform_tile<Maps::kOutput, true>,
          .output_backward = transform_tile<Maps::kOutputBackward>};
}

void finish_rows(Extent extent, Input from, const Finish& finish, Output to) {
  for (std::int64_t row = 0; row < extent.rows; ++row) {
    along(extent.columns, [&](auto lanes) HWY_ATTR {
      Vector y = lanes.load(from[row]);
      if (finish.bias != nullptr) y = y + lanes.load(finish.bias);
      if (finish.residual.data != nullptr) y = y + lanes.load(finish.residual[row]);
      lanes.store(finish.relu ? rectified(y) : y, to[row]);
    });
  }
}

void maximum_of_cells(const float* const* from, std::int64_t count, std::int64_t channels,
                      float* to) {
  along(channels, [&](auto lanes) HWY_ATTR {
    Vector greatest = lanes.load(from[0]);
    auto is_nan = hn::IsNaN(greatest);
    for (std::int64_t i = 1; i < count; ++i) {
      const Vector x = lanes.load(from[i]);
      greatest = hn::Max(greatest, x);
      is_nan = hn::Or(is_nan, hn::IsNaN(x));
    }
    lanes.store(hn::IfThenElse(is_nan, hn::NaN(kFloats), greatest), to);
  });
}

}  // namespace
}  // namespace sinew::kernels::simd::HWY_NAMESPACE
