#pragma once

#include <ATen/core/Tensor.h>

#include <array>
#include <cstdint>

namespace sinew::openvla {

/// How one tower's pictures are normalised, channel by channel, from 0..1.
struct PixelScale {
  std::array<double, 3> mean;
  std::array<double, 3> deviation;

  /// uint8 [N, H, W, 3] to float32, on its device.
  [[nodiscard]] at::Tensor apply(const at::Tensor& pictures) const;
};

/// DINOv2's are ImageNet's, which the published processor has rounded to bfloat16.
inline constexpr std::array kPublishedPixelScales{
    PixelScale{.mean = {0.484375, 0.455078125, 0.40625},
               .deviation = {0.228515625, 0.2236328125, 0.224609375}},
    PixelScale{.mean = {0.5, 0.5, 0.5}, .deviation = {0.5, 0.5, 0.5}}};

/// Pictures [N, H, W, 3], uint8 or in 0..1, stretched to uint8 [N, size, size, 3] as by Pillow's
/// bicubic filter.
at::Tensor stretch_to_square(const at::Tensor& pictures, std::int64_t size);

/// Such pictures as uint8 of the same size, showing what OpenVLA's scripts crop from their centres.
at::Tensor crop_centres(const at::Tensor& pictures);

}  // namespace sinew::openvla
