#include "policies/openvla/pictures.h"

#include <ATen/ATen.h>

#include "device/transfer.h"
#include "policies/inputs.h"

namespace sinew::openvla {

at::Tensor PixelScale::apply(const at::Tensor& pictures) const {
  const auto channels = [&](const std::array<double, 3>& values) {
    return to_device(at::tensor(at::ArrayRef<double>(values)).to(at::kFloat), pictures.device());
  };
  return to_unit_range(pictures).sub_(channels(mean)).div_(channels(deviation));
}

at::Tensor stretch_to_square(const at::Tensor& pictures, std::int64_t size) {
  at::Tensor bytes =
      pictures.scalar_type() == at::kByte ? pictures : (pictures * 255).round_().to(at::kByte);
  if (bytes.size(1) == size && bytes.size(2) == size) return bytes;
  return at::_upsample_bicubic2d_aa(bytes.contiguous().permute({0, 3, 1, 2}), {size, size},
                                    /*align_corners=*/false)
      .permute({0, 2, 3, 1});
}

}  // namespace sinew::openvla
