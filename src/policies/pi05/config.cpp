#include "policies/pi05/config.h"

#include "policies/flow.h"

namespace sinew::pi05 {

Config::Config() {
  normalization_mapping = {{"VISUAL", "IDENTITY"}, {"STATE", "QUANTILES"}, {"ACTION", "QUANTILES"}};
}

void Config::describe(Options& options) {
  constexpr double kLongest = 4096;
  describe_common(options);
  options.add("paligemma_variant", paligemma_variant, "backbone of a new full-size model")
      .one_of({"gemma_2b", "gemma_300m"});
  options.add("action_expert_variant", action_expert_variant, "expert of a new full-size model")
      .one_of({"gemma_2b", "gemma_300m"});
  options.add("chunk_size", chunk_size, "actions predicted per call").at_least(1).at_most(kLongest);
  options.add("n_action_steps", n_action_steps, "actions executed per call").at_least(1);
  options.add("max_state_dim", max_state_dim, "what --policy.pad_state pads to")
      .at_least(1)
      .at_most(kLongest);
  options.add("max_action_dim", max_action_dim, "actions are padded to this size")
      .at_least(1)
      .at_most(kLongest);
  options.add("num_inference_steps", num_inference_steps, "Euler steps of the sampler")
      .at_least(1)
      .at_most(1000);
  options
      .add("time_sampling_beta_alpha", time_sampling_beta_alpha,
           "training times are offset + scale * Beta(alpha, beta), where 1 is pure noise")
      .at_least(0.01);
  options.add("time_sampling_beta_beta", time_sampling_beta_beta, "see alpha").at_least(0.01);
  options.add("time_sampling_scale", time_sampling_scale, "see alpha").at_least(0);
  options.add("time_sampling_offset", time_sampling_offset, "see alpha").at_least(0);
  options.add("min_period", min_period, "shortest period of the time embedding").above(0);
  options.add("max_period", max_period, "its longest period").above(0);
  options.add("use_relative_actions", use_relative_actions, "predict offsets from the state");
  options.add("relative_exclude_joints", relative_exclude_joints, "joints that stay absolute");
  options.add("action_feature_names", action_feature_names,
              "joint names; by default the dataset's");
  options.add("image_resolution", image_resolution, "pictures are letterboxed to this square")
      .at_least(1)
      .at_most(kLongest);
  options.add("empty_cameras", empty_cameras, "masked cameras to add").at_least(0).at_most(16);
  options.add("tokenizer_max_length", tokenizer_max_length, "longer prompts are cut")
      .at_least(2)
      .at_most(kLongest);
  options.add("freeze_vision_encoder", freeze_vision_encoder, "do not train the vision tower");
  options.add("train_expert_only", train_expert_only, "do not train PaliGemma at all");
  describe_flow_training(options, training);
  options.group("rtc_config", rtc_config);

  options.fixed("n_obs_steps", 1, "pi0.5 sees one observation.");
  options.fixed("rtc_training_max_delay", 0, "leave it out.");
  options.fixed("use_visual_memory", false, "use a checkpoint without memory.");
  options.fixed("use_proprioceptive_memory", false, "use a checkpoint without memory.");
}

void Extras::describe(Options& options) {
  describe_flow_extras(options, optimizer_type, noise_draws);
  options.add("state_in_prompt", state_in_prompt, "false for openpi's pi05_libero");
  options.add("pad_state", pad_state,
              "pad the prompt's state to max_state_dim, as LeRobot 0.4 did");
  options.add("letterbox_value", letterbox_value, "of the bars: -1 is black; LeRobot 0.4 used -3")
      .at_least(-3)
      .at_most(1);
  options.add("antialias", antialias, "resize pictures with Pillow's filter, as openpi does");
}

void Extras::adopt_conventions(const Extras& other) {
  state_in_prompt = other.state_in_prompt;
  pad_state = other.pad_state;
  letterbox_value = other.letterbox_value;
  antialias = other.antialias;
}

Settings Settings::preset(std::string_view size) {
  Settings settings;
  if (size != "tiny") return settings;
  settings.sizes.vision = {.patch_size = 8, .width = 64, .depth = 1, .mlp_width = 128};
  settings.sizes.backbone = {.width = 64, .depth = 2, .mlp_width = 128, .head_dim = 16};
  settings.sizes.expert = settings.sizes.backbone;
  Config& config = settings.config;
  config.image_resolution = {32, 32};
  // With longer chunks or times nearer the data, the noisy actions give the goal away, and a small
  // model settles into ignoring the instruction.
  config.chunk_size = 4;
  config.time_sampling_beta_alpha = 4;
  config.n_action_steps = 2;
  config.num_inference_steps = 5;
  config.min_period = 0.25;
  // In a small dataset, one jerk on an otherwise still joint lies a hundred times beyond the
  // quantiles, and its squared error drowns everything else.
  config.normalization_mapping["ACTION"] = "MIN_MAX";
  config.training.lr = 3e-3;
  config.training.decay_lr = 3e-5;
  settings.extras = {.optimizer_type = "muon", .noise_draws = 2};
  return settings;
}

void Settings::read(const fs::path& folder) {
  read_config(folder, [this](Options& options) { config.describe(options); });
  read_extras(folder, [this](Options& options) { extras.describe(options); });
}

void Settings::write(const fs::path& folder) const {
  Settings copy = *this;
  write_config(folder, "pi05", [&](Options& options) { copy.config.describe(options); });
  write_extras(folder, [&](Options& options) { copy.extras.describe(options); });
}

}  // namespace sinew::pi05
