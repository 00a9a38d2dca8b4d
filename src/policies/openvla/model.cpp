#include "policies/openvla/model.h"

#include <ATen/ATen.h>

#include "kernels/activation.h"
#include "kernels/decoder_attention.h"

namespace sinew::openvla {
namespace {

std::array<Linear, 3> make_projector(const Scope& scope, const Sizes& sizes) {
  const std::int64_t features = sizes.towers[0].width + sizes.towers[1].width;
  const std::int64_t width = sizes.text.width;
  const LinearOptions biased{.bias = true};
  return {Linear(scope / "fc1", features, 4 * features, biased),
          Linear(scope / "fc2", 4 * features, width, biased),
          Linear(scope / "fc3", width, width, biased)};
}

}  // namespace

Model::Model(ParameterSet& parameters, const Sizes& sizes)
    : parameters_(&parameters),
      towers_{Vit(Scope(parameters) / kTowerPrefixes[0], sizes.towers[0]),
              Vit(Scope(parameters) / kTowerPrefixes[1], sizes.towers[1])},
      projector_(make_projector(Scope(parameters) / "projector", sizes)),
      llama_(Scope(parameters) / kTextPrefix, sizes.text, sizes.vocabulary, sizes.rope_base),
      language_head_(Scope(parameters).unread_if(sizes.head_actions > 0) / kLanguageHead,
                     sizes.text.width, sizes.vocabulary, {.hidden = false}) {
  if (sizes.head_actions > 0) {
    parameters.cut_off(kLanguageHead);
    action_head_.emplace(Scope(parameters) / kActionHead / "model", sizes.head_actions,
                         sizes.text.width);
  }
  if (sizes.state_size > 0) {
    state_projector_.emplace(Scope(parameters) / kStateProjector, sizes.state_size,
                             sizes.text.width);
  }
}

at::Tensor Model::patch_tokens(const Scene& scene) const {
  const at::Tensor features =
      at::cat({towers_[0](scene.pictures[0]), towers_[1](scene.pictures[1])}, 1);
  return projector_[2](kernels::gelu(projector_[1](kernels::gelu(projector_[0](features)))));
}

at::Tensor Model::embed(const Scene& scene, const PrefixLayout& layout) const {
  std::vector<at::Tensor> rows{patch_tokens(scene).to(at::kFloat)};
  if (state_projector_) rows.push_back((*state_projector_)(scene.state).to(at::kFloat));
  rows.push_back(rows.front().new_zeros({1, rows.front().size(1)}));
  rows.push_back(llama_.embed(layout.token_ids));
  return at::cat(rows).index_select(0, layout.sources);
}

at::Tensor Model::logits(const at::Tensor& states) const {
  return language_head_(states).to(at::kFloat);
}

at::Tensor Model::final_states(const Scene& scene, const Sequence& sequence,
                               const LlamaDecoder::Attend& attend) const {
  const PrefixLayout& layout = sequence.layout;
  return llama_(embed(scene, layout), {layout.sequences, layout.positions, sequence.read_rows},
                attend);
}

at::Tensor Model::next_token_logits(const Scene& scene, const Sequence& sequence) const {
  return logits(final_states(scene, sequence,
                             [](std::size_t /*layer*/, const auto& queries, const auto& keys) {
                               return kernels::decoder_attention(queries, keys);
                             }));
}

at::Tensor Model::action_chunks(const Scene& scene, const Sequence& sequence) const {
  TORCH_CHECK(action_head_.has_value(), "only OFT has an action head");
  return (*action_head_)(final_states(
      scene, sequence, [](std::size_t /*layer*/, const auto& queries, const auto& keys) {
        return kernels::attention(queries, keys);
      }));
}

}  // namespace sinew::openvla
