#include "policies/pi05/pictures.h"

#include <ATen/ATen.h>

#include <algorithm>

#include "device/transfer.h"
#include "policies/inputs.h"

namespace sinew::pi05 {
namespace {

/// [from, to]: Pillow's bilinear weights along one axis. It widens the filter when it shrinks, and
/// rounds the weights to 22 bits, which decides the many pixels that fall halfway between levels.
at::Tensor pillow_weights(std::int64_t from, std::int64_t to) {
  constexpr double kOne = 1U << 22U;
  const double scale = static_cast<double>(from) / static_cast<double>(to);
  const at::Tensor sources = at::arange(from, at::kDouble).unsqueeze(1) + 0.5;
  const at::Tensor centres = (at::arange(to, at::kDouble) + 0.5) * scale;
  const at::Tensor weights = (1 - ((sources - centres).abs() / std::max(scale, 1.0))).clamp_min(0);
  return ((weights / weights.sum(0) * kOne) + 0.5).floor() / kOne;
}

/// Rounds to 8 bits after each axis, width first. In float64 the sums are exact.
at::Tensor resize_like_pillow(const at::Tensor& planes, std::int64_t height, std::int64_t width) {
  at::Tensor levels = (planes * 255).round().to(at::kDouble);
  for (const std::int64_t length : {width, height}) {
    const at::Tensor weights = to_device(pillow_weights(levels.size(3), length), levels.device());
    levels = levels.matmul(weights).add_(0.5).floor_().transpose(2, 3);
  }
  return levels.to(at::kFloat).div_(255);
}

}  // namespace

at::Tensor fit_pictures(const at::Tensor& pictures, std::int64_t size, const Extras& extras) {
  return letterbox(pictures, size,
                   {.bar_value = (extras.letterbox_value + 1) / 2,
                    .resize = extras.antialias ? resize_like_pillow : nullptr});
}

}  // namespace sinew::pi05
