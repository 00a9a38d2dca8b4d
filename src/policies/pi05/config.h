#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "base/options.h"
#include "policies/common_config.h"
#include "policies/pi05/model.h"
#include "policies/policy.h"
#include "policies/real_time.h"

namespace sinew::pi05 {

/// The keys of LeRobot's config.json, with its defaults. It refuses any other, so Sinew's own
/// settings are in `Extras`.
struct Config : CommonConfig {
  std::string paligemma_variant = "gemma_2b";
  std::string action_expert_variant = "gemma_300m";
  std::int64_t chunk_size = 50;
  std::int64_t n_action_steps = 50;
  std::int64_t max_state_dim = 32;
  std::int64_t max_action_dim = 32;
  std::int64_t num_inference_steps = 10;
  double time_sampling_beta_alpha = 1.5;
  double time_sampling_beta_beta = 1;
  double time_sampling_scale = 0.999;
  double time_sampling_offset = 0.001;
  double min_period = 4e-3;
  double max_period = 4;
  bool use_relative_actions = false;
  std::vector<std::string> relative_exclude_joints{"gripper"};
  std::optional<std::vector<std::string>> action_feature_names;
  std::array<std::int64_t, 2> image_resolution{224, 224};
  std::int64_t empty_cameras = 0;
  std::int64_t tokenizer_max_length = 200;
  bool freeze_vision_encoder = false;
  bool train_expert_only = false;
  RealTimeConfig rtc_config;
  TrainingPreset training{.lr = 2.5e-5,
                          .betas = {0.9, 0.95},
                          .weight_decay = 0.01,
                          .grad_clip_norm = 1,
                          .warmup_steps = 1000,
                          .decay_steps = 30000,
                          .decay_lr = 2.5e-6};

  Config();
  void describe(Options& options);
};

/// Settings that LeRobot does not have, stored in sinew.json.
struct Extras {
  std::string optimizer_type = "adamw";
  std::int64_t noise_draws = 1;
  /// How the weights expect their inputs. The defaults are those of LeRobot 0.6.
  bool state_in_prompt = true;
  bool pad_state = false;
  double letterbox_value = -1;
  bool antialias = false;

  void describe(Options& options);
  /// Takes over the settings that belong to the weights, and not to a training run.
  void adopt_conventions(const Extras& other);
  [[nodiscard]] bool has_lerobots_conventions() const {
    return state_in_prompt && !pad_state && letterbox_value == -1 && !antialias;
  }
};

struct Settings {
  Config config;
  Extras extras;
  Sizes sizes;

  /// What `--policy.size` names: "full" or "tiny".
  static Settings preset(std::string_view size);
  /// Reads config.json and sinew.json, and leaves `sizes` alone.
  void read(const fs::path& folder);
  void write(const fs::path& folder) const;
};

}  // namespace sinew::pi05
