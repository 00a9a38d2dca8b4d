#include "policies/smolvla/model.h"

#include <ATen/ATen.h>

#include <cmath>

#include "device/transfer.h"
#include "policies/flow.h"

namespace sinew::smolvla {
namespace {

const LinearOptions kProjection{.bias = true, .hidden = false, .sensitive = true};

const Parameter* declare_language_head(ParameterSet& parameters, const BackboneSizes& sizes) {
  Parameter& head =
      parameters.declare(kHeadName, {sizes.vocabulary, sizes.text.width}, constant(0));
  head.presence = Presence::kUnread;
  head.trainable = head.gets_gradient = false;
  head.adaptable = Adaptable::kLinear;
  return &head;
}

/// The scene's T tokens and then the B state tokens, as one sequence per sample.
class Interleaving {
 public:
  Interleaving(const kernels::Sequences& scene, c10::Device device) {
    std::vector<std::int64_t> order;
    sequences_.starts = {0};
    for (std::int64_t i = 0; i < scene.count(); ++i) {
      for (std::int64_t row = scene.starts[i]; row < scene.starts[i + 1]; ++row)
        order.push_back(row);
      order.push_back(scene.starts.back() + i);
      sequences_.starts.push_back(std::ssize(order));
    }
    order_ = to_device(at::tensor(order), device);
    if (scene.valid.defined())
      sequences_.valid = join(scene.valid, scene.valid.new_ones({scene.count()}));
  }

  kernels::KeyValues operator()(const kernels::KeyValues& scene,
                                const kernels::KeyValues& state) const {
    return {.keys = join(scene.keys, state.keys),
            .values = join(scene.values, state.values),
            .sequences = sequences_};
  }

 private:
  [[nodiscard]] at::Tensor join(const at::Tensor& scene, const at::Tensor& state) const {
    const at::Tensor both = at::cat({scene, state});
    return state.size(0) == 1 ? both : both.index_select(0, order_);
  }

  kernels::Sequences sequences_;
  at::Tensor order_;
};

}  // namespace

Model::Model(ParameterSet& parameters, const Sizes& sizes)
    : sizes_(sizes),
      vision_(Scope(parameters) / kVisionPrefix, sizes.backbone.vision),
      connector_(Scope(parameters) / kConnectorPrefix / "modality_projection.proj",
                 sizes.backbone.vision.width * sizes.backbone.shuffle * sizes.backbone.shuffle,
                 sizes.backbone.text.width),
      text_(Scope(parameters) / kTextPrefix, sizes.backbone.text, sizes.backbone.vocabulary,
            ((sizes.expert.depth - 1) * sizes.expert.stride) + 1),
      head_(declare_language_head(parameters, sizes.backbone)),
      expert_(Scope(parameters) / kExpertPrefix, sizes.expert),
      state_in_(Scope(parameters) / kStatePrefix, sizes.state_dim, sizes.backbone.text.width,
                kProjection),
      action_in_(Scope(parameters) / "model.action_in_proj", sizes.action_dim, sizes.expert.width,
                 kProjection),
      action_out_(Scope(parameters) / "model.action_out_proj", sizes.expert.width, sizes.action_dim,
                  kProjection),
      mix_in_(Scope(parameters) / "model.action_time_mlp_in", 2 * sizes.expert.width,
              sizes.expert.width, kProjection),
      mix_out_(Scope(parameters) / "model.action_time_mlp_out", sizes.expert.width,
               sizes.expert.width, kProjection) {}

at::Tensor Model::see(const at::Tensor& pictures) const {
  return vision_(pictures).unflatten(0, {pictures.size(0), -1});
}

at::Tensor Model::connect(const at::Tensor& patches) const {
  const std::int64_t shuffle = sizes_.backbone.shuffle;
  const std::int64_t side = sizes_.backbone.vision.grid() / shuffle;
  const at::Tensor squares =
      patches.view({-1, side, shuffle, side, shuffle, patches.size(2)}).transpose(2, 3).flatten(3);
  return connector_(squares.flatten(0, 2)).to(at::kFloat).unflatten(0, {patches.size(0), -1});
}

PrefixLayout Model::lay_out(std::span<const std::vector<std::int64_t>> prompts,
                            std::span<const CameraCount> cameras,
                            std::int64_t padded_length) const {
  const std::int64_t tokens = sizes_.backbone.picture_tokens();
  const std::int64_t marks = std::ssize(sizes_.picture_marks);
  PrefixBuilder builder(marks + (count_encoded(cameras) * tokens));
  std::int64_t next_picture = marks;
  for (std::size_t i = 0; i < prompts.size(); ++i) {
    const auto [seen, absent] = cameras[i];
    const std::int64_t encoded = cameras[i].encoded();
    for (std::int64_t camera = 0; camera < seen + absent; ++camera) {
      builder.add_rows(0, marks);
      if (camera < encoded) {
        builder.add_rows(next_picture, tokens, camera < seen);
        next_picture += tokens;
      }
      builder.add_rows(0, marks > 0 ? 1 : 0);
    }
    builder.add_prompt(prompts[i], padded_length);
    builder.end_sample();
  }
  return builder.finish(/*always_masks=*/padded_length > 0);
}

Model::Scene Model::encode(at::Tensor pictures, std::int64_t absent,
                           const PrefixLayout& layout) const {
  if (const std::int64_t masked = masked_cameras(absent); masked > 0) {
    const std::int64_t side = sizes_.backbone.vision.image_size;
    const at::Tensor black = pictures.new_full({pictures.size(0) * masked, side, side, 3}, -1);
    pictures = at::cat({pictures, connect(see(black)).unflatten(0, {-1, masked})}, 1);
  }
  const LlamaSizes& text = sizes_.backbone.text;
  at::Tensor table = at::cat({pictures.flatten(0, 2), text_.embed(layout.token_ids)}) *
                     std::sqrt(static_cast<double>(text.width));
  if (!sizes_.picture_marks.empty()) {
    const at::Tensor marks = to_device(at::tensor(sizes_.picture_marks), table.device());
    table = at::cat({text_.embed(marks), table});
  }
  return {.layers = text_.encode(table.index_select(0, layout.sources),
                                 {layout.sequences, layout.positions, text.head_dim}),
          .lengths = layout.lengths};
}

Expert::Context Model::condition(const Scene& scene, const at::Tensor& state,
                                 const at::Tensor& actions) const {
  const TokenLayout one_each(kernels::Sequences::uniform(state.size(0), 1), scene.lengths,
                             sizes_.backbone.text.head_dim);
  const auto state_layers = text_.encode(state_in_(state), one_each, scene.layers);
  const Interleaving interleave(scene.layers.front().sequences, state.device());
  std::vector<kernels::KeyValues> prefix;
  for (std::size_t i = 0; i < state_layers.size(); i += sizes_.expert.stride) {
    prefix.push_back(interleave(scene.layers[i], state_layers[i]));
  }
  return expert_.read(std::move(prefix), scene.lengths + 1, actions.size(0), actions.size(1));
}

at::Tensor Model::time_vectors(const at::Tensor& time, c10::Device device) const {
  return to_device(embed_time(time, sizes_.expert.width, sizes_.min_period, sizes_.max_period),
                   device)
      .unsqueeze(1);
}

at::Tensor Model::velocity(const at::Tensor& noisy_actions, const at::Tensor& time_vectors,
                           Expert::Context& context) const {
  const at::Tensor actions =
      action_in_(noisy_actions.flatten(0, 1)).unflatten(0, {noisy_actions.size(0), -1});
  const at::Tensor both = at::cat({actions, time_vectors.expand_as(actions)}, 2).flatten(0, 1);
  const at::Tensor tokens = mix_out_(at::silu(mix_in_(both)));
  return action_out_(expert_(tokens, context)).view_as(noisy_actions);
}

at::Tensor Model::squared_errors(const Scene& scene, const at::Tensor& state,
                                 const at::Tensor& actions, const at::Tensor& noise,
                                 const at::Tensor& time) const {
  const at::Tensor clean = actions.repeat_interleave(noise.size(0) / actions.size(0), 0);
  const at::Tensor t = to_device(time, noise.device()).view({-1, 1, 1});
  const at::Tensor noisy = (t * noise) + ((1 - t) * clean);
  Expert::Context context = condition(scene, state, noisy);
  return (velocity(noisy, time_vectors(time, noise.device()), context) - (noise - clean)).square();
}

at::Tensor Model::sample(const Scene& scene, const at::Tensor& state, at::Tensor noise,
                         std::int64_t steps, const Guidance& guidance) const {
  Expert::Context context = condition(scene, state, noise);
  const at::Tensor times = time_vectors(sampler_times(steps), noise.device());
  at::Tensor x = std::move(noise);
  for (std::int64_t step = 0; step < steps; ++step) {
    const at::Tensor v = velocity(x, times[step], context);
    x = x + (guidance.steer(v, x, step, steps) * (-1 / static_cast<double>(steps)));
  }
  return x;
}

}  // namespace sinew::smolvla
