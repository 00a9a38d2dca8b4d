#pragma once

#include <ATen/core/Tensor.h>

#include <span>

/// Pictures are contiguous uint8 tensors of [height, width, 3].
namespace sinew {

/// Each pixel is the mean of `factor` by `factor` of `picture`, whose sides are multiples of that.
at::Tensor shrink_picture(const at::Tensor& picture, int factor);

/// `view` with `insets` in a column on its right, each scaled to fit without smoothing, so that
/// the pixels of a small camera show. Both sides of the result are even, as H.264 needs.
at::Tensor with_insets(const at::Tensor& view, std::span<const at::Tensor> insets);

}  // namespace sinew
