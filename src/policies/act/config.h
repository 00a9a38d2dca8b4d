#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "base/options.h"
#include "policies/common_config.h"

namespace sinew::act {

/// The keys of config.json without which the weights make no sense.
struct Architecture {
  std::int64_t chunk_size = 100;
  std::string vision_backbone = "resnet18";
  bool replace_final_stride_with_dilation = false;
  bool pre_norm = false;
  std::int64_t dim_model = 512;
  std::int64_t n_heads = 8;
  std::int64_t dim_feedforward = 3200;
  std::string feedforward_activation = "relu";
  std::int64_t n_encoder_layers = 4;
  std::int64_t n_decoder_layers = 1;
  bool use_vae = true;
  std::int64_t latent_dim = 32;
  std::int64_t n_vae_encoder_layers = 4;

  void describe(Options& options);
};

/// The keys of LeRobot's config.json, with its defaults. It refuses any other, so Sinew's own
/// settings are in `Extras`.
struct Config : CommonConfig {
  Architecture architecture;
  std::int64_t n_action_steps = 100;
  std::optional<std::string> pretrained_backbone_weights = "ResNet18_Weights.IMAGENET1K_V1";
  std::optional<double> temporal_ensemble_coeff;
  double dropout = 0.1;
  double kl_weight = 10;
  double optimizer_lr = 1e-5;
  double optimizer_weight_decay = 1e-4;
  double optimizer_lr_backbone = 1e-5;

  Config();
  void describe(Options& options);
};

/// Settings that LeRobot does not have, stored in sinew.json.
struct Extras {
  std::string optimizer_type = "adamw";
  std::string scheduler_type = "none";

  void describe(Options& options);
};

struct Settings {
  Config config;
  Extras extras;

  /// What `--policy.size` names: "full" or "tiny".
  static Settings preset(std::string_view size);
  void describe(Options& options);
  void read(const fs::path& folder);
  void write(const fs::path& folder) const;
};

}  // namespace sinew::act
