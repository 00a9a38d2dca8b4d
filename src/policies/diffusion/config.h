#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "base/options.h"
#include "policies/common_config.h"

namespace sinew::diffusion {

/// Height and width.
using PictureSize = std::array<std::int64_t, 2>;

struct EncoderConfig {
  std::string vision_backbone = "resnet18";
  std::optional<PictureSize> resize_shape;
  double crop_ratio = 1;
  std::optional<PictureSize> crop_shape;
  bool crop_is_random = true;
  std::optional<std::string> pretrained_backbone_weights = "ResNet18_Weights.IMAGENET1K_V1";
  bool use_group_norm = false;
  std::int64_t spatial_softmax_num_keypoints = 32;
  bool use_separate_rgb_encoder_per_camera = true;

  void describe(Options& options);
};

/// The reference does not pass `n_groups` on to the U-Net's last norm.
inline constexpr std::int64_t kLastNormGroups = 8;

struct UnetConfig {
  std::vector<std::int64_t> down_dims{512, 1024, 2048};
  std::int64_t kernel_size = 5;
  std::int64_t n_groups = 8;
  std::int64_t diffusion_step_embed_dim = 128;
  bool use_film_scale_modulation = true;

  void describe(Options& options);
};

struct NoiseConfig {
  std::string noise_scheduler_type = "DDPM";
  std::int64_t num_train_timesteps = 100;
  std::string beta_schedule = "squaredcos_cap_v2";
  double beta_start = 1e-4;
  double beta_end = 0.02;
  std::string prediction_type = "epsilon";
  bool clip_sample = true;
  double clip_sample_range = 1;
  std::optional<std::int64_t> num_inference_steps;

  void describe(Options& options);
  [[nodiscard]] std::int64_t sampler_steps() const {
    return num_inference_steps.value_or(num_train_timesteps);
  }
};

/// The keys of LeRobot's config.json, with the defaults of its version 0.6.1.
struct Config : CommonConfig {
  std::int64_t n_obs_steps = 2;
  std::int64_t horizon = 64;
  std::int64_t n_action_steps = 32;
  std::int64_t drop_n_last_frames = 7;
  EncoderConfig encoder;
  UnetConfig unet;
  NoiseConfig noise;
  bool do_mask_loss_for_padding = false;
  TrainingPreset training{.optimizer = "adam",
                          .lr = 1e-4,
                          .betas = {0.95, 0.999},
                          .weight_decay = 1e-6,
                          .warmup_steps = 500,
                          .scheduler = "diffuser"};

  /// What `--policy.size` names: "full" or "tiny".
  explicit Config(std::string_view size = "full");
  void describe(Options& options);
  /// Fails on values that do not go together. `source` says where they came from.
  void check(std::string_view source) const;
};

}  // namespace sinew::diffusion
