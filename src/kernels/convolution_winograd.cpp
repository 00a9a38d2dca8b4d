#include <ATen/ATen.h>

#include <algorithm>
#include <array>
#include <cstdlib>
#include <vector>

#include "kernels/convolution_methods.h"
#include "kernels/product.h"
#include "kernels/work.h"

namespace sinew::kernels {
namespace {

constexpr std::size_t kMostTerms = 36;
constexpr std::int64_t kTaps = 9;
// A filter up to this size stays in the last-level cache, so small blocks of tiles may each read
// all of it. A larger one comes from memory, once for each large block.
constexpr std::int64_t kCachedFilterValues = std::int64_t{1} << 20U;
constexpr std::int64_t kSmallTileBlock = 24;
constexpr std::int64_t kLargeTileBlock = 192;
// The part of a filter that streams past six tiles from the second-level cache.
constexpr std::int64_t kFilterBlockValues = 32768;

using Sources = std::array<const float*, kMostTerms>;
using Targets = std::array<float*, kMostTerms>;

const simd::WinogradLoops& loops_for_tile(std::int64_t tile) {
  return simd::picture_loops()->winograd.at(tile == 2 ? 0 : 1);
}

std::int64_t terms_of_tile(std::int64_t tile) { return (tile + 2) * (tile + 2); }

/// The first `count` rows.
template <class T>
std::array<T*, kMostTerms> list_rows(simd::Rows<T> rows, std::int64_t count) {
  std::array<T*, kMostTerms> list{};
  for (std::int64_t i = 0; i < count; ++i) list[i] = rows[i];
  return list;
}

/// Cuts pictures [N, H, W, ...] into square tiles, which may reach past the edges.
class Tiles {
 public:
  Tiles(const at::Tensor& pictures, std::int64_t tile)
      : tile_(tile),
        height_(pictures.size(1)),
        width_(pictures.size(2)),
        across_(divide_up(width_, tile)),
        per_picture_(across_ * divide_up(height_, tile)),
        count_(pictures.size(0) * per_picture_) {}

  [[nodiscard]] std::int64_t count() const { return count_; }
  [[nodiscard]] std::int64_t terms() const { return terms_of_tile(tile_); }

  /// The pixels of a tile and of a `margin` around it. Those beyond the picture are `outside`.
  template <class T>
  [[nodiscard]] std::array<T*, kMostTerms> pixels(simd::Rows<T> all, std::int64_t index,
                                                  std::int64_t margin, T* outside) const {
    const auto [picture, place] = std::div(index, per_picture_);
    const auto [row, column] = std::div(place, across_);
    std::array<T*, kMostTerms> list;
    std::size_t next = 0;
    for (std::int64_t y = (row * tile_) - margin; y < ((row + 1) * tile_) + margin; ++y) {
      for (std::int64_t x = (column * tile_) - margin; x < ((column + 1) * tile_) + margin; ++x) {
        const bool is_inside = y >= 0 && y < height_ && x >= 0 && x < width_;
        list[next++] = is_inside ? all[(((picture * height_) + y) * width_) + x] : outside;
      }
    }
    return list;
  }

  /// Writes `terms` [term, tile of the block, channel], from tiles with that margin.
  void transform(simd::WinogradLoops::Transform map, const at::Tensor& pictures,
                 std::int64_t margin, Range block, simd::Output terms) const {
    const std::int64_t channels = pictures.size(3);
    const std::vector<float> zeros(channels);
    const simd::Input all{pictures.const_data_ptr<float>(), channels};
    for_each_share({block.size(), this->terms() * channels / 2}, [&](Range share) {
      for (std::int64_t i = share.begin; i < share.end; ++i) {
        const Sources from = pixels(all, block.begin + i, margin, zeros.data());
        const Targets to = list_rows(terms.from(0, i * channels), this->terms());
        map({from.data(), to.data(), channels});
      }
    });
  }

 private:
  std::int64_t tile_;
  std::int64_t height_;
  std::int64_t width_;
  std::int64_t across_;
  std::int64_t per_picture_;
  std::int64_t count_;
};

enum class FilterDirection : std::uint8_t { kForward, kBackward };

/// A transformed filter as [term, panel, input, panel width]. `kBackward` is the filter that takes
/// the gradient back: turned by half a circle, with inputs and outputs exchanged.
class WinogradFilter : public PreparedFilter {
 public:
  WinogradFilter(const at::Tensor& taps, std::int64_t tile, FilterDirection direction)
      : tile_(tile),
        inputs_(taps.size(direction == FilterDirection::kForward ? 3 : 0)),
        outputs_(taps.size(direction == FilterDirection::kForward ? 0 : 3)),
        width_(simd::loops()->panel_width),
        counts_work_(direction == FilterDirection::kForward),
        terms_(
            allocate({terms_of_tile(tile), spread_stride(inputs_ * round_up(outputs_, width_))})) {
    const std::int64_t panel_size = inputs_ * width_;
    for_each_share({divide_up(outputs_, width_), terms_.size(0) * panel_size}, [&](Range share) {
      const simd::Output panel{thread_scratch(kTaps * panel_size), panel_size};
      const Sources from = list_rows<const float>(panel, kTaps);
      for (std::int64_t i = share.begin; i < share.end; ++i) {
        cut_panel(taps, direction, i * width_, panel);
        const Targets to = list_rows(output_rows(terms_).from(0, i * panel_size), terms_.size(0));
        loops_for_tile(tile).filter({from.data(), to.data(), panel_size});
      }
    });
  }

  [[nodiscard]] at::Tensor apply(const at::Tensor& x, const Ending& ending) const override {
    at::Tensor y = allocate({x.size(0), x.size(1), x.size(2), outputs_});
    if (counts_work_) count_product(y.numel() * kTaps * inputs_, {}, {});
    const Tiles tiles(x, tile_);
    const bool is_cached = terms_.numel() <= kCachedFilterValues;
    for_each_block(tiles.count(), is_cached ? kSmallTileBlock : kLargeTileBlock, [&](Range block) {
      const std::int64_t input_stride = spread_stride(block.size() * inputs_);
      const std::int64_t sum_stride = spread_stride(block.size() * outputs_);
      const simd::Output inputs{thread_scratch(tiles.terms() * (input_stride + sum_stride)),
                                input_stride};
      const simd::Output sums{inputs[tiles.terms()], sum_stride};
      tiles.transform(loops_for_tile(tile_).input, x, 1, block, inputs);
      multiply_terms(block.size(), inputs, sums);
      write_pixels(tiles, block, sums, ending, y);
    });
    return y;
  }

 private:
  /// The outputs from `first` on, as [tap, input, panel width].
  void cut_panel(const at::Tensor& taps, FilterDirection direction, std::int64_t first,
                 simd::Output panel) const {
    const std::int64_t count = std::min(width_, outputs_ - first);
    if (count < width_) std::fill_n(panel.data, kTaps * panel.stride, 0.0F);
    if (direction == FilterDirection::kForward) {
      simd::loops()->transpose({count, kTaps * inputs_}, input_rows(taps).from(first),
                               {panel.data, width_});
      return;
    }
    for (std::int64_t tap = 0; tap < kTaps; ++tap) {
      simd::loops()->copy({inputs_, count}, input_rows(taps).from(0, (tap * outputs_) + first),
                          {panel[kTaps - 1 - tap], width_});
    }
  }

  /// One product for each term, in pieces that lie one after another in the filter.
  void multiply_terms(std::int64_t tiles, simd::Input inputs, simd::Output sums) const {
    const std::int64_t step = round_up(divide_up(kFilterBlockValues, inputs_), width_);
    const std::int64_t pieces = divide_up(outputs_, step);
    const simd::Input filter = input_rows(terms_);
    const auto piece = [&](std::int64_t i) {
      return filter[i / pieces] + (i % pieces * step * inputs_);
    };
    for_each_share({terms_.size(0) * pieces, tiles * inputs_ * step / 16}, [&](Range share) {
      for (std::int64_t i = share.begin; i < share.end; ++i) {
        const std::int64_t term = i / pieces;
        const std::int64_t first = i % pieces * step;
        const std::int64_t columns = std::min(step, outputs_ - first);
        simd::loops()->multiply(
            {.extent = {tiles, columns},
             .depth = inputs_,
             .a = {inputs[term], inputs_},
             .b = {piece(i), width_},
             .b_panel_stride = inputs_ * width_,
             .c = {sums[term] + first, outputs_},
             .upcoming = i + 1 < share.end ? piece(i + 1) : nullptr,
             .upcoming_bytes = inputs_ * columns * std::int64_t{sizeof(float)}});
      }
    });
  }

  void write_pixels(const Tiles& tiles, Range block, simd::Input sums, const Ending& ending,
                    const at::Tensor& y) const {
    const simd::Output all{y.mutable_data_ptr<float>(), outputs_};
    const simd::Input residuals{input_rows(ending.residual).data, outputs_};
    const float* bias = input_rows(ending.bias).data;
    for_each_share({block.size(), tiles.terms() * outputs_ / 2}, [&](Range share) {
      std::vector<float> outside(outputs_);
      for (std::int64_t i = share.begin; i < share.end; ++i) {
        const Sources from = list_rows(sums.from(0, i * outputs_), tiles.terms());
        const Targets to = tiles.pixels(all, block.begin + i, 0, outside.data());
        Sources residual{};
        if (residuals.data != nullptr) {
          residual = tiles.pixels(residuals, block.begin + i, 0, residuals.data);
        }
        loops_for_tile(tile_).output({from.data(), to.data(), outputs_, bias,
                                      residuals.data == nullptr ? nullptr : residual.data(),
                                      ending.relu});
      }
    });
  }

  std::int64_t tile_;
  std::int64_t inputs_;
  std::int64_t outputs_;
  std::int64_t width_;
  /// The work of a backward pass is counted with its forward pass.
  bool counts_work_;
  at::Tensor terms_;
};

/// The gradient of a transformed filter, as [term, output, input].
at::Tensor terms_gradient(const at::Tensor& grad, const at::Tensor& x, std::int64_t tile) {
  const Tiles tiles(x, tile);
  const simd::Extent shape{grad.size(3), x.size(3)};
  const std::int64_t blocks = divide_up(tiles.count(), kLargeTileBlock);
  const std::int64_t most = divide_up(tiles.count(), blocks);
  const at::Tensor of_grad = allocate({tiles.terms(), spread_stride(most * shape.rows)});
  const at::Tensor of_x = allocate({tiles.terms(), spread_stride(most * shape.columns)});
  at::Tensor sums = allocate({tiles.terms(), spread_stride(shape.rows * shape.columns)});
  for (std::int64_t i = 0; i < blocks; ++i) {
    const Range block = share_of(tiles.count(), i, blocks);
    tiles.transform(loops_for_tile(tile).output_backward, grad, 0, block, output_rows(of_grad));
    tiles.transform(loops_for_tile(tile).input, x, 1, block, output_rows(of_x));
    for_each_share({tiles.terms(), most * shape.rows * shape.columns / 16}, [&](Range share) {
      for (std::int64_t term = share.begin; term < share.end; ++term) {
        const simd::Output sum{output_rows(sums)[term], shape.columns};
        multiply({.extent = shape,
                  .depth = block.size(),
                  .a = simd::Matrix{input_rows(of_grad)[term], shape.rows}.transposed(),
                  .b = {input_rows(of_x)[term], shape.columns},
                  .c = sum,
                  .start = i == 0 ? simd::Input{} : simd::Input(sum)});
      }
    });
  }
  return sums;
}

}  // namespace

std::unique_ptr<PreparedFilter> prepare_for_winograd(const at::Tensor& taps, std::int64_t tile) {
  return std::make_unique<WinogradFilter>(taps, tile, FilterDirection::kForward);
}

at::Tensor winograd_input_gradient(const at::Tensor& grad, const at::Tensor& taps,
                                   std::int64_t tile) {
  return WinogradFilter(taps, tile, FilterDirection::kBackward).apply(grad, {});
}

at::Tensor winograd_taps_gradient(const at::Tensor& grad, const at::Tensor& x, std::int64_t tile) {
  const at::Tensor terms = terms_gradient(grad, x, tile);
  const std::int64_t inputs = x.size(3);
  at::Tensor grad_taps = allocate({grad.size(3), 3, 3, inputs});
  for_each_share({grad_taps.size(0), terms.size(0) * inputs}, [&](Range share) {
    for (std::int64_t output = share.begin; output < share.end; ++output) {
      const Sources from = list_rows(input_rows(terms).from(0, output * inputs), terms.size(0));
      const Targets to = list_rows(simd::Output{output_rows(grad_taps)[output], inputs}, kTaps);
      loops_for_tile(tile).filter_backward({from.data(), to.data(), inputs});
    }
  });
  return grad_taps;
}

}  // namespace sinew::kernels
