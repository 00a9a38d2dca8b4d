#include "kernels/product.h"

#include <algorithm>
#include <limits>
#include <numeric>
#include <vector>

#include "kernels/fast_path.h"

namespace sinew::kernels {
namespace {

// Six rows of a, this deep, stay in the first-level cache while a block of b, of this many values,
// streams past them from the second, which holds the next block as well.
constexpr std::int64_t kMaxDepth = 512;
constexpr std::int64_t kBlockValues = 32768;
constexpr std::int64_t kTileRows = 6;
// Bounds the copy of a.
constexpr std::int64_t kMaxRows = 1024;
// An a that is read where it lies, across its rows, touches a cache line at every step in depth.
constexpr std::int64_t kMaxDepthAcrossRows = 64;
// From this many columns on, a is read often enough to repay copying it.
constexpr std::int64_t kColumnsWorthCopying = 384;
// From this many rows on, a block of narrow values is read often enough to repay widening it first.
constexpr std::int64_t kRowsWorthWidening = 19;

void copy_matrix(simd::Extent extent, simd::Matrix from, simd::Output to) {
  if (from.column_stride == 1) {
    simd::loops()->copy(extent, {from.data, from.row_stride}, to);
  } else {
    simd::loops()->transpose({extent.columns, extent.rows}, {from.data, from.column_stride}, to);
  }
}

/// Lays b out as [panel, depth, panel width].
void pack_panels(simd::Extent extent, simd::Matrix b, float* panels) {
  const std::int64_t width = simd::loops()->panel_width;
  for (std::int64_t column = 0; column < extent.columns; column += width) {
    const std::int64_t columns = std::min(width, extent.columns - column);
    float* panel = panels + (column * extent.rows);
    if (columns < width) std::fill_n(panel, width * extent.rows, 0.0F);
    copy_matrix({extent.rows, columns}, b.from(0, column), {panel, width});
  }
}

const std::uint16_t* short_block(const Product& product, simd::Extent corner) {
  return product.short_b.data + (corner.rows * product.b.row_stride) +
         (corner.columns * product.b.column_stride);
}

/// `pack_panels` of b's block at this corner. A 16-bit one is first widened into `wide`.
void pack_block(simd::Extent extent, const Product& product, simd::Extent corner, float* wide,
                float* panels) {
  const simd::Matrix& b = product.b;
  if (product.short_b.data == nullptr) {
    pack_panels(extent, b.from(corner.rows, corner.columns), panels);
    return;
  }
  const bool is_transposed = b.column_stride != 1;
  const std::uint16_t* first = short_block(product, corner);
  const auto [runs, length] = is_transposed ? simd::Extent{extent.columns, extent.rows} : extent;
  const std::int64_t stride = is_transposed ? b.column_stride : b.row_stride;
  for (std::int64_t run = 0; run < runs; ++run) {
    simd::loops()->widen({first + (run * stride), product.short_b.is_bf16}, length,
                         wide + (run * length));
  }
  const simd::Matrix widened{wide, length, 1};
  pack_panels(extent, is_transposed ? widened.transposed() : widened, panels);
}

/// A b that was packed beforehand, as [depth step, panel, depth, panel width].
class PackedBlocks {
 public:
  /// `type` is the weight's own, or bytes.
  PackedBlocks(const at::Tensor& weight, at::ScalarType type)
      : type_(type),
        value_bytes_(static_cast<std::int64_t>(at::elementSize(type))),
        depth_(weight.size(1)),
        step_(depth_step(depth_)),
        padded_columns_(round_up(weight.size(0), simd::loops()->panel_width)),
        values_(allocate_for_weight(depth_ * padded_columns_ * value_bytes_)),
        scales_(type == at::kChar ? divide_up(depth_, step_) * padded_columns_ : 0) {
    const std::int64_t width = simd::loops()->panel_width;
    for_each_share({padded_columns_ / width, width * depth_}, [&](Range panels) {
      for (std::int64_t panel = panels.begin; panel < panels.end; ++panel) {
        for (std::int64_t k = 0; k < depth_; k += step_) pack_panel(weight, k, panel * width);
      }
    });
  }

  /// Makes the block at this corner the b of `block`, widened into `scratch` if that pays.
  void select(std::int64_t k, std::int64_t column, simd::Block& block, float* scratch) const {
    if (type_ == at::kFloat) {
      block.b.data = at<float>(k, column);
      return;
    }
    const simd::Loops& loops = *simd::loops();
    const bool is_widened = block.extent.rows >= kRowsWorthWidening;
    const std::int64_t count = block.depth * round_up(block.extent.columns, loops.panel_width);
    if (type_ == at::kChar) {
      block.column_scales = &scales_[scales_index(k, column)];
      if (is_widened) {
        loops.widen_bytes(at<std::int8_t>(k, column), count, scratch);
      } else {
        block.byte_b = at<std::int8_t>(k, column);
      }
      return;
    }
    const simd::ShortFloats values{at<std::uint16_t>(k, column), type_ == at::kBFloat16};
    if (is_widened) {
      loops.widen(values, count, scratch);
    } else {
      block.short_b = values;
    }
  }

  /// The block that starts at this corner, or null past the last.
  template <class T>
  [[nodiscard]] T* at(std::int64_t k, std::int64_t column) const {
    if (k >= depth_) return nullptr;
    const std::int64_t offset = (k * padded_columns_) + (column * std::min(step_, depth_ - k));
    return reinterpret_cast<T*>(values_.get() + (offset * value_bytes_));
  }

  [[nodiscard]] std::int64_t value_bytes() const { return value_bytes_; }

 private:
  [[nodiscard]] std::int64_t scales_index(std::int64_t k, std::int64_t column) const {
    return (k / step_ * padded_columns_) + column;
  }

  void quantize_panel(const at::Tensor& weight, simd::Extent extent, simd::Extent corner) {
    const bool is_short = weight.scalar_type() != at::kFloat;
    const Product source{.b = {is_short ? nullptr : weight.const_data_ptr<float>(), 1, depth_},
                         .short_b = is_short ? short_floats_of(weight) : simd::ShortFloats{}};
    const std::int64_t size = extent.rows * simd::loops()->panel_width;
    float* panel = thread_scratch(2 * size);
    pack_block(extent, source, corner, panel + size, panel);
    simd::loops()->round_to_bytes(extent.rows, panel, at<std::int8_t>(corner.rows, corner.columns),
                                  &scales_[scales_index(corner.rows, corner.columns)]);
  }

  void pack_panel(const at::Tensor& weight, std::int64_t k, std::int64_t column) {
    const std::int64_t width = simd::loops()->panel_width;
    const std::int64_t depth = std::min(step_, depth_ - k);
    const std::int64_t columns = std::min(width, weight.size(0) - column);
    if (type_ == at::kChar) {
      quantize_panel(weight, {depth, columns}, {k, column});
      return;
    }
    if (type_ == at::kFloat) {
      pack_panels({depth, columns},
                  simd::Matrix::of(input_rows(weight).from(column, k)).transposed(),
                  at<float>(k, column));
      return;
    }
    auto* panel = at<std::uint16_t>(k, column);
    if (columns < width) std::fill_n(panel, width * depth, 0);
    const simd::Rows<const std::uint16_t> rows{short_floats_of(weight).data, depth_};
    simd::loops()->transpose_shorts({columns, depth}, rows.from(column, k), {panel, width});
  }

  at::ScalarType type_;
  std::int64_t value_bytes_;
  std::int64_t depth_;
  std::int64_t step_;
  std::int64_t padded_columns_;
  std::shared_ptr<std::byte> values_;
  /// Of bytes: [depth step, column].
  std::vector<float> scales_;
};

/// Has `block` fetch the part of b that will be packed next, which may be empty.
void announce_next_block(const Product& product, Range depth, Range columns, simd::Block& block) {
  const simd::Matrix& b = product.b;
  block.upcoming_extent = {};
  if (depth.size() <= 0) return;
  const bool is_transposed = b.column_stride != 1;
  const std::int64_t stride = is_transposed ? b.column_stride : b.row_stride;
  block.upcoming_extent = is_transposed ? simd::Extent{columns.size(), depth.size()}
                                        : simd::Extent{depth.size(), columns.size()};
  if (product.short_b.data == nullptr) {
    block.upcoming_rows = {b.from(depth.begin, columns.begin).data, stride};
    return;
  }
  // Only addresses count, so two 16-bit values stand for one float.
  const std::uint16_t* first = short_block(product, {depth.begin, columns.begin});
  block.upcoming_rows = {reinterpret_cast<const float*>(first), stride / 2};
  block.upcoming_extent.columns /= 2;
}

/// One thread's part of a product. With `packed`, `product.b` is not read.
void multiply_part(const Product& product, const PackedBlocks* packed, Range rows, Range columns) {
  const simd::Loops& loops = *simd::loops();
  const std::int64_t width = loops.panel_width;
  const bool a_is_compact = product.a.column_stride == 1 && product.a.row_stride <= kMaxDepth;
  const bool copies_a = !a_is_compact && columns.size() >= kColumnsWorthCopying;
  const bool reads_across_rows = !copies_a && product.a.column_stride != 1;
  const std::int64_t k_step = reads_across_rows ? kMaxDepthAcrossRows : depth_step(product.depth);
  const std::int64_t column_step = round_up(kBlockValues / k_step, width);
  const std::int64_t a_stride = spread_stride(k_step);
  const bool b_is_short = product.short_b.data != nullptr;
  const std::int64_t b_room = k_step * column_step * (b_is_short ? 2 : 1);
  float* b_copy = thread_scratch(b_room + (copies_a ? rows.size() * a_stride : 0));
  const simd::Output a_copy{b_copy + b_room, a_stride};

  for (std::int64_t k = 0; k < product.depth; k += k_step) {
    const std::int64_t depth = std::min(k_step, product.depth - k);
    simd::Block block{.depth = depth,
                      .a = product.a.from(rows.begin, k),
                      .b = {b_copy, width},
                      .b_panel_stride = depth * width};
    if (copies_a) {
      copy_matrix({rows.size(), depth}, block.a, a_copy);
      block.a = simd::Matrix::of(a_copy);
    }
    for (std::int64_t column = columns.begin; column < columns.end; column += column_step) {
      block.extent = {rows.size(), std::min(column_step, columns.end - column)};
      block.c = product.c.from(rows.begin, column);
      block.start = k == 0 ? product.start.from(rows.begin, column) : simd::Input(block.c);
      const bool is_last = column + column_step >= columns.end;
      const std::int64_t next_k = is_last ? k + depth : k;
      const std::int64_t next_column = is_last ? columns.begin : column + column_step;
      if (packed != nullptr) {
        packed->select(k, column, block, b_copy);
        block.upcoming = packed->at<void>(next_k, next_column);
        block.upcoming_bytes = depth * column_step * packed->value_bytes();
      } else {
        pack_block({depth, block.extent.columns}, product, {k, column}, b_copy + (b_room / 2),
                   b_copy);
        announce_next_block(product, {next_k, std::min(next_k + k_step, product.depth)},
                            {next_column, std::min(next_column + column_step, columns.end)}, block);
      }
      loops.multiply(block);
    }
  }
}

std::int64_t threads_for_product(simd::Extent extent, std::int64_t depth) {
  constexpr std::int64_t kMultipliesPerCycle = 16;
  return threads_for(extent.rows * extent.columns * depth / kMultipliesPerCycle);
}

/// How many parts along each axis of c. Every thread reads its rows of a and its columns of b, so
/// the squarest parts read least. Ties go to rows, which is how the other operators share tokens.
simd::Extent thread_grid(simd::Extent extent, simd::Extent unit, std::int64_t threads) {
  constexpr std::int64_t kMultipliesPerRead = 16;
  simd::Extent best;
  std::int64_t least = std::numeric_limits<std::int64_t>::max();
  for (std::int64_t across = 1; across <= threads; ++across) {
    const std::int64_t rows =
        round_up(divide_up(extent.rows, threads / across), std::max<std::int64_t>(2, unit.rows));
    const std::int64_t columns = round_up(divide_up(extent.columns, across), unit.columns);
    const std::int64_t cost = (rows * columns) + (kMultipliesPerRead * (rows + columns));
    if (cost < least) {
      least = cost;
      best = {threads / across, across};
    }
  }
  return best;
}

/// A thread's cell of c as a half, a quarter and so on, of which the last two are equal. Whoever
/// finishes early takes the small slices. The cuts are fixed, so no bit depends on who does.
struct Slicing {
  std::int64_t count = 1;
  bool cuts_rows = false;

  [[nodiscard]] Range slice(Range whole, std::int64_t index, std::int64_t unit) const {
    const auto start = [&](std::int64_t i) {
      if (i == count) return whole.end;
      const std::int64_t left = whole.size() / (std::int64_t{1} << static_cast<unsigned>(i));
      return std::min(whole.end, whole.begin + round_up(whole.size() - left, unit));
    };
    return {start(index), start(index + 1)};
  }
};

/// Each slice of rows reads all of b again, and each slice of columns all of a.
Slicing slicing_for(simd::Extent cell, std::int64_t depth) {
  constexpr std::int64_t kFewestRows = 120;
  constexpr std::int64_t kFewestMultiplies = 1 << 24;
  constexpr std::int64_t kMostSlices = 5;
  Slicing slicing{.cuts_rows = cell.rows / kFewestRows >= cell.columns / kColumnsWorthCopying};
  std::int64_t parts =
      std::min(slicing.cuts_rows ? cell.rows / kFewestRows : cell.columns / kColumnsWorthCopying,
               cell.rows * cell.columns * depth / kFewestMultiplies);
  for (; parts >= 2 && slicing.count < kMostSlices; parts /= 2) ++slicing.count;
  return slicing;
}

void multiply_on_grid(const Product& product, const PackedBlocks* packed) {
  const simd::Extent unit{1, simd::loops()->panel_width};
  for_each_part_of_product(product.extent, product.depth, unit, [&](Range rows, Range columns) {
    const std::int64_t step = even_step(rows.size(), kMaxRows, 1);
    for (std::int64_t row = rows.begin; row < rows.end; row += step) {
      multiply_part(product, packed, {row, std::min(row + step, rows.end)}, columns);
    }
  });
}

/// For a small result of a deep product, such as a small weight's gradient: each thread takes a
/// share of the depth, which is the tokens that it has just worked on.
void multiply_by_depth(const Product& product, std::int64_t parts) {
  const auto [rows, columns] = product.extent;
  const at::Tensor others = allocate({parts - 1, rows, columns});
  const auto other = [&](std::int64_t part) {
    return simd::Output{output_rows(others)[part - 1], columns};
  };
  for_each_part(parts, [&](std::int64_t part) {
    const Range depth = share_of(product.depth, part, parts);
    Product share = product;
    share.depth = depth.size();
    share.a = product.a.from(0, depth.begin);
    if (product.short_b.data != nullptr) {
      share.short_b.data = short_block(product, {depth.begin, 0});
    } else {
      share.b = product.b.from(depth.begin, 0);
    }
    if (part != 0) {
      share.c = other(part);
      share.start = {};
    }
    multiply_part(share, nullptr, {0, rows}, {0, columns});
  });
  for_each_share({rows, columns * (parts - 1) / 4}, [&](Range share) {
    for (std::int64_t part = 1; part < parts; ++part) {
      simd::loops()->add({share.size(), columns}, other(part).from(share.begin),
                         product.c.from(share.begin));
    }
  });
}

class PanelWeight : public PackedWeight {
 public:
  PanelWeight(const at::Tensor& weight, at::ScalarType type)
      : PackedWeight(weight), blocks_(weight, type) {}

  [[nodiscard]] at::Tensor multiply(const at::Tensor& x, const at::Tensor& bias) const override {
    at::Tensor y = allocate({x.size(0), outputs()});
    const Product product{.extent = {x.size(0), outputs()},
                          .depth = inputs(),
                          .a = simd::Matrix::of(input_rows(x)),
                          .c = output_rows(y),
                          .start = input_rows(bias)};
    multiply_on_grid(product, &blocks_);
    return y;
  }

 private:
  PackedBlocks blocks_;
};

}  // namespace

std::int64_t even_step(std::int64_t count, std::int64_t limit, std::int64_t unit) {
  return round_up(divide_up(count, divide_up(count, limit)), unit);
}

std::int64_t depth_step(std::int64_t depth) { return even_step(depth, kMaxDepth, 4); }

void for_each_part_of_product(simd::Extent extent, std::int64_t depth, simd::Extent unit,
                              c10::function_ref<void(Range, Range)> work) {
  const simd::Extent grid = thread_grid(extent, unit, threads_for_product(extent, depth));
  const std::int64_t cells = grid.rows * grid.columns;
  const Slicing slicing =
      cells == 1 ? Slicing{}
                 : slicing_for({extent.rows / grid.rows, extent.columns / grid.columns}, depth);
  for_each_in_turn(cells * slicing.count, cells, [&](std::int64_t piece) {
    const std::int64_t cell = piece % cells;
    Range rows = share_of(extent.rows, cell / grid.columns, grid.rows, unit.rows);
    Range columns = share_of(extent.columns, cell % grid.columns, grid.columns, unit.columns);
    Range& cut = slicing.cuts_rows ? rows : columns;
    cut = slicing.slice(cut, piece / cells,
                        slicing.cuts_rows ? std::lcm(unit.rows, kTileRows) : unit.columns);
    if (rows.size() > 0 && columns.size() > 0) work(rows, columns);
  });
}

simd::ShortFloats short_floats_of(const at::Tensor& tensor) {
  return {static_cast<const std::uint16_t*>(tensor.const_data_ptr()),
          tensor.scalar_type() == at::kBFloat16};
}

void multiply(const Product& product) {
  const std::int64_t threads = threads_for_product(product.extent, product.depth);
  const auto [rows, columns] = product.extent;
  const bool deep = product.depth >= threads * std::max(rows, columns);
  if (threads > 1 && deep && rows * columns <= 2 * kBlockValues) {
    multiply_by_depth(product, threads);
  } else {
    multiply_on_grid(product, nullptr);
  }
}

std::unique_ptr<PackedWeight> pack_into_panels(const at::Tensor& weight) {
  return std::make_unique<PanelWeight>(weight, weight.scalar_type());
}

std::unique_ptr<PackedWeight> pack_as_bytes(const at::Tensor& weight) {
  return std::make_unique<PanelWeight>(weight, at::kChar);
}

}  // namespace sinew::kernels
