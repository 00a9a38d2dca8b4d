#include "policies/pi05/model.h"

#include <ATen/ATen.h>

#include <numbers>

#include "base/speedups.h"

namespace sinew::pi05 {
namespace {

const LinearOptions kBoundary{.bias = true, .hidden = false};

const Parameter* declare_head(ParameterSet& parameters, const char* name, Shape shape) {
  Parameter& head = parameters.declare(name, std::move(shape), constant(0));
  head.presence = Presence::kListed;
  head.trainable = false;
  return &head;
}

/// time [S] to [S, width]. The shortest periods need double precision, so this runs on the CPU.
at::Tensor embed_time(const at::Tensor& time, const Sizes& sizes) {
  const at::Tensor fraction = at::linspace(0, 1, sizes.expert.width / 2, at::kDouble);
  const at::Tensor period =
      sizes.min_period * at::pow(sizes.max_period / sizes.min_period, fraction);
  const at::Tensor angle = at::outer(time.to(at::kDouble), 2 * std::numbers::pi / period);
  return at::cat({angle.sin(), angle.cos()}, 1).to(at::kFloat);
}

/// 1, 1 - 1/steps, ..., 1/steps.
at::Tensor sampler_times(std::int64_t steps) {
  return (1 + (at::arange(steps, at::kDouble) * (-1 / static_cast<double>(steps)))).to(at::kFloat);
}

/// A batch's prefixes as one run of tokens: each sample's pictures, then its prompt.
struct PrefixPlan {
  std::vector<std::int64_t> token_ids;
  std::vector<std::int64_t> prompt_sizes;
  std::vector<std::int64_t> starts{0};
  std::vector<std::int64_t> valid;
  /// A token's position is the number of valid ones before it, so masked ones can be left out.
  std::vector<std::int64_t> positions;
  std::vector<std::int64_t> lengths;

  void add_sample(std::int64_t picture_tokens, std::int64_t masked_tokens,
                  const std::vector<std::int64_t>& prompt, std::int64_t padding) {
    std::int64_t length = 0;
    const auto add = [&](std::int64_t count, bool is_valid) {
      valid.insert(valid.end(), count, is_valid ? 1 : 0);
      for (std::int64_t i = 0; i < count; ++i) positions.push_back(is_valid ? length++ : length);
    };
    add(picture_tokens, true);
    add(masked_tokens, false);
    add(std::ssize(prompt), true);
    add(padding, false);
    token_ids.insert(token_ids.end(), prompt.begin(), prompt.end());
    token_ids.insert(token_ids.end(), padding, 0);
    prompt_sizes.push_back(std::ssize(prompt) + padding);
    starts.push_back(std::ssize(positions));
    lengths.push_back(length);
  }

  [[nodiscard]] kernels::Sequences sequences() const {
    const bool is_all_valid = std::ranges::find(valid, 0) == valid.end();
    return {.starts = starts,
            .valid = is_all_valid ? at::Tensor() : at::tensor(valid).to(at::kBool)};
  }
};

}  // namespace

Model::Model(ParameterSet& parameters, const Sizes& sizes)
    : parameters_(&parameters),
      sizes_(sizes),
      backbone_head_(
          declare_head(parameters, kBackboneHeadName, {sizes.vocabulary, sizes.backbone.width})),
      vision_(Scope(parameters) / kVisionPrefix, sizes.vision),
      projector_(Scope(parameters) / kPaliGemmaPrefix / "model.multi_modal_projector.linear",
                 sizes.vision.width, sizes.backbone.width, {.bias = true}),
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

NamedTensors Model::checkpoint_tensors() const {
  NamedTensors tensors = parameters_->values();
  // LeRobot's loader wants both heads, and some versions take the embedding from the first.
  tensors[backbone_head_->name] = tensors.at(kEmbeddingName);
  tensors[expert_head_->name] = at::zeros({}).expand(expert_head_->shape);
  return tensors;
}

// The prefix never sees the actions, so encoding it first equals the reference's joint attention.
Model::Prefix Model::encode(const Observations& observations) const {
  at::Tensor pictures = observations.pictures;
  const std::int64_t picture_tokens = pictures.size(1) * sizes_.vision.tokens();
  const std::int64_t masked =
      enabled(Speedup::kSkipMaskedCameras) ? 0 : observations.absent_cameras;
  if (masked > 0) pictures = at::constant_pad_nd(pictures, {0, 0, 0, 0, 0, 0, 0, masked}, -1);

  PrefixPlan plan;
  for (const std::vector<std::int64_t>& prompt : observations.prompts) {
    plan.add_sample(
        picture_tokens, masked * sizes_.vision.tokens(), prompt,
        enabled(Speedup::kSkipPadding) ? 0 : observations.padded_length - std::ssize(prompt));
  }
  const std::vector<at::Tensor> seen =
      projector_(vision_(pictures.flatten(0, 1))).chunk(pictures.size(0));
  const std::vector<at::Tensor> read =
      backbone_.embed(at::tensor(plan.token_ids)).split_with_sizes(plan.prompt_sizes);
  std::vector<at::Tensor> tokens;
  for (std::size_t i = 0; i < seen.size(); ++i) tokens.insert(tokens.end(), {seen[i], read[i]});

  TokenLayout layout(plan.sequences(), at::tensor(plan.positions), sizes_.backbone.head_dim);
  return {.layers = backbone_.encode(at::cat(tokens), std::move(layout)),
          .lengths = at::tensor(plan.lengths)};
}

TokenLayout Model::lay_out_actions(const Prefix& prefix, const at::Tensor& actions) const {
  const std::int64_t count = actions.size(0);
  const std::int64_t chunk = actions.size(1);
  const at::Tensor first = prefix.lengths.repeat_interleave(count / prefix.lengths.size(0));
  return {kernels::Sequences::uniform(count, chunk),
          (first.unsqueeze(1) + at::arange(chunk)).flatten(), sizes_.expert.head_dim};
}

std::vector<Modulation> Model::modulate(const at::Tensor& time) const {
  return expert_.modulate(at::silu(time_out_(at::silu(time_in_(embed_time(time, sizes_))))));
}

const std::vector<std::vector<Modulation>>& Model::modulation_table(std::int64_t steps) {
  if (parameters_->is_constant() && std::ssize(modulation_table_) == steps)
    return modulation_table_;
  modulation_table_.assign(steps, {});
  for (const auto& [scale, shift, gate] : modulate(sampler_times(steps))) {
    for (std::int64_t step = 0; step < steps; ++step) {
      modulation_table_[step].push_back({.scale = scale.narrow(0, step, 1),
                                         .shift = shift.narrow(0, step, 1),
                                         .gate = gate.narrow(0, step, 1)});
    }
  }
  return modulation_table_;
}

at::Tensor Model::velocity(const at::Tensor& noisy_actions, TokenLayout& layout,
                           const Prefix& prefix, const std::vector<Modulation>& modulations) const {
  const at::Tensor tokens = action_in_(noisy_actions.flatten(0, 1));
  return action_out_(expert_(tokens, layout, prefix.layers, modulations)).view_as(noisy_actions);
}

at::Tensor Model::squared_errors(const Observations& observations, const at::Tensor& actions,
                                 const at::Tensor& noise, const at::Tensor& time) const {
  const at::Tensor clean = actions.repeat_interleave(noise.size(0) / actions.size(0), 0);
  const at::Tensor t = time.view({-1, 1, 1});
  const at::Tensor noisy = (t * noise) + ((1 - t) * clean);
  const Prefix prefix = encode(observations);
  TokenLayout layout = lay_out_actions(prefix, noisy);
  return (velocity(noisy, layout, prefix, modulate(time)) - (noise - clean)).square();
}

at::Tensor Model::sample(const Observations& observations, at::Tensor noise, std::int64_t steps) {
  const Prefix prefix = encode(observations);
  TokenLayout layout = lay_out_actions(prefix, noise);
  const at::Tensor times = sampler_times(steps);
  const auto* table = enabled(Speedup::kReuseTables) ? &modulation_table(steps) : nullptr;
  at::Tensor x = std::move(noise);
  for (std::int64_t step = 0; step < steps; ++step) {
    const at::Tensor v =
        table != nullptr ? velocity(x, layout, prefix, (*table)[step])
                         : velocity(x, layout, prefix, modulate(times[step].expand({x.size(0)})));
    x = x + (v * (-1 / static_cast<double>(steps)));
  }
  return x;
}

}  // namespace sinew::pi05
