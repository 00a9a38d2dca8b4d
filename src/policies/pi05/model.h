#pragma once

#include <ATen/core/Tensor.h>

#include <cstdint>
#include <map>
#include <span>
#include <string_view>
#include <vector>

#include "layers/gemma.h"
#include "layers/siglip.h"
#include "policies/prefix.h"
#include "policies/real_time.h"
#include "policies/weight_file.h"

// B is the batch size, C the chunk size, and A the padded action size.
namespace sinew::pi05 {

inline constexpr std::string_view kVisionPrefix =
    "model.paligemma_with_expert.paligemma.model.vision_tower.vision_model";
inline constexpr std::string_view kPaliGemmaPrefix = "model.paligemma_with_expert.paligemma";
inline constexpr std::string_view kProjectorPrefix =
    "model.paligemma_with_expert.paligemma.model.multi_modal_projector";
inline constexpr std::string_view kBackbonePrefix =
    "model.paligemma_with_expert.paligemma.model.language_model";
inline constexpr std::string_view kExpertPrefix = "model.paligemma_with_expert.gemma_expert.model";
inline constexpr const char* kEmbeddingName =
    "model.paligemma_with_expert.paligemma.model.language_model.embed_tokens.weight";
/// Language heads, which the reference stores and never evaluates.
inline constexpr const char* kBackboneHeadName =
    "model.paligemma_with_expert.paligemma.lm_head.weight";
inline constexpr const char* kExpertHeadName =
    "model.paligemma_with_expert.gemma_expert.lm_head.weight";

/// The defaults are the published model's. Both Gemma stacks have the same depth and heads.
struct Sizes {
  SiglipSizes vision;
  GemmaSizes backbone{.width = 2048, .depth = 18, .mlp_width = 16384};
  GemmaSizes expert{.width = 1024, .depth = 18, .mlp_width = 4096};
  std::int64_t vocabulary = 257152;
  std::int64_t action_dim = 32;
  /// The range of the periods in the flow time's embedding.
  double min_period = 4e-3;
  double max_period = 4;
};

/// pi0.5 (Physical Intelligence, 2025). PaliGemma encodes pictures and text into a prefix. A
/// smaller Gemma, the action expert, attends to it and predicts the flow from noise to a chunk of
/// actions.
class Model {
 public:
  Model(ParameterSet& parameters, const Sizes& sizes);

  /// Pictures [N, size, size, 3] in -1..1 to patches [N, patches, vision width].
  [[nodiscard]] at::Tensor see(const at::Tensor& pictures) const;
  /// Those patches to tokens [N, patches, width].
  [[nodiscard]] at::Tensor connect(const at::Tensor& patches) const;
  /// For each sample's cameras. Prompts are padded to `padded_length`.
  [[nodiscard]] PrefixLayout lay_out(std::span<const std::vector<std::int64_t>> prompts,
                                     std::span<const CameraCount> cameras,
                                     std::int64_t padded_length) const;
  /// `pictures` holds the tokens [B, seen, patches, width].
  [[nodiscard]] EncodedPrefix encode(at::Tensor pictures, std::int64_t absent,
                                     const PrefixLayout& layout) const;

  /// The flow-matching loss's squared errors [B * D, C, A], for normalised `actions` [B, C, A] and
  /// D draws per sample of `noise` [B * D, C, A] and `time` [B * D], which alone is on the CPU.
  [[nodiscard]] at::Tensor squared_errors(const EncodedPrefix& prefix, const at::Tensor& actions,
                                          const at::Tensor& noise, const at::Tensor& time) const;

  /// Integrates the flow from `noise` [B, C, A] at time 1 to actions at time 0, in Euler steps.
  at::Tensor sample(const EncodedPrefix& prefix, at::Tensor noise, std::int64_t steps,
                    const Guidance& guidance);

  /// The tensors of model.safetensors.
  [[nodiscard]] WeightFile weight_file() const;

 private:
  [[nodiscard]] TokenLayout lay_out_actions(const EncodedPrefix& prefix,
                                            const at::Tensor& actions) const;
  [[nodiscard]] std::vector<Modulation> modulate(const at::Tensor& time) const;
  const std::vector<std::vector<Modulation>>& modulation_table(std::int64_t steps);
  [[nodiscard]] at::Tensor velocity(const at::Tensor& noisy_actions, TokenLayout& layout,
                                    const EncodedPrefix& prefix,
                                    const std::vector<Modulation>& modulations) const;

  const ParameterSet* parameters_;
  Sizes sizes_;
  const Parameter* backbone_head_;
  Siglip vision_;
  Linear projector_;
  GemmaEncoder backbone_;
  const Parameter* expert_head_;
  AdaptiveGemma expert_;
  Linear action_in_;
  Linear action_out_;
  Linear time_in_;
  Linear time_out_;
  /// By the number of sampler steps, and by step. Graphs read them, so they are never dropped.
  std::map<std::int64_t, std::vector<std::vector<Modulation>>> modulation_tables_;
};

}  // namespace sinew::pi05
