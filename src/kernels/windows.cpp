#include "kernels/windows.h"

#include <ATen/ATen.h>

#include <algorithm>

#include "device/ranges.h"
#include "kernels/fast_path.h"

namespace sinew::kernels {
namespace {

at::Tensor gather_dense_windows(const at::Tensor& series, const Windowing& windowing) {
  const std::int64_t steps = series.size(1);
  const std::int64_t channels = series.size(2);
  const std::int64_t count = windowing.count(steps);
  const std::int64_t size = windowing.size;
  at::Tensor windows = allocate({series.size(0), count, channels * size});
  const auto* from = series.const_data_ptr<float>();
  auto* to = windows.mutable_data_ptr<float>();
  for_each_share({series.size(0) * count, channels * size}, [&](Range rows) {
    for (std::int64_t row = rows.begin; row < rows.end; ++row) {
      const std::int64_t first = (row % count * windowing.stride) - windowing.padding;
      float* window = to + (row * channels * size);
      if (first < 0 || first + size > steps) std::fill_n(window, channels * size, 0.0F);
      for (auto t = std::max<std::int64_t>(first, 0); t < std::min(first + size, steps); ++t) {
        const float* step = from + (((row / count * steps) + t) * channels);
        float* tap = window + (t - first);
#pragma GCC unroll 4
        for (std::int64_t c = 0; c < channels; ++c) tap[c * size] = step[c];
      }
    }
  });
  return windows;
}

at::Tensor overlap_dense_windows(const at::Tensor& windows, const Windowing& windowing,
                                 std::int64_t steps) {
  const std::int64_t count = windows.size(1);
  const std::int64_t size = windowing.size;
  const std::int64_t channels = windows.size(2) / size;
  at::Tensor series = allocate({windows.size(0), steps, channels});
  const auto* from = windows.const_data_ptr<float>();
  auto* to = series.mutable_data_ptr<float>();
  for_each_share({windows.size(0) * steps, channels * size}, [&](Range rows) {
    for (std::int64_t row = rows.begin; row < rows.end; ++row) {
      float* step = to + (row * channels);
      std::fill_n(step, channels, 0.0F);
      const std::int64_t padded = (row % steps) + windowing.padding;
      for (std::int64_t k = padded % windowing.stride; k < size; k += windowing.stride) {
        const std::int64_t index = (padded - k) / windowing.stride;
        if (index < 0 || index >= count) continue;
        const float* tap = from + (((row / steps * count) + index) * channels * size) + k;
#pragma GCC unroll 4
        for (std::int64_t c = 0; c < channels; ++c) step[c] += tap[c * size];
      }
    }
  });
  return series;
}

}  // namespace

at::Tensor gather_windows(const at::Tensor& series, const Windowing& windowing) {
  const OperatorRange range("sinew::gather_windows", {&series});
  TORCH_CHECK(series.dim() == 3 && series.size(1) + (2 * windowing.padding) >= windowing.size,
              "gather_windows: the series is ", series.sizes());
  if (!takes_fast_path(Speedup::kFastConvolution, series)) {
    return plain::gather_windows(series, windowing);
  }
  const at::Tensor dense = series.contiguous();
  return with_gradient(
      gather_dense_windows(dense, windowing), dense,
      [windowing](const at::Tensor& grad, const Tensors& inputs) {
        return Tensors{overlap_dense_windows(grad.contiguous(), windowing, inputs[0].size(1))};
      });
}

at::Tensor overlap_windows(const at::Tensor& windows, const Windowing& windowing,
                           std::int64_t steps) {
  const OperatorRange range("sinew::overlap_windows", {&windows});
  TORCH_CHECK(windows.dim() == 3 && windows.size(1) == windowing.count(steps) &&
                  windows.size(2) % windowing.size == 0,
              "overlap_windows: the windows are ", windows.sizes());
  if (!takes_fast_path(Speedup::kFastConvolution, windows)) {
    return plain::overlap_windows(windows, windowing, steps);
  }
  const at::Tensor dense = windows.contiguous();
  return with_gradient(overlap_dense_windows(dense, windowing, steps), dense,
                       [windowing](const at::Tensor& grad, const Tensors& /*inputs*/) {
                         return Tensors{gather_dense_windows(grad.contiguous(), windowing)};
                       });
}

at::Tensor plain::gather_windows(const at::Tensor& series, const Windowing& windowing) {
  return at::constant_pad_nd(series, {0, 0, windowing.padding, windowing.padding})
      .unfold(1, windowing.size, windowing.stride)
      .flatten(2);
}

at::Tensor plain::overlap_windows(const at::Tensor& windows, const Windowing& windowing,
                                  std::int64_t steps) {
  return at::col2im(windows.transpose(1, 2), {1, steps}, {1, windowing.size}, {1, 1},
                    {0, windowing.padding}, {1, windowing.stride})
      .squeeze(2)
      .transpose(1, 2);
}

}  // namespace sinew::kernels
