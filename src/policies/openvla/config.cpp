#include "policies/openvla/config.h"

#include "policies/common_config.h"

namespace sinew::openvla {

Config Config::preset(std::string_view size) {
  Config config;
  if (size != "tiny") return config;
  // The reasons for these are those of pi0.5's tiny preset.
  config.vision_heads = 4;
  config.training = {.optimizer = "muon",
                     .lr = 3e-3,
                     .betas = {0.9, 0.95},
                     .grad_clip_norm = 1,
                     .warmup_steps = 1000,
                     .decay_steps = 30000,
                     .decay_lr = 3e-5};
  return config;
}

void Config::describe(Options& options) {
  constexpr double kLongestChunk = 1024;
  options
      .add("variant", variant,
           "tokens decodes one action, token by token; oft regresses a chunk in one pass. A "
           "checkpoint with an action head is oft")
      .one_of({"tokens", "oft"});
  options
      .add("chunk_size", chunk_size,
           "oft: actions predicted per call; by default 8, for Bridge 5 and for ALOHA 25")
      .alias("num_actions_chunk")
      .at_least(1)
      .at_most(kLongestChunk);
  options.add("n_action_steps", n_action_steps, "actions executed per call; by default all")
      .alias("num_open_loop_steps")
      .at_least(1)
      .at_most(kLongestChunk);
  options
      .add("num_images_in_input", num_images_in_input,
           "cameras, the wrists' last; by default 1, for oft or tiny 2, and for oft on ALOHA 3")
      .at_least(1)
      .at_most(16);
  options.add("cameras", cameras, "their names; by default one that is not a wrist's comes first");
  options.add("rename_maps", rename_maps,
              "what training saves of --rename_map, for each unnorm_key; that flag replaces it");
  options.add("use_proprio", use_proprio, "the state is one more token; by default for oft");
  options
      .add("normalization_type", normalization_type,
           "bounds_q99 maps q01..q99 to -1..1; bounds, the default for oft on ALOHA, min..max")
      .one_of({"bounds_q99", "bounds"});
  options.add("padding_side", padding_side, "of shorter prompts, under --opt.skip_padding=false")
      .one_of({"right", "left"});
  options.add("vision_heads", vision_heads, "of each tower, which no published file states")
      .at_least(1);
  options.add("freeze_vision_encoder", freeze_vision_encoder, "do not train the two towers");
  options.add(
      "image_aug", image_aug,
      "train on crops of 90% of the area, with jittered colours; by default for a new LoRA");
  options.add("center_crop", center_crop,
              "predict from the central 90%; by default after training with image_aug, and for a "
              "published checkpoint in LIBERO");
  options.add("gripper_is_openness", gripper_is_openness,
              "the last value is 0 for closed and 1 for open, and is converted for LIBERO; by "
              "default if the statistics leave it unscaled");
  options.add("dino_weights", dino_weights,
              "for a Prismatic .pt without towers: timm's DINOv2, as a Hub name, folder or file");
  options.add("siglip_weights", siglip_weights, "the same for SigLIP");
  options.add("optimizer_type", training.optimizer, "muon suits a model trained from scratch")
      .one_of({"adamw", "muon"});
  options
      .add("scheduler_type", training.scheduler,
           "none keeps the rate constant; step_decay drops it to scheduler_decay_lr after "
           "scheduler_decay_steps")
      .one_of({"none", "cosine_decay_with_warmup", "step_decay"});
  describe_flow_training(options, training);
  options.fixed("use_film", false, "OFT's FiLM conditioning is not implemented.");
  options.fixed("use_diffusion", false, "of OFT's heads only the L1 head is implemented.");
  describe_unused_keys(options);
}

void Config::read(const fs::path& folder) {
  read_extras(folder, [this](Options& options) { describe(options); });
}

void Config::write(const fs::path& folder) const {
  Config copy = *this;
  write_extras(folder, [&](Options& options) { copy.describe(options); });
}

}  // namespace sinew::openvla
