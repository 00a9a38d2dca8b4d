#pragma once

#include <ATen/core/Tensor.h>

#include <cstdint>
#include <span>
#include <string_view>
#include <vector>

#include "layers/siglip.h"
#include "policies/prefix.h"
#include "policies/real_time.h"
#include "policies/smolvla/expert.h"

// B is the batch size, C the chunk size, A the padded action size and W the backbone's width.
namespace sinew::smolvla {

inline constexpr std::string_view kVlmPrefix = "model.vlm_with_expert.vlm";
inline constexpr std::string_view kVisionPrefix = "model.vlm_with_expert.vlm.model.vision_model";
inline constexpr std::string_view kConnectorPrefix = "model.vlm_with_expert.vlm.model.connector";
inline constexpr std::string_view kTextPrefix = "model.vlm_with_expert.vlm.model.text_model";
inline constexpr std::string_view kExpertPrefix = "model.vlm_with_expert.lm_expert";
inline constexpr std::string_view kStatePrefix = "model.state_proj";
/// The language head, which the reference stores and never evaluates.
inline constexpr const char* kHeadName = "model.vlm_with_expert.vlm.lm_head.weight";

/// The defaults are SmolVLM2-500M's.
struct BackboneSizes {
  SiglipSizes vision{.image_size = 512,
                     .patch_size = 16,
                     .width = 768,
                     .depth = 12,
                     .mlp_width = 3072,
                     .heads = 12,
                     .position_grid = 32};
  /// The side of the squares of patches that become one token.
  std::int64_t shuffle = 4;
  LlamaSizes text{
      {.width = 960, .depth = 32, .mlp_width = 2560, .head_dim = 64, .heads = 15, .kv_heads = 5}};
  std::int64_t vocabulary = 49280;

  [[nodiscard]] std::int64_t picture_tokens() const {
    return vision.tokens() / (shuffle * shuffle);
  }
};

struct Sizes {
  BackboneSizes backbone;
  ExpertSizes expert;
  std::int64_t state_dim = 32;
  std::int64_t action_dim = 32;
  /// The range of the periods in the flow time's embedding.
  double min_period = 4e-3;
  double max_period = 4;
  /// Empty, or the two tokens that go before each picture. The first also follows it.
  std::vector<std::int64_t> picture_marks;
};

/// SmolVLA (Shukor et al., 2025). The first layers of SmolVLM2 encode pictures and text into a
/// scene, and then the state. An action expert attends to both, and predicts the flow from noise to
/// a chunk of actions.
///
/// The scene sees neither the state nor the actions, so encoding it first equals the reference's
/// joint attention. Under a frozen backbone no gradient then passes through it.
class Model {
 public:
  using Scene = EncodedPrefix;

  Model(ParameterSet& parameters, const Sizes& sizes);

  /// Pictures [N, size, size, 3] in -1..1 to patches [N, patches, vision width].
  [[nodiscard]] at::Tensor see(const at::Tensor& pictures) const;
  /// Those patches to tokens [N, tokens, W].
  [[nodiscard]] at::Tensor connect(const at::Tensor& patches) const;

  /// For each sample's cameras. Prompts are padded to `padded_length`.
  [[nodiscard]] PrefixLayout lay_out(std::span<const std::vector<std::int64_t>> prompts,
                                     std::span<const CameraCount> cameras,
                                     std::int64_t padded_length) const;
  /// `pictures` holds the tokens [B, seen, tokens, W].
  [[nodiscard]] Scene encode(at::Tensor pictures, std::int64_t absent,
                             const PrefixLayout& layout) const;

  /// The flow-matching loss's squared errors [B * D, C, A], for the normalised and padded `state`
  /// [B, S] and `actions` [B, C, A], and D draws per sample of `noise` [B * D, C, A] and `time`
  /// [B * D]. Only `time` is on the CPU.
  [[nodiscard]] at::Tensor squared_errors(const Scene& scene, const at::Tensor& state,
                                          const at::Tensor& actions, const at::Tensor& noise,
                                          const at::Tensor& time) const;

  /// Integrates the flow from `noise` [B, rows, A] to actions, in Euler steps. No row depends on a
  /// later one, so the first rows of a chunk can be sampled alone.
  [[nodiscard]] at::Tensor sample(const Scene& scene, const at::Tensor& state, at::Tensor noise,
                                  std::int64_t steps, const Guidance& guidance) const;

 private:
  [[nodiscard]] Expert::Context condition(const Scene& scene, const at::Tensor& state,
                                          const at::Tensor& actions) const;
  [[nodiscard]] at::Tensor time_vectors(const at::Tensor& time, c10::Device device) const;
  [[nodiscard]] at::Tensor velocity(const at::Tensor& noisy_actions, const at::Tensor& time_vectors,
                                    Expert::Context& context) const;

  Sizes sizes_;
  Siglip vision_;
  Linear connector_;
  LlamaEncoder text_;
  const Parameter* head_;
  Expert expert_;
  Linear state_in_;
  Linear action_in_;
  Linear action_out_;
  Linear mix_in_;
  Linear mix_out_;
};

}  // namespace sinew::smolvla
