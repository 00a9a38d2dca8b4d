#include "policies/pi05/model.h"

#include <ATen/ATen.h>

#include <algorithm>

#include "base/speedups.h"
#include "device/transfer.h"
#include "policies/flow.h"

namespace sinew::pi05 {
namespace {

const LinearOptions kBoundary{.bias = true, .hidden = false, .sensitive = true};

const Parameter* declare_head(ParameterSet& parameters, const char* name, Shape shape) {
  Parameter& head = parameters.declare(name, std::move(shape), constant(0));
  head.presence = Presence::kListed;
  head.trainable = head.gets_gradient = false;
  head.adaptable = Adaptable::kLinear;
  return &head;
}

}  // namespace

Model::Model(ParameterSet& parameters, const Sizes& sizes)
    : parameters_(&parameters),
      sizes_(sizes),
      backbone_head_(
          declare_head(parameters, kBackboneHeadName, {sizes.vocabulary, sizes.backbone.width})),
      vision_(Scope(parameters) / kVisionPrefix, sizes.vision),
      projector_(Scope(parameters) / kProjectorPrefix / "linear", sizes.vision.width,
                 sizes.backbone.width, {.bias = true}),
      backbone_(Scope(parameters) / kBackbonePrefix, sizes.backbone, sizes.vocabulary),

      expert_head_(
          declare_head(parameters, kExpertHeadName, {sizes.vocabulary, sizes.expert.width})),
      expert_(Scope(parameters) / kExpertPrefix, sizes.expert),
      action_in_(Scope(parameters) / "model.action_in_proj", sizes.action_dim, sizes.expert.width,
                 kBoundary),
      action_out_(Scope(parameters) / "model.action_out_proj", sizes.expert.width, sizes.action_dim,
                  kBoundary),
      time_in_(Scope(parameters) / "model.time_mlp_in", sizes.expert.width, sizes.expert.width,
               kBoundary),
      time_out_(Scope(parameters) / "model.time_mlp_out", sizes.expert.width, sizes.expert.width,
                kBoundary) {}

WeightFile Model::weight_file() const {
  WeightFile file = WeightFile::of(*parameters_);
  // LeRobot's loader wants both heads, and some versions take the embedding from the first.
  file.tensors[backbone_head_->name] = file.tensors.at(kEmbeddingName);
  file.tensors[expert_head_->name] = {.shape = expert_head_->shape};
  return file;
}

at::Tensor Model::see(const at::Tensor& pictures) const {
  return vision_(pictures).unflatten(0, {pictures.size(0), -1});
}

at::Tensor Model::connect(const at::Tensor& patches) const {
  return projector_(patches.flatten(0, 1)).to(at::kFloat).unflatten(0, {patches.size(0), -1});
}

PrefixLayout Model::lay_out(std::span<const std::vector<std::int64_t>> prompts,
                            std::span<const CameraCount> cameras,
                            std::int64_t padded_length) const {
  const std::int64_t tokens = sizes_.vision.tokens();
  PrefixBuilder builder(count_encoded(cameras) * tokens);
  std::int64_t first = 0;
  for (std::int64_t i = 0; i < std::ssize(prompts); ++i) {
    const std::int64_t valid = cameras[i].seen * tokens;
    const std::int64_t rows = cameras[i].encoded() * tokens;
    builder.add_rows(first, valid);
    builder.add_rows(first + valid, rows - valid, /*is_valid=*/false);
    first += rows;
    builder.add_prompt(prompts[i], padded_length);
    builder.end_sample();
  }
  return builder.finish(/*always_masks=*/padded_length > 0);
}

// The prefix never sees the actions, so encoding it first equals the reference's joint attention.
EncodedPrefix Model::encode(at::Tensor pictures, std::int64_t absent,
                            const PrefixLayout& layout) const {
  if (const std::int64_t masked = masked_cameras(absent); masked > 0) {
    const std::int64_t side = sizes_.vision.image_size;
    const at::Tensor black = pictures.new_full({pictures.size(0) * masked, side, side, 3}, -1);
    pictures = at::cat({pictures, connect(see(black)).unflatten(0, {-1, masked})}, 1);
  }
  const at::Tensor tokens = at::cat({pictures.flatten(0, 2), backbone_.embed(layout.token_ids)})
                                .index_select(0, layout.sources);
  return {.layers = backbone_.encode(
              tokens, TokenLayout(layout.sequences, layout.positions, sizes_.backbone.head_dim)),
          .lengths = layout.lengths};
}

TokenLayout Model::lay_out_actions(const EncodedPrefix& prefix, const at::Tensor& actions) const {
  const std::int64_t count = actions.size(0);
  const std::int64_t chunk = actions.size(1);
  const at::Tensor first = prefix.lengths.repeat_interleave(count / prefix.lengths.size(0));
  return {kernels::Sequences::uniform(count, chunk),
          (first.unsqueeze(1) + at::arange(chunk, first.options())).flatten(),
          sizes_.expert.head_dim};
}

std::vector<Modulation> Model::modulate(const at::Tensor& time) const {
  const at::Tensor waves =
      to_device(embed_time(time, sizes_.expert.width, sizes_.min_period, sizes_.max_period),
                parameters_->placement().device);
  return expert_.modulate(at::silu(time_out_(at::silu(time_in_(waves)))));
}

const std::vector<std::vector<Modulation>>& Model::modulation_table(std::int64_t steps) {
  std::vector<std::vector<Modulation>>& table = modulation_tables_[steps];
  if (parameters_->is_constant() && !table.empty()) return table;
  std::vector<std::vector<Modulation>> fresh(steps);
  for (const auto& [scale, shift, gate] : modulate(sampler_times(steps))) {
    for (std::int64_t step = 0; step < steps; ++step) {
      fresh[step].push_back({.scale = scale.narrow(0, step, 1),
                             .shift = shift.narrow(0, step, 1),
                             .gate = gate.narrow(0, step, 1)});
    }
  }
  table = std::move(fresh);
  return table;
}

at::Tensor Model::velocity(const at::Tensor& noisy_actions, TokenLayout& layout,
                           const EncodedPrefix& prefix,
                           const std::vector<Modulation>& modulations) const {
  const at::Tensor tokens = action_in_(noisy_actions.flatten(0, 1));
  return action_out_(expert_(tokens, layout, prefix.layers, modulations)).view_as(noisy_actions);
}

at::Tensor Model::squared_errors(const EncodedPrefix& prefix, const at::Tensor& actions,
                                 const at::Tensor& noise, const at::Tensor& time) const {
  const at::Tensor clean = actions.repeat_interleave(noise.size(0) / actions.size(0), 0);
  const at::Tensor t = to_device(time, noise.device()).view({-1, 1, 1});
  const at::Tensor noisy = (t * noise) + ((1 - t) * clean);
  TokenLayout layout = lay_out_actions(prefix, noisy);
  return (velocity(noisy, layout, prefix, modulate(time)) - (noise - clean)).square();
}

at::Tensor Model::sample(const EncodedPrefix& prefix, at::Tensor noise, std::int64_t steps,
                         const Guidance& guidance) {
  TokenLayout layout = lay_out_actions(prefix, noise);
  const at::Tensor times = sampler_times(steps);
  const auto* table = applies(Speedup::kReuseTables) ? &modulation_table(steps) : nullptr;
  at::Tensor x = std::move(noise);
  for (std::int64_t step = 0; step < steps; ++step) {
    const at::Tensor v =
        table != nullptr ? velocity(x, layout, prefix, (*table)[step])
                         : velocity(x, layout, prefix, modulate(times[step].expand({x.size(0)})));
    x = x + (guidance.steer(v, x, step, steps) * (-1 / static_cast<double>(steps)));
  }
  return x;
}

}  // namespace sinew::pi05
