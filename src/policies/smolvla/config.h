#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "policies/common_config.h"
#include "policies/real_time.h"
#include "policies/smolvla/model.h"

namespace sinew::smolvla {

inline constexpr const char* kDefaultBackbone = "HuggingFaceTB/SmolVLM2-500M-Video-Instruct";

/// The keys of LeRobot's config.json, with its defaults.
struct Config : CommonConfig {
  std::int64_t chunk_size = 50;
  std::int64_t n_action_steps = 50;
  std::int64_t max_state_dim = 32;
  std::int64_t max_action_dim = 32;
  std::optional<std::array<std::int64_t, 2>> resize_imgs_with_padding{{512, 512}};
  std::int64_t empty_cameras = 0;
  bool adapt_to_pi_aloha = false;
  std::int64_t tokenizer_max_length = 48;
  std::int64_t num_steps = 10;
  bool use_cache = true;
  bool freeze_vision_encoder = true;
  bool train_expert_only = true;
  bool train_state_proj = true;
  std::string vlm_model_name = kDefaultBackbone;
  bool load_vlm_weights = false;
  bool add_image_special_tokens = false;
  std::string attention_mode = "cross_attn";
  std::int64_t prefix_length = -1;
  std::string pad_language_to = "longest";
  std::int64_t num_expert_layers = -1;
  std::int64_t num_vlm_layers = 16;
  std::int64_t self_attn_every_n_layers = 2;
  double expert_width_multiplier = 0.75;
  double min_period = 4e-3;
  double max_period = 4;
  RealTimeConfig rtc_config;
  TrainingPreset training{.lr = 1e-4,
                          .betas = {0.9, 0.95},
                          .weight_decay = 1e-10,
                          .grad_clip_norm = 10,
                          .warmup_steps = 1000,
                          .decay_steps = 30000,
                          .decay_lr = 2.5e-6};

  Config();
  void describe(Options& options);
  /// Takes the settings without which the weights that were trained under `saved` make no sense.
  void adopt_structure(const Config& saved);
};

/// Settings that LeRobot does not have, stored in sinew.json.
struct Extras {
  std::string optimizer_type = "adamw";
  std::int64_t noise_draws = 1;
  double time_sampling_beta_alpha = 1.5;
  bool loss_counts_padding = false;

  void describe(Options& options);
};

struct Settings {
  Config config;
  Extras extras;
  Sizes sizes;

  /// What `--policy.size` names: "full" or "tiny". The tiny one has a backbone of its own, which
  /// `sizes` describes, and so no `vlm_model_name`.
  static Settings preset(std::string_view size);
  /// Reads config.json and sinew.json, and leaves `sizes` alone.
  void read(const fs::path& folder);
  void write(const fs::path& folder) const;
};

}  // namespace sinew::smolvla
