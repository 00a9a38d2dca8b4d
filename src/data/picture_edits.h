#pragma once

#include <ATen/core/Tensor.h>

#include <array>

/// torchvision's adjustments of uint8 pictures, in place on a contiguous [height, width, 3].
namespace sinew {

/// A factor of 1 changes nothing.
void adjust_brightness(const at::Tensor& picture, double factor);
void adjust_contrast(const at::Tensor& picture, double factor);
void adjust_saturation(const at::Tensor& picture, double factor);
void adjust_sharpness(const at::Tensor& picture, double factor);
/// `turns` is in -0.5 .. 0.5.
void adjust_hue(const at::Tensor& picture, double turns);

/// About the picture's centre. Pairs are x, y.
struct AffineMotion {
  double clockwise_degrees = 0;
  std::array<double, 2> shift_pixels{};
  double scale = 1;
  std::array<double, 2> shear_degrees{};
};

/// Takes the nearest pixel, and fills what comes from outside with black.
void apply_affine(const at::Tensor& picture, const AffineMotion& motion);

}  // namespace sinew
