#pragma once

#include <cstdint>

/// The vector loops under the operators. They know nothing of tensors or threads, and are compiled
/// once for each instruction set.
namespace sinew::kernels::simd {

/// Rows of consecutive values, `stride` values apart.
template <class T>
struct Rows {
  T* data = nullptr;
  std::int64_t stride = 0;

  T* operator[](std::int64_t row) const { return data + (row * stride); }
  /// The rows from this corner on. Null stays null.
  [[nodiscard]] Rows from(std::int64_t row, std::int64_t column = 0) const {
    return {data == nullptr ? nullptr : (*this)[row] + column, stride};
  }
  operator Rows<const T>() const { return {data, stride}; }  // NOLINT(*-explicit-*)
};
using Input = Rows<const float>;
using Output = Rows<float>;

struct Extent {
  std::int64_t rows = 0;
  std::int64_t columns = 0;
};

/// A matrix with any strides, so that transposing costs nothing.
struct Matrix {
  const float* data = nullptr;
  std::int64_t row_stride = 0;
  std::int64_t column_stride = 1;

  static Matrix of(Input rows) { return {rows.data, rows.stride, 1}; }
  [[nodiscard]] Matrix transposed() const { return {data, column_stride, row_stride}; }
  [[nodiscard]] Matrix from(std::int64_t row, std::int64_t column) const {
    return {data + (row * row_stride) + (column * column_stride), row_stride, column_stride};
  }
};

/// Values of 16 bits, which are widened to float32 before any arithmetic.
struct ShortFloats {
  const std::uint16_t* data = nullptr;
  /// Otherwise float16.
  bool is_bf16 = true;
};

/// c = start + a b, for operands that fit the caches.
struct Block {
  Extent extent;
  std::int64_t depth = 0;
  Matrix a;
  /// The first panel of `Loops::panel_width` columns. Rows are read up to a whole vector.
  Input b;
  std::int64_t b_panel_stride = 0;
  Output c;
  /// Null for zero, a stride of 0 for a bias, or `c` to accumulate.
  Input start;
  /// Memory to bring into the cache meanwhile, or null. It need not all be readable.
  const void* upcoming = nullptr;
  std::int64_t upcoming_bytes = 0;
  /// Likewise, for a block that is not contiguous.
  Input upcoming_rows;
  Extent upcoming_extent;
  /// If not null, whole panels that are read in place of `b.data`. Quick only for a few rows.
  ShortFloats short_b;
  const std::int8_t* byte_b = nullptr;
  /// If not null, a factor for each column of a b, up to whole panels.
  const float* column_scales = nullptr;
};

/// Each row, less its mean if `centered`, over its root mean square, times gain_offset + gain.
struct Norm {
  Extent extent;
  Input x;
  const float* gain = nullptr;
  float gain_offset = 0;
  float eps = 0;
  bool centered = false;
};

struct NormGradients {
  Output x;
  /// These two are added to.
  float* gain = nullptr;
  float* shift = nullptr;
};

/// One sample's steps by one group's channels. `scale` and `shift` may be null.
struct Group {
  Extent extent;
  Input x;
  const float* gain = nullptr;
  const float* bias = nullptr;
  const float* scale = nullptr;
  const float* shift = nullptr;
  float eps = 0;
};

struct GroupGradients {
  Output x;
  float* gain = nullptr;
  float* bias = nullptr;
  float* scale = nullptr;
  float* shift = nullptr;
};

struct Rotation {
  std::int64_t tokens = 0;
  std::int64_t heads = 0;
  std::int64_t head_dim = 0;
  Input cos;
  Input sin;
  /// -1 turns back.
  float direction = 1;
};

struct AdamW {
  float* parameter = nullptr;
  const float* grad = nullptr;
  float* exp_avg = nullptr;
  float* exp_avg_sq = nullptr;
  float grad_scale = 0;
  float l2_decay = 0;
  float decay = 0;
  float one_minus_beta1 = 0;
  float beta2 = 0;
  float one_minus_beta2 = 0;
  float step_size = 0;
  /// The reciprocal root of the second moment's bias correction.
  float correction = 0;
  float eps = 0;
};

struct Loops {
  const char* name;
  std::int64_t lanes;
  std::int64_t panel_width;

  void (*multiply)(const Block& block);
  void (*copy)(Extent extent, Input from, Output to);
  /// Row after row, so a stride of 0 in `to` sums them.
  void (*add)(Extent extent, Input from, Output to);
  /// `extent` is that of `from`.
  void (*transpose)(Extent extent, Input from, Output to);
  void (*transpose_shorts)(Extent extent, Rows<const std::uint16_t> from, Rows<std::uint16_t> to);
  void (*widen)(ShortFloats from, std::int64_t count, float* to);
  /// `count` is a multiple of `lanes`.
  void (*widen_bytes)(const std::int8_t* from, std::int64_t count, float* to);
  /// A panel [depth, `panel_width`] as bytes times a scale for each column, which is NaN if a value
  /// of the column is not finite.
  void (*round_to_bytes)(std::int64_t depth, const float* panel, std::int8_t* bytes, float* scales);

  /// In place, of scale * scores, down each column, but for a last multiplication by the column's
  /// entry of `shares`. Rows and `shares` are touched up to a whole vector.
  void (*softmax)(Extent extent, float scale, Output scores, float* shares);
  /// Completes `softmax`'s weights, and turns their gradient into that of its scores.
  void (*softmax_backward)(Extent extent, float scale, Output weights, const float* shares,
                           Output grad);
  /// In place, each by its own factor.
  void (*scale_rows)(Extent extent, const float* factors, Output rows);

  /// `shift` may be null.
  void (*norm)(const Norm& norm, const float* shift, Output y);
  void (*norm_backward)(const Norm& norm, Input grad, const NormGradients& gradients);
  void (*gated_residual)(Extent extent, Input x, Input branch, const float* gate, Output y);
  /// Adds to `grad_gate`.
  void (*gated_residual_backward)(Extent extent, Input grad, Input branch, const float* gate,
                                  Output grad_branch, float* grad_gate);

  void (*gelu)(Extent extent, Input x, Output y);
  void (*gelu_backward)(Extent extent, Input grad, Input x, Output grad_x);
  void (*gelu_tanh)(Extent extent, Input x, Output y);
  void (*gelu_tanh_backward)(Extent extent, Input grad, Input x, Output grad_x);
  /// `extent` is that of the result, and `gate_up` has twice its columns.
  void (*gated_gelu)(Extent extent, Input gate_up, Output y);
  void (*gated_gelu_backward)(Extent extent, Input grad, Input gate_up, Output grad_gate_up);
  void (*gated_silu)(Extent extent, Input gate_up, Output y);
  void (*gated_silu_backward)(Extent extent, Input grad, Input gate_up, Output grad_gate_up);

  void (*group_norm_mish)(const Group& group, Output y);
  void (*group_norm_mish_backward)(const Group& group, Input grad, const GroupGradients& gradients);

  void (*rotate)(const Rotation& rotation, Input x, Output y);

  void (*adamw)(const AdamW& update, std::int64_t begin, std::int64_t end);
  double (*sum_of_squares)(const float* values, std::int64_t count);
};

/// For the best instruction set of this CPU, or null in a build without Highway.
const Loops* loops();

}  // namespace sinew::kernels::simd
