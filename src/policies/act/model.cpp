#include "policies/act/model.h"

#include <ATen/ATen.h>

#include <numbers>

#include "device/transfer.h"

namespace sinew::act {
namespace {

constexpr double kLongestWave = 10000;

/// places [N] to [N, width]: sines at even indices, and cosines at odd ones.
at::Tensor sinusoids(const at::Tensor& places, std::int64_t width) {
  const at::Tensor exponents = at::arange(0, width, 2, places.options()) / width;
  const at::Tensor angles = places.unsqueeze(1) / at::pow(kLongestWave, exponents);
  return at::stack({angles.sin(), angles.cos()}, 2).flatten(1).narrow(1, 0, width);
}

/// [rows * columns, width], on the CPU. The first half tells the row, and the second the column.
at::Tensor grid_positions(std::int64_t rows, std::int64_t columns, std::int64_t width) {
  const auto along = [&](std::int64_t count) {
    const at::Tensor numbers = at::arange(1, count + 1, at::kFloat);
    return sinusoids(numbers / (numbers[-1] + 1e-6) * (2 * std::numbers::pi), width / 2);
  };
  return at::cat({along(rows).repeat_interleave(columns, 0), along(columns).repeat({rows, 1})}, 1);
}

void fill_sequence_positions(const at::Tensor& table, Random& /*random*/) {
  table.copy_(sinusoids(at::arange(table.size(1), at::kDouble), table.size(2)));
}

const Parameter* declare_embedding(const Scope& scope, std::int64_t count, std::int64_t width) {
  return &scope.declare("weight", {count, width}, spread(1));
}

Linear plain_linear(const Scope& scope, std::int64_t inputs, std::int64_t outputs) {
  return {scope, inputs, outputs, default_linear(inputs)};
}

std::optional<Linear> linear_if_any(const Scope& scope, std::int64_t inputs, std::int64_t outputs) {
  if (inputs == 0) return std::nullopt;
  return plain_linear(scope, inputs, outputs);
}

std::optional<VaeEncoder> vae_if_any(const Scope& scope, const Architecture& sizes,
                                     const Robot& robot) {
  if (!sizes.use_vae) return std::nullopt;
  return VaeEncoder(scope, sizes, robot);
}

std::optional<ResNet> backbone_if_any(const Scope& scope, const Architecture& sizes,
                                      const Robot& robot) {
  if (!robot.has_cameras) return std::nullopt;
  return ResNet(scope, {.architecture = sizes.vision_backbone,
                        .norm = ResNetNorm::kFrozenBatch,
                        .dilate_last_stage = sizes.replace_final_stride_with_dilation});
}

/// Stored as a 1 x 1 convolution.
std::optional<Linear> feature_projection_of(const Scope& scope,
                                            const std::optional<ResNet>& backbone,
                                            std::int64_t width) {
  if (!backbone) return std::nullopt;
  return Linear({{.scope = scope, .size = width}}, {backbone->channels(), 1, 1},
                default_linear(backbone->channels()));
}

}  // namespace

at::Tensor Posterior::sample(const at::Tensor& noise) const {
  return mean + (log_variance / 2).exp() * noise;
}

at::Tensor Posterior::divergence() const {
  return (-0.5 * (1 + log_variance - mean.square() - log_variance.exp())).sum(1).mean();
}

VaeEncoder::VaeEncoder(const Scope& scope, const Architecture& sizes, const Robot& robot)
    : encoder_(scope / "vae_encoder", sizes, sizes.n_vae_encoder_layers, Start::kDefault),
      class_token_(declare_embedding(scope / "vae_encoder_cls_embed", 1, sizes.dim_model)),
      state_projection_(linear_if_any(scope / "vae_encoder_robot_state_input_proj",
                                      robot.state_size, sizes.dim_model)),
      action_projection_(plain_linear(scope / "vae_encoder_action_input_proj", robot.action_size,
                                      sizes.dim_model)),
      output_(plain_linear(scope / "vae_encoder_latent_output_proj", sizes.dim_model,
                           2 * sizes.latent_dim)),
      positions_(&scope.declare_buffer(
          "vae_encoder_pos_enc",
          {1, sizes.chunk_size + (state_projection_ ? 2 : 1), sizes.dim_model},
          fill_sequence_positions)) {
  // Only now, as a layer that is declared unread could not be run in training either.
  for (Parameter& parameter : scope.set().all()) {
    if (parameter.name.starts_with(scope.prefix() + "vae_encoder")) {
      parameter.presence = Presence::kUnread;
    }
  }
}

Posterior VaeEncoder::operator()(const at::Tensor& state, const at::Tensor& actions,
                                 const at::Tensor& valid, const Dropout& dropout) const {
  std::vector<at::Tensor> tokens{class_token_->value.expand({actions.size(0), 1, -1})};
  if (state_projection_) tokens.push_back((*state_projection_)(state).unsqueeze(1));
  const at::Tensor all_valid =
      at::cat({valid.new_ones({valid.size(0), std::ssize(tokens)}), valid}, 1);
  tokens.push_back(project(action_projection_, actions));
  const at::Tensor summary =
      encoder_(at::cat(tokens, 1), positions_->value[0], all_valid, 1, dropout);
  const std::vector<at::Tensor> halves = output_(summary.squeeze(1)).chunk(2, 1);
  return {.mean = halves[0], .log_variance = halves[1]};
}

Model::Model(const Scope& scope, const Architecture& sizes, const Robot& robot)
    : latent_size_(sizes.latent_dim),
      vae_(vae_if_any(scope, sizes, robot)),
      backbone_(backbone_if_any(scope / "backbone", sizes, robot)),
      encoder_(scope / "encoder", sizes, sizes.n_encoder_layers, Start::kGlorot),
      decoder_(scope / "decoder", sizes),
      state_projection_(linear_if_any(scope / "encoder_robot_state_input_proj", robot.state_size,
                                      sizes.dim_model)),
      environment_projection_(linear_if_any(scope / "encoder_env_state_input_proj",
                                            robot.environment_size, sizes.dim_model)),
      latent_projection_(
          plain_linear(scope / "encoder_latent_input_proj", sizes.latent_dim, sizes.dim_model)),
      feature_projection_(
          feature_projection_of(scope / "encoder_img_feat_input_proj", backbone_, sizes.dim_model)),
      vector_positions_(declare_embedding(
          scope / "encoder_1d_feature_pos_embed",
          1 + (state_projection_ ? 1 : 0) + (environment_projection_ ? 1 : 0), sizes.dim_model)),
      chunk_positions_(
          declare_embedding(scope / "decoder_pos_embed", sizes.chunk_size, sizes.dim_model)),
      head_(plain_linear(scope / "action_head", sizes.dim_model, robot.action_size)) {}

Memory Model::encode(const Observations& observations, const at::Tensor& latent,
                     const Dropout& dropout) const {
  const at::Tensor& any = observations.any();
  std::vector<at::Tensor> vectors{
      latent_projection_(latent.defined() ? latent : any.new_zeros({any.size(0), latent_size_}))};
  if (state_projection_) vectors.push_back((*state_projection_)(observations.state));
  if (environment_projection_) {
    vectors.push_back((*environment_projection_)(observations.environment));
  }
  std::vector<at::Tensor> tokens{at::stack(vectors, 1)};
  std::vector<at::Tensor> places{vector_positions_->value};
  for (const at::Tensor& features : observations.features) {
    tokens.push_back(project(*feature_projection_, features.flatten(1, 2)));
    places.push_back(to_device(
        grid_positions(features.size(1), features.size(2), places[0].size(1)), any.device()));
  }
  const at::Tensor positions = at::cat(places);
  const at::Tensor encoded =
      encoder_(at::cat(tokens, 1), positions, {}, positions.size(0), dropout);
  return {.placed = encoded + positions, .tokens = encoded};
}

at::Tensor Model::actions(const Observations& observations, const at::Tensor& latent,
                          std::int64_t rows, const Dropout& dropout) const {
  const Memory memory = encode(observations, latent, dropout);
  return project(head_, decoder_(chunk_positions_->value, memory, rows, dropout));
}

}  // namespace sinew::act
