#include "policies/pi05/pictures.h"

#include <ATen/ATen.h>

#include <algorithm>

#include "device/transfer.h"
#include "policies/inputs.h"

namespace sinew::pi05 {
namespace {

constexpr double kOne = 1U << 22U;

/// [from, to]: Pillow's bilinear weights along one axis. It widens the filter when it shrinks, and
/// rounds the weights to 22 bits, which decides the many pixels that fall halfway between levels.
/// They are given as whole numbers, of which `kOne` is 1.
at::Tensor pillow_weights(std::int64_t from, std::int64_t to) {
  const double scale = static_cast<double>(from) / static_cast<double>(to);
  const at::Tensor sources = at::arange(from, at::kDouble).unsqueeze(1) + 0.5;
  const at::Tensor centres = (at::arange(to, at::kDouble) + 0.5) * scale;
  const at::Tensor weights = (1 - ((sources - centres).abs() / std::max(scale, 1.0))).clamp_min(0);
  return ((weights / weights.sum(0) * kOne) + 0.5).floor();
}

/// Rounds to 8 bits after each axis, width first. A weight's last 8 bits are multiplied apart,
/// which keeps the sums exact in float32 for a picture that shrinks up to 128 times.
at::Tensor resize_like_pillow(const at::Tensor& planes, std::int64_t height, std::int64_t width) {
  constexpr double kLow = 1U << 8U;
  at::Tensor levels = (planes * 255).round().to(at::kFloat);
  for (const std::int64_t length : {width, height}) {
    const at::Tensor weights = pillow_weights(levels.size(3), length).to(at::kFloat);
    const auto sum_with = [&](const at::Tensor& part) {
      return levels.matmul(to_device(part, levels.device()));
    };
    const at::Tensor carry = sum_with(weights.remainder(kLow)).div_(kLow).floor_();
    const at::Tensor sums = sum_with((weights / kLow).floor()).add_(carry);
    levels = sums.div_(kOne / kLow).add_(0.5).floor_().transpose(2, 3);
  }
  return levels.div_(255);
}

}  // namespace

at::Tensor fit_pictures(const at::Tensor& pictures, std::int64_t size, const Extras& extras) {
  return letterbox(pictures, size,
                   {.bar_value = (extras.letterbox_value + 1) / 2,
                    .resize = extras.antialias ? resize_like_pillow : nullptr});
}

}  // namespace sinew::pi05
