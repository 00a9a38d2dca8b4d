#include "policies/diffusion/policy.h"

#include <ATen/ATen.h>

#include <algorithm>
#include <utility>

#include "base/log.h"
#include "base/speedups.h"
#include "device/transfer.h"
#include "policies/inputs.h"
#include "policies/policy_features.h"

namespace sinew::diffusion {
namespace {

Features in_condition_order(const Features& inputs) {
  Features ordered;
  for (const auto type : {FeatureType::kState, FeatureType::kVisual, FeatureType::kEnvironment}) {
    for (const Feature& feature : features_of_type(inputs, type)) ordered.push_back(feature);
  }
  return ordered;
}

std::deque<CameraEncoder> declare_encoders(const Scope& scope, const EncoderConfig& config,
                                           const Features& inputs) {
  const bool is_separate = config.use_separate_rgb_encoder_per_camera;
  std::deque<CameraEncoder> encoders;
  for (const Feature& camera : features_of_type(inputs, FeatureType::kVisual)) {
    if (!is_separate && !encoders.empty()) break;
    encoders.emplace_back(is_separate ? scope / std::ssize(encoders) : scope, config,
                          PictureSize{camera.shape[0], camera.shape[1]});
  }
  return encoders;
}

std::int64_t frame_width(const Features& inputs, const std::deque<CameraEncoder>& encoders) {
  std::int64_t width = 0;
  for (const Feature& input : inputs) {
    width += input.is_camera() ? encoders.front().width() : input.value_count();
  }
  return width;
}

/// The pictures `name` as [B, steps, height, width, 3]. A history of one frame needs no axis.
at::Tensor picture_history(const Batch& batch, const std::string& name, std::int64_t steps) {
  at::Tensor given = batch.at(name);
  if (steps == 1 && given.dim() == 4) given = given.unsqueeze(1);
  if (given.dim() != 5 || given.size(0) != batch.size() || given.size(1) != steps ||
      given.size(4) != 3) {
    fail(
        "\"{}\" has the shape {}. Pictures must be [{}, {}, height, width, 3]: the latest frames, "
        "oldest first, with channels last.",
        name, batch.at(name).sizes().vec(), batch.size(), steps);
  }
  const Batch frames{.tensors = {{name, given.flatten(0, 1)}},
                     .task = std::vector<std::string>(batch.size() * steps)};
  return checked_pictures(frames, name).unflatten(0, {-1, steps});
}

at::Tensor vector_history(const Batch& batch, const Feature& feature, std::int64_t steps) {
  const std::int64_t size = feature.value_count();
  if (steps == 1 && batch.at(feature.name).dim() <= 2) {
    return values_of(batch, feature.name, {size}).unsqueeze(1);
  }
  return values_of(batch, feature.name, {steps, size});
}

}  // namespace

DiffusionPolicy::DiffusionPolicy(PolicySpec spec, Config config, Processors processors)
    : spec_(std::move(spec)),
      config_(std::move(config)),
      processors_(std::move(processors)),
      observed_(in_condition_order(spec_.inputs)),
      encoders_(declare_encoders(Scope(parameters_) / "diffusion.rgb_encoder", config_.encoder,
                                 observed_)),
      unet_(Scope(parameters_) / "diffusion.unet", config_.unet, spec_.action.value_count(),
            config_.n_obs_steps * frame_width(observed_, encoders_)),
      schedule_(config_.noise) {}

std::vector<at::Tensor> DiffusionPolicy::observe(const Batch& batch) {
  std::vector<at::Tensor> observed;
  for (const Feature& feature : observed_) {
    if (!feature.is_camera()) {
      observed.push_back(processors_.normalizer.normalize(
          feature.name, vector_history(batch, feature, config_.n_obs_steps)));
      continue;
    }
    observed.push_back(picture_history(batch, feature.name, config_.n_obs_steps));
    const PictureSize size{observed.back().size(2), observed.back().size(3)};
    if (!encoders_.front().takes(size) && !std::exchange(has_warned_of_size_, true)) {
      log::warn(
          "\"{}\" is {}x{}, which LeRobot would refuse. It is scaled to the {}x{} that the "
          "policy was trained on.",
          feature.name, size[0], size[1], feature.shape[0], feature.shape[1]);
    }
  }
  return observed;
}

at::Tensor DiffusionPolicy::encode(std::span<const at::Tensor> observed,
                                   std::span<Random> streams) const {
  const bool training = !streams.empty();
  std::vector<at::Tensor> parts(observed.begin(), observed.end());
  std::vector<at::Tensor> pictures;
  for (std::size_t i = 0; i < parts.size(); ++i) {
    if (!observed_[i].is_camera()) continue;
    const at::Tensor normalized =
        processors_.normalizer.normalize(observed_[i].name, to_unit_range(parts[i]));
    pictures.push_back(encoders_.front().frame(normalized, streams).flatten(0, 1));
  }
  std::vector<at::Tensor> encoded;
  const auto is_like_first = [&](const at::Tensor& other) {
    return other.is_same_size(pictures[0]);
  };
  if (encoders_.size() == 1 && pictures.size() > 1 &&
      std::ranges::all_of(pictures, is_like_first)) {
    encoded = encoders_.front()(at::cat(pictures), training).chunk(std::ssize(pictures));
  }
  for (std::size_t i = encoded.size(); i < pictures.size(); ++i) {
    encoded.push_back(encoders_[i % encoders_.size()](pictures[i], training));
  }
  // The cameras follow the state.
  for (std::size_t i = 0; i < encoded.size(); ++i) {
    parts[1 + i] = encoded[i].unflatten(0, {-1, config_.n_obs_steps});
  }
  return at::cat(parts, 2).flatten(1);
}

at::Tensor DiffusionPolicy::sample(const at::Tensor& condition, const at::Tensor& noise,
                                   const at::Tensor& step_noise) const {
  const at::Tensor& levels = schedule_.sampler_levels();
  const bool uses_table = applies(Speedup::kReuseTables);
  const ModulationTable table =
      uses_table ? unet_.modulation_table(levels, condition) : ModulationTable{};
  at::Tensor x = noise;
  for (std::int64_t step = 0; step < levels.size(0); ++step) {
    const Modulations modulations =
        uses_table ? table.at(step) : unet_.modulations(levels[step].expand(x.size(0)), condition);
    x = schedule_.denoise(
        step, x, unet_(x, modulations),
        step < schedule_.noisy_steps() ? step_noise.select(1, step) : at::Tensor());
  }
  return x.narrow(1, config_.n_obs_steps - 1, config_.n_action_steps);
}

at::Tensor DiffusionPolicy::predict(const Batch& observations, std::span<Random> streams) {
  TORCH_CHECK(std::ssize(streams) == observations.size(), "predict needs one stream per sample");
  const at::NoGradGuard no_gradients;
  const Batch batch = renamed(observations, spec_.rename_map);
  const std::int64_t size = spec_.action.value_count();
  std::vector<at::Tensor> inputs{given_or_normal(batch, "noise", {config_.horizon, size}, streams),
                                 at::Tensor()};
  if (const std::int64_t steps = schedule_.noisy_steps(); steps > 0) {
    inputs[1] = given_or_normal(batch, "step_noise", {steps, config_.horizon, size}, streams);
  }
  for (at::Tensor& observed : observe(batch)) inputs.push_back(std::move(observed));

  const at::Tensor normalized =
      graphs_.run({.device = parameters_.placement().device,
                   .has_constant_weights = parameters_.is_constant(),
                   .inputs = std::move(inputs)},
                  [this](std::span<const at::Tensor> in) {
                    return sample(encode(in.subspan(2), {}), in[0], in[1]);
                  });
  return checked_actions(processors_.unnormalizer.unnormalize(kAction, normalized));
}

at::Tensor DiffusionPolicy::levels_for(const Batch& batch, std::span<Random> streams) const {
  const std::int64_t count = config_.noise.num_train_timesteps;
  if (batch.contains("time")) {
    const at::Tensor given = values_of(batch, "time", {});
    if (!given.equal(given.round().clamp(0, count - 1))) {
      fail("\"time\" must hold this policy's levels of noise: integers from 0 to {}.", count - 1);
    }
    return given.to(at::kLong);
  }
  std::vector<std::int64_t> levels;
  levels.reserve(streams.size());
  for (Random& stream : streams) levels.push_back(stream.below(count));
  return at::tensor(levels);
}

at::Tensor DiffusionPolicy::loss(const Batch& samples, std::span<Random> streams) {
  TORCH_CHECK(std::ssize(streams) == samples.size(), "loss needs one stream per sample");
  const Batch batch = renamed(samples, spec_.rename_map);
  const c10::Device device = parameters_.placement().device;
  const Shape shape{config_.horizon, spec_.action.value_count()};
  const at::Tensor clean =
      processors_.normalizer.normalize(kAction, values_of(batch, kAction, shape));
  const at::Tensor noise = given_or_normal(batch, "noise", shape, streams);
  const at::Tensor levels = levels_for(batch, streams);
  std::vector<at::Tensor> observed = observe(batch);
  for (at::Tensor& tensor : observed) tensor = to_device(tensor, device);

  const at::Tensor condition =
      encode(observed, at::GradMode::is_enabled() ? streams : std::span<Random>());
  const at::Tensor prediction = unet_(to_device(schedule_.add_noise(clean, noise, levels), device),
                                      unet_.modulations(levels, condition));
  const at::Tensor& target = config_.noise.prediction_type == "epsilon" ? noise : clean;
  const at::Tensor errors = (prediction - to_device(target, device)).square();
  if (!config_.do_mask_loss_for_padding || !batch.contains(kActionIsPad)) return errors.mean();
  return mean_within_episodes(errors.mean(2), batch);
}

WeightFile DiffusionPolicy::weight_file() const { return WeightFile::of(parameters_); }

void DiffusionPolicy::save_settings(const fs::path& folder,
                                    const fs::path& /*final_folder*/) const {
  Config saved = config_;
  std::optional<std::string>& start = saved.encoder.pretrained_backbone_weights;
  start = saved.encoder.use_group_norm ? std::nullopt : backbone_weights_for_lerobot(start);
  write_config(folder, "diffusion", [&](Options& options) { saved.describe(options); });
  processors_.write(folder, spec_.inputs, spec_.action);
}

}  // namespace sinew::diffusion
