#include "train/loss_scale.h"

#include <ATen/ATen.h>

#include <cmath>

#include "base/versioned.h"

namespace sinew {
namespace {

constexpr double kFirstScale = 65536;
constexpr double kLowestScale = 1.0 / 256;
/// Far beyond use. A scale that grew to infinity could never come down again.
constexpr double kHighestScale = 0x1p60;
constexpr int kStepsBeforeDoubling = 2000;
constexpr int kLossScaleVersion = 1;

}  // namespace

LossScale::LossScale(c10::Device device)
    : value_(at::full({}, kFirstScale, at::TensorOptions(device).dtype(at::kFloat))),
      good_steps_(at::zeros({}, at::TensorOptions(device).dtype(at::kInt))) {}

at::Tensor LossScale::is_exhausted() const { return value_ <= kLowestScale; }

void LossScale::update(const at::Tensor& has_overflowed) {
  const at::Tensor streak = (good_steps_ + 1).masked_fill(has_overflowed, 0);
  const at::Tensor doubles = streak >= kStepsBeforeDoubling;
  value_ = at::where(has_overflowed, value_ / 2, at::where(doubles, value_ * 2, value_))
               .clamp_max(kHighestScale);
  good_steps_ = streak.masked_fill(doubles, 0);
}

void LossScale::save(const fs::path& path) const {
  write_json(path, {{"version", kLossScaleVersion},
                    {"scale", value_.item<double>()},
                    {"good_steps", good_steps_.item<int>()}});
}

void LossScale::load(const fs::path& path) {
  const Json state = read_versioned_json(path, kLossScaleVersion);
  const auto scale = json_get<double>(state, "scale", path.string());
  const int good_steps = json_get<std::uint16_t>(state, "good_steps", path.string());
  if (!std::isfinite(scale) || scale < kLowestScale || scale > kHighestScale) {
    fail("{} holds the loss scale {}. Remove the file to start from the usual one.", path, scale);
  }
  value_ = at::full_like(value_, scale);
  good_steps_ = at::full_like(good_steps_, good_steps);
}

}  // namespace sinew
