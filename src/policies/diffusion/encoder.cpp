#include "policies/diffusion/encoder.h"

#include <ATen/ATen.h>

#include <cmath>
#include <vector>

#include "policies/diffusion/convolution.h"

namespace sinew::diffusion {
namespace {

/// The x and y of each cell, from -1 to 1.
const Parameter& declare_grid(const Scope& scope, PictureSize cells) {
  const auto fill = [cells](const at::Tensor& grid, Random& /*random*/) {
    const at::Tensor points = grid.view({cells[0], cells[1], 2});
    points.select(2, 0).copy_(at::linspace(-1, 1, cells[1], at::kDouble));
    points.select(2, 1).copy_(at::linspace(-1, 1, cells[0], at::kDouble).unsqueeze(1));
  };
  return scope.declare_buffer("pos_grid", {cells[0] * cells[1], 2}, fill);
}

/// As torchvision's Resize: bilinear, with antialiasing.
at::Tensor resized_series(const at::Tensor& pictures, PictureSize size) {
  if (pictures.size(2) == size[0] && pictures.size(3) == size[1]) return pictures;
  return at::_upsample_bilinear2d_aa(pictures.flatten(0, 1).permute({0, 3, 1, 2}), size,
                                     /*align_corners=*/false)
      .permute({0, 2, 3, 1})
      .unflatten(0, {pictures.size(0), -1});
}

}  // namespace

CameraEncoder::CameraEncoder(const Scope& scope, const EncoderConfig& config, PictureSize camera)
    : config_(config),
      camera_(camera),
      backbone_(scope / "backbone",
                {.architecture = config.vision_backbone,
                 .norm = config.use_group_norm ? ResNetNorm::kGroup : ResNetNorm::kBatch,
                 .numbered = true}),
      heat_maps_({{.scope = scope / "pool" / "nets", .size = config.spatial_softmax_num_keypoints}},
                 {backbone_.channels(), 1, 1},
                 torch_layer(backbone_.channels(), /*sensitive=*/true)),
      grid_(&declare_grid(scope / "pool", cells())),
      output_(scope / "out", width(), width(), torch_layer(width(), /*sensitive=*/true)) {}

PictureSize CameraEncoder::cells() const {
  const PictureSize seen = config_.crop_shape.value_or(config_.resize_shape.value_or(camera_));
  return {backbone_.cells(seen[0]), backbone_.cells(seen[1])};
}

bool CameraEncoder::takes(PictureSize size) const {
  if (config_.resize_shape) return true;
  if (const auto& crop = config_.crop_shape) return size[0] >= (*crop)[0] && size[1] >= (*crop)[1];
  return PictureSize{backbone_.cells(size[0]), backbone_.cells(size[1])} == cells();
}

at::Tensor CameraEncoder::frame(const at::Tensor& pictures, std::span<Random> streams) const {
  const PictureSize given{pictures.size(2), pictures.size(3)};
  const PictureSize size = config_.resize_shape.value_or(takes(given) ? given : camera_);
  at::Tensor resized = resized_series(pictures, size);
  if (!config_.crop_shape) return resized;

  const PictureSize crop = *config_.crop_shape;
  const PictureSize slack{size[0] - crop[0], size[1] - crop[1]};
  if (streams.empty() || !config_.crop_is_random) {
    // torchvision rounds a half to the even side.
    const auto middle = [&](int axis) { return std::llrint(static_cast<double>(slack[axis]) / 2); };
    return resized.narrow(2, middle(0), crop[0]).narrow(3, middle(1), crop[1]);
  }
  std::vector<at::Tensor> samples = resized.unbind();
  for (std::size_t i = 0; i < samples.size(); ++i) {
    const std::int64_t top = streams[i].below(slack[0] + 1);
    const std::int64_t left = streams[i].below(slack[1] + 1);
    samples[i] = samples[i].narrow(1, top, crop[0]).narrow(2, left, crop[1]);
  }
  return at::stack(samples);
}

at::Tensor CameraEncoder::operator()(const at::Tensor& pictures, bool training) const {
  const at::Tensor features = backbone_(pictures, training).flatten(0, 2);
  const at::Tensor heat = heat_maps_(features).unflatten(0, {pictures.size(0), -1});
  const at::Tensor points = heat.transpose(1, 2).softmax(2).matmul(grid_->value);
  return output_(points.flatten(1)).relu();
}

}  // namespace sinew::diffusion
