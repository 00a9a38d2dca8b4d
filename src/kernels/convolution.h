#pragma once

#include <ATen/core/Tensor.h>

#include <cstdint>
#include <memory>

#include "device/placement.h"

/// Pictures are float32 [N, H, W, C]. Weights are PyTorch's, [outputs, C, size, size].
namespace sinew::kernels {

/// How a kernel moves over a picture, the same along both axes.
struct Stepping {
  std::int64_t stride = 1;
  std::int64_t padding = 0;
  std::int64_t dilation = 1;
};

/// What follows a convolution, in this order. The tensors may be undefined.
struct Ending {
  /// [outputs].
  at::Tensor bias;
  /// Of the result's shape.
  at::Tensor residual;
  bool relu = false;
};

struct Filter {
  at::Tensor weight;
  Stepping stepping;
  /// A factor for each output, or undefined. It gets no gradient.
  at::Tensor scale;
  /// The least exact arithmetic that may be used. The CPU's fast path keeps to float32 for a
  /// filter that is not packed, and wherever Winograd's method in float32 is the quicker.
  Precision precision = Precision::kFp32;
};

at::Tensor convolution(const at::Tensor& x, const Filter& filter, const Ending& ending = {});

/// The greatest of each 3 x 3 window, with a stride of 2 and a padding of 1.
at::Tensor max_pool(const at::Tensor& x);

class PreparedFilter;

/// A filter that no longer changes. It is laid out once for the method that suits the pictures it
/// meets. No gradient flows through it.
class PackedConvolution {
 public:
  /// Copies the filter's tensors.
  explicit PackedConvolution(const Filter& filter);

  /// As `convolution`, for pictures of any size. Thread-safe.
  at::Tensor operator()(const at::Tensor& x, const Ending& ending = {}) const;

 private:
  struct Layouts;

  [[nodiscard]] const PreparedFilter& prepared_for(const at::Tensor& x) const;

  Filter filter_;
  /// Null where the twin runs.
  std::shared_ptr<Layouts> layouts_;
};

namespace plain {

at::Tensor convolution(const at::Tensor& x, const Filter& filter, const Ending& ending = {});
at::Tensor max_pool(const at::Tensor& x);
at::Tensor finish(const at::Tensor& y, const Ending& ending);

}  // namespace plain
}  // namespace sinew::kernels
