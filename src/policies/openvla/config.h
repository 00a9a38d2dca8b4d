#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "base/options.h"
#include "policies/policy.h"

namespace sinew::openvla {

inline constexpr const char* kType = "openvla";

/// What OpenVLA's scripts take as flags or constants, and its files do not hold. It is stored in
/// sinew.json. The planner settles whatever is unset.
struct Config {
  /// "tokens" or "oft".
  std::string variant = "tokens";
  std::optional<std::int64_t> chunk_size;
  std::optional<std::int64_t> n_action_steps;
  std::optional<std::int64_t> num_images_in_input;
  /// Empty in a published checkpoint, which takes whichever cameras it is offered.
  std::vector<std::string> cameras;
  /// The `--rename_map` that each set of statistics was trained with, unless it was empty.
  std::map<std::string, RenameMap> rename_maps;
  std::optional<bool> use_proprio;
  /// "bounds_q99" or "bounds".
  std::optional<std::string> normalization_type;
  std::string padding_side = "right";
  std::int64_t vision_heads = 16;
  bool freeze_vision_encoder = false;
  bool image_aug = false;
  /// Both stay unset in a published checkpoint.
  std::optional<bool> center_crop;
  std::optional<bool> gripper_is_openness;
  /// timm's weights of the towers, for a Prismatic file without them. Empty: the published ones.
  std::string dino_weights;
  std::string siglip_weights;
  /// The recipe for training all weights.
  TrainingPreset training{.lr = 2e-5, .weight_decay = 0, .grad_clip_norm = 1, .scheduler = "none"};

  /// What `--policy.size` names: "full" or "tiny".
  static Config preset(std::string_view size);
  void describe(Options& options);
  [[nodiscard]] bool is_oft() const { return variant == "oft"; }

  /// sinew.json may be absent.
  void read(const fs::path& folder);
  void write(const fs::path& folder) const;
};

}  // namespace sinew::openvla
