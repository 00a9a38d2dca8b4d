#pragma once

#include <ATen/core/Tensor.h>

#include <cstdint>
#include <memory>

#include "kernels/convolution.h"
#include "kernels/fast_path.h"
#include "kernels/simd/picture_loops.h"

/// The two ways to convolve on the CPU. Not for use outside this folder.
///
/// All tensors are contiguous. Both ways take the weight as `taps` [outputs, rows, columns, C].
namespace sinew::kernels {

/// The result's size along an axis of `pixels`.
constexpr std::int64_t convolved_size(std::int64_t pixels, std::int64_t kernel,
                                      const Stepping& stepping) {
  const std::int64_t span = (stepping.dilation * (kernel - 1)) + 1;
  return ((pixels + (2 * stepping.padding) - span) / stepping.stride) + 1;
}

/// The part of a square kernel that `taps` holds. On a very small picture the rest meets nothing
/// but padding.
struct KernelPart {
  std::int64_t size = 0;
  Stepping stepping;
  Range rows;
  Range columns;
};

class PreparedFilter {
 public:
  PreparedFilter() = default;
  PreparedFilter(const PreparedFilter&) = delete;
  PreparedFilter& operator=(const PreparedFilter&) = delete;
  virtual ~PreparedFilter() = default;

  [[nodiscard]] virtual at::Tensor apply(const at::Tensor& x, const Ending& ending) const = 0;
};

/// Each output pixel is its patch of the picture times one matrix.
std::unique_ptr<PreparedFilter> prepare_for_patches(const at::Tensor& taps, const KernelPart& part,
                                                    Precision precision);
at::Tensor patches_input_gradient(const at::Tensor& grad, const at::Tensor& x,
                                  const at::Tensor& taps, const KernelPart& part);
at::Tensor patches_taps_gradient(const at::Tensor& grad, const at::Tensor& x,
                                 const KernelPart& part);

/// Winograd's method, for 3 x 3 taps with a stride and a padding of 1, and channels that are
/// multiples of `simd::kTileChannelUnit`. A `tile` of 2 needs 2.25 times fewer multiplications, and
/// one of 4 needs 4 times fewer.
std::unique_ptr<PreparedFilter> prepare_for_winograd(const at::Tensor& taps, std::int64_t tile);
at::Tensor winograd_input_gradient(const at::Tensor& grad, const at::Tensor& taps,
                                   std::int64_t tile);
at::Tensor winograd_taps_gradient(const at::Tensor& grad, const at::Tensor& x, std::int64_t tile);

/// Runs `work` over [0, count) in blocks of at most `limit`. With enough blocks each thread takes
/// whole ones, which stay in its cache. With few they run one by one, and `work` may use threads.
void for_each_block(std::int64_t count, std::int64_t limit, c10::function_ref<void(Range)> work);

}  // namespace sinew::kernels
