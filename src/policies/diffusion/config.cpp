#include "policies/diffusion/config.h"

#include <algorithm>

#include "layers/resnet.h"

namespace sinew::diffusion {
namespace {

constexpr double kLargestSize = 1 << 14;
constexpr std::size_t kMostLevels = 12;

}  // namespace

void EncoderConfig::describe(Options& options) {
  options.add("vision_backbone", vision_backbone, "torchvision's name of the camera encoder")
      .one_of(resnet_architectures());
  options.add("resize_shape", resize_shape, "[height, width] that pictures are scaled to")
      .at_least(1)
      .at_most(kLargestSize);
  options.add("crop_ratio", crop_ratio, "with resize_shape: the share of each side that is kept")
      .above(0)
      .at_most(1);
  options.add("crop_shape", crop_shape, "without resize_shape: [height, width] that is kept")
      .at_least(1)
      .at_most(kLargestSize);
  options.add("crop_is_random", crop_is_random, "whether training crops anywhere, or the middle");
  options.add("pretrained_backbone_weights", pretrained_backbone_weights,
              "of a new model: torchvision's name, a Hub name, a folder, or null for random ones");
  options.add("use_group_norm", use_group_norm, "in the backbone, in place of batch norm");
  options
      .add("spatial_softmax_num_keypoints", spatial_softmax_num_keypoints,
           "points that sum up a picture")
      .at_least(1)
      .at_most(kLargestSize);
  options.add("use_separate_rgb_encoder_per_camera", use_separate_rgb_encoder_per_camera,
              "otherwise all cameras share one");
}

void UnetConfig::describe(Options& options) {
  options.add("down_dims", down_dims, "the U-Net's width at each level")
      .at_least(1)
      .at_most(kLargestSize);
  options.add("kernel_size", kernel_size, "steps that a convolution sees").at_least(1).at_most(255);
  options.add("n_groups", n_groups, "groups of the U-Net's norms").at_least(1);
  options.add("diffusion_step_embed_dim", diffusion_step_embed_dim, "width of the time embedding")
      .at_least(4)
      .at_most(kLargestSize);
  options.add("use_film_scale_modulation", use_film_scale_modulation,
              "whether the observation scales hidden states as well as shifting them");
}

void NoiseConfig::describe(Options& options) {
  options.add("noise_scheduler_type", noise_scheduler_type, "the sampler; training is the same")
      .one_of({"DDPM", "DDIM"});
  options.add("num_train_timesteps", num_train_timesteps, "levels of noise")
      .at_least(1)
      .at_most(kLargestSize);
  options.add("beta_schedule", beta_schedule, "how the noise grows")
      .one_of({"squaredcos_cap_v2", "linear", "scaled_linear", "sigmoid", "laplace"});
  options.add("beta_start", beta_start, "first beta of a linear or sigmoid schedule")
      .above(0)
      .at_most(0.999);
  options.add("beta_end", beta_end, "its last").above(0).at_most(0.999);
  options.add("prediction_type", prediction_type, "the U-Net gives the noise, or the actions")
      .one_of({"epsilon", "sample"});
  options.add("clip_sample", clip_sample, "clip each estimate of the normalised actions");
  options.add("clip_sample_range", clip_sample_range, "to this, on either side of zero").above(0);
  options.add("num_inference_steps", num_inference_steps, "sampler steps; by default every level")
      .at_least(1);
}

Config::Config(std::string_view size) {
  normalization_mapping = {{"VISUAL", "MEAN_STD"}, {"STATE", "MIN_MAX"}, {"ACTION", "MIN_MAX"}};
  if (size != "tiny") return;
  horizon = 8;
  n_action_steps = 2;
  drop_n_last_frames = 0;
  // LeRobot has no smaller backbone than ResNet-18, so only the pictures can shrink. At 32 pixels
  // its feature map would be one cell, of which a spatial softmax tells nothing.
  encoder = {.resize_shape = PictureSize{48, 48},
             .pretrained_backbone_weights = std::nullopt,
             .use_separate_rgb_encoder_per_camera = false};
  unet = {.down_dims = {32, 64}, .kernel_size = 3, .n_groups = 4, .diffusion_step_embed_dim = 32};
  // To give the noise of nearly clean actions takes far more training than to give the actions.
  noise = {.noise_scheduler_type = "DDIM", .prediction_type = "sample", .num_inference_steps = 10};
  training.lr = 1e-3;
  training.warmup_steps = 50;
}

void Config::describe(Options& options) {
  describe_common(options);
  options.add("n_obs_steps", n_obs_steps, "frames that a call sees").at_least(1).at_most(1024);
  options.add("horizon", horizon, "actions that are denoised, from the oldest frame's on")
      .at_least(1)
      .at_most(kLargestSize);
  options.add("n_action_steps", n_action_steps, "actions returned and executed per call")
      .at_least(1);
  options
      .add("drop_n_last_frames", drop_n_last_frames,
           "frames at each episode's end that are no training sample")
      .at_least(0);
  encoder.describe(options);
  unet.describe(options);
  noise.describe(options);
  options.add("do_mask_loss_for_padding", do_mask_loss_for_padding,
              "actions outside the episode do not count in the loss");
  options.add("optimizer_lr", training.lr, "peak learning rate").above(0);
  options.add("optimizer_betas", training.betas, "decay of Adam's two moments")
      .at_least(0)
      .at_most(0.999999);
  options.add("optimizer_eps", training.eps, "Adam's epsilon").above(0);
  options.add("optimizer_weight_decay", training.weight_decay, "L2 weight decay").at_least(0);
  options.add("scheduler_name", training.scheduler_name, "the shape of the learning rate")
      .one_of({"cosine", "cosine_with_restarts", "linear", "polynomial", "constant",
               "constant_with_warmup"});
  options.add("scheduler_warmup_steps", training.warmup_steps, "steps of linear warm-up")
      .at_least(0);
}

void Config::check(std::string_view source) const {
  const auto require = [&](bool holds, const std::string& fault) {
    if (!holds) fail_usage("{}: {}", source, fault);
  };
  const std::size_t levels = unet.down_dims.size();
  require(levels >= 1 && levels <= kMostLevels,
          fmt::format("down_dims needs 1 to {} widths, such as [512,1024,2048].", kMostLevels));
  require(horizon % (1 << levels) == 0,
          fmt::format("horizon is {}, but {} down_dims need a multiple of {}. Change either.",
                      horizon, levels, 1 << levels));
  require(n_action_steps <= horizon - n_obs_steps + 1,
          fmt::format("n_action_steps is {}, but a horizon of {} has only {} actions from the last "
                      "of {} frames on. Lower it, or raise horizon.",
                      n_action_steps, horizon, std::max<std::int64_t>(horizon - n_obs_steps + 1, 0),
                      n_obs_steps));
  require(
      std::ranges::all_of(unet.down_dims, [&](auto width) { return width % unet.n_groups == 0; }),
      fmt::format("n_groups is {}, and must divide each of the down_dims {}.", unet.n_groups,
                  unet.down_dims));
  require(unet.down_dims.front() % kLastNormGroups == 0,
          fmt::format("the first of down_dims must be a multiple of {}.", kLastNormGroups));
  require(unet.kernel_size % 2 == 1, "kernel_size must be odd.");
  require(unet.diffusion_step_embed_dim % 2 == 0, "diffusion_step_embed_dim must be even.");
  require(noise.sampler_steps() <= noise.num_train_timesteps,
          fmt::format("num_inference_steps is {}, but there are only {} levels of noise. Lower it.",
                      noise.sampler_steps(), noise.num_train_timesteps));
  require(noise.noise_scheduler_type == "DDPM" ||
              (noise.beta_schedule != "sigmoid" && noise.beta_schedule != "laplace"),
          fmt::format("LeRobot has the beta_schedule {} only with noise_scheduler_type DDPM.",
                      noise.beta_schedule));
}

}  // namespace sinew::diffusion
