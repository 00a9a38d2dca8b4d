#pragma once

#include <ATen/core/Tensor.h>

#include <array>
#include <optional>

#include "layers/llama.h"
#include "layers/vit.h"
#include "policies/openvla/oft.h"
#include "policies/openvla/sequence.h"
#include "policies/openvla/sizes.h"

// OpenVLA (Kim et al., 2024). B counts samples, T their packed tokens, R the tokens that are read,
// and W is Llama's width.
namespace sinew::openvla {

/// What the robot perceives, on the device.
struct Scene {
  /// For each tower, normalised its way: [B * cameras, size, size, 3], sample after sample.
  std::array<at::Tensor, 2> pictures;
  /// Normalised, [B, S]. Undefined for a model that takes none.
  at::Tensor state;
};

class Model {
 public:
  Model(ParameterSet& parameters, const Sizes& sizes);

  /// Llama's input, [T, W].
  [[nodiscard]] at::Tensor embed(const Scene& scene, const PrefixLayout& layout) const;
  [[nodiscard]] const Placement& placement() const { return parameters_->placement(); }
  [[nodiscard]] const LlamaDecoder& llama() const { return llama_; }
  /// Final states [R, W] to float32 [R, vocabulary].
  [[nodiscard]] at::Tensor logits(const at::Tensor& states) const;

  /// With causal attention: the logits of the token after each row that is read.
  [[nodiscard]] at::Tensor next_token_logits(const Scene& scene, const Sequence& sequence) const;
  /// OFT, where every token sees every other: normalised actions [B * chunk, A].
  [[nodiscard]] at::Tensor action_chunks(const Scene& scene, const Sequence& sequence) const;

 private:
  [[nodiscard]] at::Tensor patch_tokens(const Scene& scene) const;
  [[nodiscard]] at::Tensor final_states(const Scene& scene, const Sequence& sequence,
                                        const LlamaDecoder::Attend& attend) const;

  const ParameterSet* parameters_;
  std::array<Vit, 2> towers_;
  std::array<Linear, 3> projector_;
  LlamaDecoder llama_;
  Linear language_head_;
  std::optional<ActionHead> action_head_;
  std::optional<StateProjector> state_projector_;
};

}  // namespace sinew::openvla
