#include "kernels/onednn.h"

namespace sinew::kernels {

bool onednn_has_bf16() { return false; }

std::unique_ptr<PackedWeight> pack_for_onednn(const at::Tensor& /*weight*/) { return nullptr; }

at::Tensor multiply_with_onednn(const at::Tensor& /*a*/, const at::Tensor& /*b*/,
                                const at::Tensor& /*bias*/) {
  return {};
}

}  // namespace sinew::kernels
