#include "policies/pi05/pictures.h"

#include <ATen/ATen.h>

#include <algorithm>

#include "policies/inputs.h"

namespace sinew::pi05 {
namespace {

/// Pillow widens its filter when it shrinks, and rounds to 8 bits after each axis, width first.
at::Tensor resize_like_pillow(const at::Tensor& planes, std::int64_t height, std::int64_t width) {
  const auto pass = [](const at::Tensor& levels, at::IntArrayRef size) {
    return at::_upsample_bilinear2d_aa(levels, size, /*align_corners=*/false).add_(0.5).floor_();
  };
  return pass(pass(planes * 255, {planes.size(2), width}), {height, width}).div_(255);
}

}  // namespace

at::Tensor fit_pictures(const at::Tensor& pictures, std::int64_t size, const Extras& extras) {
  if ((extras.letterbox_value == -1 && !extras.antialias) ||
      (pictures.size(1) == size && pictures.size(2) == size)) {
    return letterbox(pictures, size);
  }
  const double ratio =
      static_cast<double>(std::max(pictures.size(1), pictures.size(2))) / static_cast<double>(size);
  const auto scaled = [&](int axis) {
    return std::max<std::int64_t>(
        static_cast<std::int64_t>(static_cast<double>(pictures.size(axis)) / ratio), 1);
  };
  const std::int64_t height = scaled(1);
  const std::int64_t width = scaled(2);
  const at::Tensor planes = pictures.permute({0, 3, 1, 2});
  const at::Tensor resized =
      extras.antialias ? resize_like_pillow(planes, height, width)
                       : at::upsample_bilinear2d(planes, {height, width}, /*align_corners=*/false);
  const std::int64_t left = (size - width) / 2;
  const std::int64_t top = (size - height) / 2;
  return at::constant_pad_nd(resized.permute({0, 2, 3, 1}).clamp(0, 1),
                             {0, 0, left, size - width - left, top, size - height - top},
                             (extras.letterbox_value + 1) / 2);
}

}  // namespace sinew::pi05
