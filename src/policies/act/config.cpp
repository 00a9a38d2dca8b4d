#include "policies/act/config.h"

#include "layers/resnet.h"

namespace sinew::act {

void Architecture::describe(Options& options) {
  constexpr double kWidest = 65536;
  constexpr double kDeepest = 256;
  options.add("chunk_size", chunk_size, "actions predicted per call").at_least(1).at_most(4096);
  options.add("vision_backbone", vision_backbone, "shared by all cameras")
      .one_of(resnet_architectures());
  options.add("replace_final_stride_with_dilation", replace_final_stride_with_dilation,
              "four times the tokens per picture; from resnet50 on");
  options.add("pre_norm", pre_norm, "norms come before each branch, and not after it");
  options.add("dim_model", dim_model, "the transformers' width").at_least(4).at_most(kWidest);
  options.add("n_heads", n_heads, "attention heads").at_least(1).at_most(kWidest);
  options.add("dim_feedforward", dim_feedforward, "the MLPs' width").at_least(1).at_most(kWidest);
  // LeRobot also lists glu, which halves the width and so cannot run there either.
  options.add("feedforward_activation", feedforward_activation, "the MLPs' activation")
      .one_of({"relu", "gelu"});
  options.add("n_encoder_layers", n_encoder_layers, "layers over the observation")
      .at_least(0)
      .at_most(kDeepest);
  options.add("n_decoder_layers", n_decoder_layers, "layers over the chunk")
      .at_least(1)
      .at_most(kDeepest);
  options.add("use_vae", use_vae, "in training, a latent code of the true actions is an input");
  options.add("latent_dim", latent_dim, "that code's size").at_least(1).at_most(kWidest);
  options.add("n_vae_encoder_layers", n_vae_encoder_layers, "layers that compute it")
      .at_least(0)
      .at_most(kDeepest);
}

Config::Config() {
  normalization_mapping = {{"VISUAL", "MEAN_STD"}, {"STATE", "MEAN_STD"}, {"ACTION", "MEAN_STD"}};
}

void Config::describe(Options& options) {
  describe_common(options);
  architecture.describe(options);
  options.add("n_action_steps", n_action_steps, "actions executed per call").at_least(1);
  options.add("pretrained_backbone_weights", pretrained_backbone_weights,
              "of a new model: torchvision's name, a Hub name, a folder, a file, or null");
  options.add("temporal_ensemble_coeff", temporal_ensemble_coeff,
              "predict at every step, and average with weights exp(-this * i), oldest first");
  options.add("dropout", dropout, "in the transformers, also of attention weights")
      .at_least(0)
      .at_most(0.999);
  options.add("kl_weight", kl_weight, "the loss is L1 plus this times the code's divergence")
      .at_least(0);
  options.add("optimizer_lr", optimizer_lr, "learning rate").above(0);
  options.add("optimizer_weight_decay", optimizer_weight_decay, "decoupled weight decay")
      .at_least(0);
  options
      .add("optimizer_lr_backbone", optimizer_lr_backbone,
           "the backbone's learning rate; 0 freezes it, and its features are cached")
      .at_least(0);
  options.fixed("n_obs_steps", 1, "ACT sees one observation.");
}

void Extras::describe(Options& options) {
  options
      .add("optimizer_type", optimizer_type,
           "muon updates the transformers' matrices with Muon, and the rest with AdamW")
      .one_of({"adamw", "muon"});
  options
      .add("scheduler_type", scheduler_type,
           "cosine warms up briefly, and then decays to zero at the last step")
      .one_of({"none", "cosine"});
}

Settings Settings::preset(std::string_view size) {
  Settings settings;
  if (size != "tiny") return settings;
  Config& config = settings.config;
  config.architecture = {.chunk_size = 4,
                         .pre_norm = true,
                         .dim_model = 128,
                         .n_heads = 4,
                         .dim_feedforward = 256,
                         .n_encoder_layers = 2,
                         .latent_dim = 8,
                         .n_vae_encoder_layers = 1};
  config.n_action_steps = 2;
  config.pretrained_backbone_weights.reset();
  config.dropout = 0;
  config.optimizer_lr = 2e-3;
  config.optimizer_lr_backbone = 0;
  settings.extras = {.optimizer_type = "muon", .scheduler_type = "cosine"};
  return settings;
}

void Settings::describe(Options& options) {
  config.describe(options);
  extras.describe(options);
}

void Settings::read(const fs::path& folder) {
  read_config(folder, [this](Options& options) { config.describe(options); });
  read_extras(folder, [this](Options& options) { extras.describe(options); });
}

void Settings::write(const fs::path& folder) const {
  Settings copy = *this;
  copy.config.pretrained_backbone_weights =
      backbone_weights_for_lerobot(config.pretrained_backbone_weights);
  write_config(folder, "act", [&](Options& options) { copy.config.describe(options); });
  write_extras(folder, [&](Options& options) { copy.extras.describe(options); });
}

}  // namespace sinew::act
