#pragma once

#include <array>
#include <cstdint>
#include <string_view>

#include "base/options.h"
#include "layers/llama.h"
#include "layers/vit.h"
#include "policies/openvla/action_tokens.h"

namespace sinew {
class StoredWeights;
}

namespace sinew::openvla {

inline constexpr const char* kVisionPrefix = "vision_backbone";
inline constexpr std::array<const char*, 2> kTowerPrefixes{"vision_backbone.featurizer",
                                                           "vision_backbone.fused_featurizer"};
inline constexpr const char* kTextPrefix = "language_model.model";
inline constexpr const char* kLanguageHead = "language_model.lm_head";
inline constexpr const char* kActionHead = "action_head";
inline constexpr const char* kStateProjector = "proprio_projector";

/// The defaults are OpenVLA-7B's.
struct Sizes {
  /// DINOv2 ViT-L/14 with registers, and SigLIP So400m/14.
  std::array<VitSizes, 2> towers{
      VitSizes{.width = 1024,
               .depth = 24,
               .mlp_width = 4096,
               .has_class_token = true,
               .registers = 4,
               .has_layer_scale = true},
      VitSizes{.width = 1152, .depth = 27, .mlp_width = 4304, .has_attention_pool = true}};
  /// The converter to the published layout leaves transformers' epsilon in place of Llama 2's.
  LlamaSizes text{{.width = 4096,
                   .depth = 32,
                   .mlp_width = 11008,
                   .head_dim = 128,
                   .heads = 32,
                   .kv_heads = 32},
                  1e-6};
  double rope_base = 10000;
  std::int64_t vocabulary = 32064;
  /// Rows at the vocabulary's end that only round it up.
  std::int64_t spare_tokens = 64;
  std::int64_t end_token = 2;
  std::int64_t action_bins = 256;

  /// Of OFT's two modules, or 0 without that one.
  std::int64_t head_actions = 0;
  std::int64_t state_size = 0;

  /// What `--policy.size` names: "full" or "tiny".
  static Sizes preset(std::string_view size);
  /// Takes all that the tensors' shapes show. `text.heads` must be known.
  void measure(const StoredWeights& weights);
  /// Fails if the parts do not fit together. `source` says where the sizes came from.
  void check(std::string_view source) const;

  [[nodiscard]] ActionTokens action_tokens() const {
    return {.end = vocabulary - spare_tokens, .edges = action_bins};
  }
};

/// `--policy.sizes`, which shapes a new model.
struct SizeFlags {
  std::optional<std::int64_t> depth;
  std::optional<std::int64_t> width;
  std::optional<std::int64_t> mlp_width;
  std::optional<std::int64_t> heads;
  std::optional<std::int64_t> vocabulary;
  std::optional<std::int64_t> action_bins;
  std::optional<std::int64_t> vision_depth;
  std::optional<std::int64_t> vision_width;
  std::optional<std::int64_t> image_size;
  std::optional<std::int64_t> patch_size;

  void describe(Options& options);
  void apply_to(Sizes& sizes) const;
};

}  // namespace sinew::openvla
