// Blocking and threading of int8 products. Activations are quantised as each product begins.

#include <algorithm>
#include <memory>

#include "kernels/fast_path.h"
#include "kernels/product.h"
#include "kernels/simd/int8.h"

namespace sinew::kernels {
namespace {

using simd::kInt8Group;
using simd::kInt8TileRows;
using simd::QuantizedGroup;

// A tile of activations, this many groups deep, stays in the first-level cache while a block of the
// weight, of this many groups in all, streams past it from the second.
constexpr std::int64_t kMaxGroups = 32;
constexpr std::int64_t kBlockGroups = 2048;

class Int8Weight : public PackedWeight {
 public:
  Int8Weight(const at::Tensor& weight, const simd::Int8Loops* loops)
      : PackedWeight(weight),
        loops_(loops),
        width_(loops->panel_width),
        groups_(divide_up(inputs(), kInt8Group)),
        step_(even_step(groups_, kMaxGroups, 1)),
        padded_outputs_(round_up(outputs(), width_)),
        words_(allocate_for_weight(groups_ * padded_outputs_ * simd::kInt8Words *
                                   std::int64_t{sizeof(std::uint32_t)})) {
    for_each_share({padded_outputs_ / width_, width_ * inputs()}, [&](Range panels) {
      for (std::int64_t panel = panels.begin; panel < panels.end; ++panel) {
        quantize_panel(weight, panel * width_);
      }
    });
  }

  [[nodiscard]] at::Tensor multiply(const at::Tensor& x, const at::Tensor& bias) const override {
    const std::int64_t tokens = x.size(0);
    const std::int64_t tile_count = divide_up(tokens, kInt8TileRows);
    const std::int64_t tile_size = groups_ * kInt8TileRows;
    const at::Tensor memory =
        allocate({tile_count, tile_size, sizeof(QuantizedGroup) / sizeof(float)});
    const simd::Rows<QuantizedGroup> tiles{static_cast<QuantizedGroup*>(memory.data_ptr()),
                                           tile_size};
    const simd::Input x_rows = input_rows(x);
    for_each_share({tile_count, kInt8TileRows * inputs()}, [&](Range share) {
      const std::int64_t first = share.begin * kInt8TileRows;
      loops_->quantize_rows({std::min(tokens, share.end * kInt8TileRows) - first, inputs()},
                            x_rows.from(first), tiles.from(share.begin));
    });

    at::Tensor y = allocate({tokens, outputs()});
    const simd::Int8Block whole{.a = tiles, .c = output_rows(y), .start = input_rows(bias)};
    for_each_part_of_product(
        {tokens, outputs()}, inputs(), {kInt8TileRows, width_},
        [&](Range rows, Range columns) { multiply_part(whole, rows, columns); });
    return y;
  }

 private:
  /// The block that starts at this corner, or null past the last. The layout is [step of groups,
  /// panel, group, word, column of the panel].
  [[nodiscard]] std::uint32_t* block_at(std::int64_t group, std::int64_t column) const {
    if (group >= groups_) return nullptr;
    const std::int64_t before =
        (group * padded_outputs_) + (column * std::min(step_, groups_ - group));
    return reinterpret_cast<std::uint32_t*>(words_.get()) + (before * simd::kInt8Words);
  }

  void quantize_panel(const at::Tensor& weight, std::int64_t column) const {
    const std::int64_t count = std::min(width_, outputs() - column);
    simd::Input rows;
    if (weight.scalar_type() == at::kFloat) {
      rows = input_rows(weight).from(column);
    } else {
      float* widened = thread_scratch(count * inputs());
      simd::ShortFloats stored = short_floats_of(weight);
      stored.data += column * inputs();
      simd::loops()->widen(stored, count * inputs(), widened);
      rows = {widened, inputs()};
    }
    for (std::int64_t group = 0; group < groups_; group += step_) {
      const std::int64_t first = group * kInt8Group;
      loops_->quantize_panel({count, std::min(step_ * kInt8Group, inputs() - first)},
                             rows.from(0, first), block_at(group, column));
    }
  }

  void multiply_part(const simd::Int8Block& whole, Range rows, Range columns) const {
    const std::int64_t column_step =
        even_step(columns.size(), round_up(kBlockGroups / step_, width_), width_);
    for (std::int64_t group = 0; group < groups_; group += step_) {
      for (std::int64_t column = columns.begin; column < columns.end; column += column_step) {
        const simd::Output c = whole.c.from(rows.begin, column);
        loops_->multiply(
            {.extent = {rows.size(), std::min(column_step, columns.end - column)},
             .groups = std::min(step_, groups_ - group),
             .a = whole.a.from(rows.begin / kInt8TileRows, group * kInt8TileRows),
             .b = block_at(group, column),
             .c = c,
             .start = group == 0 ? whole.start.from(rows.begin, column) : simd::Input(c),
             .upcoming = column + column_step < columns.end
                             ? block_at(group, column + column_step)
                             : block_at(group + step_, columns.begin)});
      }
    }
  }

  const simd::Int8Loops* loops_;
  std::int64_t width_;
  std::int64_t groups_;
  std::int64_t step_;
  std::int64_t padded_outputs_;
  std::shared_ptr<std::byte> words_;
};

}  // namespace

std::unique_ptr<PackedWeight> pack_as_int8(const at::Tensor& weight, const simd::Int8Loops* loops) {
  return std::make_unique<Int8Weight>(weight, loops);
}

}  // namespace sinew::kernels
