#pragma once

#include <ATen/core/Tensor.h>

#include <memory>

#include "kernels/product.h"

namespace sinew::kernels {

/// Packs a contiguous weight for oneDNN's products, or gives null in a build without it.
std::unique_ptr<PackedWeight> pack_for_onednn(const at::Tensor& weight);

}  // namespace sinew::kernels
