#include "kernels/onednn.h"

namespace sinew::kernels {

std::unique_ptr<PackedWeight> pack_for_onednn(const at::Tensor& /*weight*/) { return nullptr; }

}  // namespace sinew::kernels
