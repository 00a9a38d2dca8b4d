#include "policies/smolvla/config.h"

#include "policies/flow.h"

namespace sinew::smolvla {

Config::Config() {
  normalization_mapping = {{"VISUAL", "IDENTITY"}, {"STATE", "MEAN_STD"}, {"ACTION", "MEAN_STD"}};
}

void Config::describe(Options& options) {
  constexpr double kLongest = 4096;
  constexpr double kDeepest = 256;
  const auto add_size = [&options](std::string_view name, auto& size, std::string_view help) {
    options.add(name, size, help).at_least(1).at_most(kLongest);
  };
  describe_common(options);
  add_size("chunk_size", chunk_size, "actions predicted per call");
  add_size("n_action_steps", n_action_steps, "actions executed per call");
  add_size("max_state_dim", max_state_dim, "the state is padded to this size");
  add_size("max_action_dim", max_action_dim, "actions are padded to this size");
  add_size("resize_imgs_with_padding", resize_imgs_with_padding,
           "pictures are letterboxed to this square; [256,256] is a quarter of the work");
  options.add("empty_cameras", empty_cameras, "masked cameras to add").at_least(0).at_most(16);
  options.add("adapt_to_pi_aloha", adapt_to_pi_aloha, "convert ALOHA's joints as pi0 does");
  options.add("tokenizer_max_length", tokenizer_max_length, "longer instructions are cut")
      .at_least(2)
      .at_most(kLongest);
  options.add("num_steps", num_steps, "Euler steps of the sampler").at_least(1).at_most(1000);
  options.add("use_cache", use_cache, "kept for LeRobot; the prefix is always encoded once");
  options.add("freeze_vision_encoder", freeze_vision_encoder, "do not train the vision tower");
  options.add("train_expert_only", train_expert_only, "do not train the backbone at all");
  options.add("train_state_proj", train_state_proj, "train the state's projection");
  describe_flow_training(options, training);
  options.group("rtc_config", rtc_config);
  options.add("vlm_model_name", vlm_model_name, "the backbone: a Hub name or a folder");
  options.add("load_vlm_weights", load_vlm_weights,
              "a new model starts from the backbone's weights");
  options.add("add_image_special_tokens", add_image_special_tokens, "mark each picture's ends");
  options.add("attention_mode", attention_mode, "how the expert attends to the backbone")
      .one_of({"cross_attn", "self_attn"});
  options.add("prefix_length", prefix_length, "kept for LeRobot; its padding changes nothing");
  options.add("pad_language_to", pad_language_to, "kept for LeRobot; its padding changes nothing")
      .one_of({"longest", "max_length"});
  options.add("num_expert_layers", num_expert_layers, "0 or less: as many as the backbone keeps")
      .at_most(kDeepest);
  options.add("num_vlm_layers", num_vlm_layers, "backbone layers to keep; 0 or less keeps all")
      .at_most(kDeepest);
  options.add("self_attn_every_n_layers", self_attn_every_n_layers,
              "under cross_attn, every so many layers attend to the actions too");
  options.add("expert_width_multiplier", expert_width_multiplier, "its width over the backbone's")
      .above(0)
      .at_most(16);
  options.add("min_period", min_period, "shortest period of the time embedding").above(0);
  options.add("max_period", max_period, "its longest period").above(0);
  options.fixed("n_obs_steps", 1, "SmolVLA sees one observation.");
  options.fixed("use_delta_joint_actions_aloha", false, "LeRobot does not implement it either.");
}

void Config::adopt_structure(const Config& saved) {
  resize_imgs_with_padding = saved.resize_imgs_with_padding;
  vlm_model_name = saved.vlm_model_name;
  add_image_special_tokens = saved.add_image_special_tokens;
  attention_mode = saved.attention_mode;
  num_expert_layers = saved.num_expert_layers;
  num_vlm_layers = saved.num_vlm_layers;
  self_attn_every_n_layers = saved.self_attn_every_n_layers;
  expert_width_multiplier = saved.expert_width_multiplier;
  max_state_dim = saved.max_state_dim;
  max_action_dim = saved.max_action_dim;
  min_period = saved.min_period;
  max_period = saved.max_period;
}

void Extras::describe(Options& options) {
  describe_flow_extras(options, optimizer_type, noise_draws);
  options
      .add("time_sampling_beta_alpha", time_sampling_beta_alpha,
           "training times follow Beta(alpha, 1), where 1 is pure noise")
      .at_least(0.01);
  options.add(
      "loss_counts_padding", loss_counts_padding,
      "as in LeRobot 0.4.4, the loss counts padded dimensions and steps past an episode's end");
}

Settings Settings::preset(std::string_view size) {
  Settings settings;
  Config& config = settings.config;
  // LeRobot's default is a frozen random backbone, from which nothing can be learnt.
  config.load_vlm_weights = size != "tiny";
  if (size != "tiny") return settings;

  // The reasons for these are those of pi0.5's tiny preset.
  settings.sizes.backbone = {
      .vision = {.patch_size = 8, .width = 64, .depth = 1, .mlp_width = 128, .heads = 4},
      .shuffle = 1,
      .text = {
          {.width = 64, .depth = 3, .mlp_width = 128, .head_dim = 16, .heads = 4, .kv_heads = 2}}};
  config.vlm_model_name.clear();
  config.resize_imgs_with_padding = {{32, 32}};
  config.num_vlm_layers = 0;
  config.expert_width_multiplier = 1;
  config.freeze_vision_encoder = config.train_expert_only = false;
  config.chunk_size = 4;
  config.n_action_steps = 2;
  config.num_steps = 5;
  config.min_period = 0.25;
  config.normalization_mapping["ACTION"] = "MIN_MAX";
  config.training.lr = 3e-3;
  config.training.decay_lr = 3e-5;
  config.training.grad_clip_norm = 1;
  settings.extras = {.optimizer_type = "muon", .noise_draws = 2, .time_sampling_beta_alpha = 4};
  return settings;
}

void Settings::read(const fs::path& folder) {
  read_config(folder, [this](Options& options) { config.describe(options); });
  read_extras(folder, [this](Options& options) { extras.describe(options); });
}

void Settings::write(const fs::path& folder) const {
  Settings copy = *this;
  write_config(folder, "smolvla", [&](Options& options) { copy.config.describe(options); });
  write_extras(folder, [&](Options& options) { copy.extras.describe(options); });
}

}  // namespace sinew::smolvla
