#pragma once

#include <ATen/core/Tensor.h>

#include "kernels/cuda/launch.h"

/// Between tensors and the kernels' arguments.
namespace sinew::kernels::cuda {

/// Whether every defined tensor lies on the first one's device, which has a launcher, and has a
/// type, a last axis and a size that the kernels can take.
bool suits_kernels(at::TensorList tensors);

/// `tensor`, copied unless its rows are dense and start at whole packs. Undefined stays undefined.
at::Tensor with_aligned_rows(const at::Tensor& tensor);

/// Of a tensor with aligned rows, flattened after its first axis. A vector is one row.
Rows rows_of(const at::Tensor& tensor);

/// The packs in `values` values.
inline int packs_in(std::int64_t values) { return static_cast<int>(values / kPackSize); }

void launch(const Kernel& kernel, c10::Device device);

}  // namespace sinew::kernels::cuda
