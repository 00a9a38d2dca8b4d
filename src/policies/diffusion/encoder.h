#pragma once

#include <ATen/core/Tensor.h>

#include <cstdint>
#include <span>
#include <string>

#include "base/random.h"
#include "layers/linear.h"
#include "layers/resnet.h"
#include "policies/diffusion/config.h"

namespace sinew::diffusion {

/// A ResNet, and a spatial softmax that sums up its feature map as points (Finn et al., 2016).
class CameraEncoder {
 public:
  /// `camera` is the size of the pictures that the policy was made for.
  CameraEncoder(const Scope& scope, const EncoderConfig& config, PictureSize camera);

  /// Whether the reference takes pictures of this size. Others are first scaled to the camera's.
  [[nodiscard]] bool takes(PictureSize size) const;

  /// Resizes and crops normalised pictures [B, steps, height, width, 3]. With `streams` a random
  /// crop is drawn for each sample, and without them it is the middle.
  [[nodiscard]] at::Tensor frame(const at::Tensor& pictures, std::span<Random> streams) const;
  /// Framed pictures [N, height, width, 3] to [N, width()].
  at::Tensor operator()(const at::Tensor& pictures, bool training) const;

  [[nodiscard]] std::int64_t width() const { return 2 * config_.spatial_softmax_num_keypoints; }
  /// Of the feature map.
  [[nodiscard]] PictureSize cells() const;
  void start_from(const std::string& weights) { backbone_.start_from(weights); }

 private:
  EncoderConfig config_;
  PictureSize camera_;
  ResNet backbone_;
  Linear heat_maps_;
  const Parameter* grid_;
  Linear output_;
};

}  // namespace sinew::diffusion
