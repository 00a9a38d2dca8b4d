#include "policies/act/policy.h"

#include <ATen/ATen.h>

#include <algorithm>
#include <utility>

#include "base/log.h"
#include "device/transfer.h"
#include "policies/inputs.h"
#include "policies/planner.h"
#include "policies/policy_features.h"

namespace sinew::act {
namespace {

constexpr std::size_t kVectorInputs = 2;
constexpr std::int64_t kWarmUpSteps = 100;

Robot robot_of(const PolicySpec& spec) {
  const auto size_of = [&](const char* name) {
    const Feature* feature = find_feature(spec.inputs, name);
    return feature == nullptr ? 0 : feature->value_count();
  };
  return {.has_cameras = std::ranges::any_of(spec.inputs, &Feature::is_camera),
          .state_size = size_of(kState),
          .environment_size = size_of(kEnvironmentState),
          .action_size = spec.action.value_count()};
}

}  // namespace

ActPolicy::ActPolicy(PolicySpec spec, Settings settings, Processors processors)
    : spec_(std::move(spec)),
      cameras_(features_of_type(spec_.inputs, FeatureType::kVisual)),
      settings_(std::move(settings)),
      processors_(std::move(processors)),
      model_(parameters_, settings_.config.architecture, robot_of(spec_)) {
  const Config& config = settings_.config;
  for (Parameter& parameter : parameters_.all()) {
    if (!parameter.name.starts_with(kBackbonePrefix)) continue;
    parameter.group = 1;
    parameter.lr_scale = config.optimizer_lr_backbone / config.optimizer_lr;
  }
  if (config.optimizer_lr_backbone == 0) parameters_.freeze(kBackbonePrefix);
}

at::Tensor ActPolicy::on_device(const at::Tensor& tensor) const {
  return to_device(tensor, parameters_.placement().device);
}

std::vector<at::Tensor> ActPolicy::inputs_of(const Batch& batch) {
  std::vector<at::Tensor> inputs;
  for (const char* name : {kState, kEnvironmentState}) {
    const Feature* feature = find_feature(spec_.inputs, name);
    inputs.push_back(feature == nullptr
                         ? at::Tensor()
                         : processors_.normalizer.normalize(
                               name, values_of(batch, name, {feature->value_count()})));
  }
  for (const Feature& camera : cameras_) {
    inputs.push_back(checked_pictures(batch, camera.name));
    const Shape given = inputs.back().sizes().slice(1).vec();
    if (camera.shape.size() != 3 || given == camera.shape) continue;
    if (std::exchange(has_warned_of_size_, true)) continue;
    log::warn(
        "\"{}\" is {} x {}, where the policy lists {} x {}. As in LeRobot, ACT scales no picture, "
        "and is likely to do worse at a size that it was not trained on.",
        camera.name, given[0], given[1], camera.shape[0], camera.shape[1]);
  }
  return inputs;
}

at::Tensor ActPolicy::normalized_pictures(std::size_t camera, const at::Tensor& pictures) const {
  return processors_.normalizer.normalize(cameras_[camera].name,
                                          to_unit_range(on_device(pictures)));
}

Observations ActPolicy::observe(std::span<const at::Tensor> inputs, FeatureCache* cache) {
  Observations observations{.state = on_device(inputs[0]), .environment = on_device(inputs[1])};
  const std::span<const at::Tensor> pictures = inputs.subspan(kVectorInputs);
  for (std::size_t camera = 0; camera < pictures.size();) {
    if (cache != nullptr) {
      observations.features.push_back(cache->per_picture(
          pictures[camera], cameras_[camera].name, [&](const at::Tensor& new_ones) {
            return (*backbone())(normalized_pictures(camera, new_ones));
          }));
      ++camera;
      continue;
    }
    // Cameras of one size pass the backbone together, which then reads its weights once.
    std::vector<at::Tensor> alike;
    const at::IntArrayRef sizes = pictures[camera].sizes();
    for (; camera < pictures.size() && pictures[camera].sizes() == sizes; ++camera) {
      alike.push_back(normalized_pictures(camera, pictures[camera]));
    }
    const std::vector<at::Tensor> features = (*backbone())(at::cat(alike)).split(sizes[0]);
    observations.features.insert(observations.features.end(), features.begin(), features.end());
  }
  return observations;
}

at::Tensor ActPolicy::predict_first(const Batch& observations, std::span<Random> /*streams*/,
                                    std::int64_t rows) {
  TORCH_CHECK(rows > 0 && rows <= spec_.chunk_size, "a chunk has no ", rows, " rows");
  const at::NoGradGuard no_gradients;
  const at::Tensor normalized =
      graphs_.run({.device = parameters_.placement().device,
                   .has_constant_weights = parameters_.is_constant(),
                   .inputs = inputs_of(renamed(observations, spec_.rename_map)),
                   .key = {rows}},
                  [&](std::span<const at::Tensor> inputs) {
                    return model_.actions(observe(inputs, nullptr), {}, rows, {});
                  });
  return checked_actions(processors_.unnormalizer.unnormalize(kAction, normalized));
}

at::Tensor ActPolicy::loss(const Batch& samples, std::span<Random> streams) {
  TORCH_CHECK(std::ssize(streams) == samples.size(), "loss needs one stream per sample");
  const Batch batch = renamed(samples, spec_.rename_map);
  const std::int64_t size = spec_.action.value_count();
  const at::Tensor actions = on_device(processors_.normalizer.normalize(
      kAction, values_of(batch, kAction, {spec_.chunk_size, size})));
  const at::Tensor valid = on_device(batch.contains(kActionIsPad)
                                         ? values_of(batch, kActionIsPad, {spec_.chunk_size}).eq(0)
                                         : at::ones({batch.size(), spec_.chunk_size}, at::kBool));
  const Observations observations = observe(inputs_of(batch), feature_cache_.get());

  const bool is_training = at::GradMode::is_enabled() && !parameters_.is_constant();
  const Dropout dropout(is_training ? settings_.config.dropout : 0, streams);
  at::Tensor latent;
  at::Tensor divergence;
  if (is_training && model_.vae_encoder() != nullptr) {
    const Posterior posterior =
        (*model_.vae_encoder())(observations.state, actions, valid, dropout);
    const std::int64_t latent_size = settings_.config.architecture.latent_dim;
    latent = posterior.sample(on_device(given_or_normal(batch, "noise", {latent_size}, streams)));
    divergence = posterior.divergence();
  }
  const at::Tensor errors =
      (model_.actions(observations, latent, spec_.chunk_size, dropout) - actions).abs();
  const double count =
      batch.contains(kActionIsPad) ? valid_action_count(batch) : static_cast<double>(valid.numel());
  const at::Tensor l1 = (errors * valid.unsqueeze(2)).sum() / (count * static_cast<double>(size));
  return divergence.defined() ? l1 + divergence * settings_.config.kl_weight : l1;
}

void ActPolicy::cache_features(const FeatureCacheOptions& options, std::int64_t frames) {
  if (cameras_.empty()) return;
  const Architecture& sizes = settings_.config.architecture;
  Digest settings = picture_normalization(processors_.normalizer, cameras_);
  settings.add(
      fmt::format("act {} {}", sizes.vision_backbone, sizes.replace_final_stride_with_dilation));
  std::int64_t values = 0;
  for (const Feature& camera : cameras_) {
    if (const Shape& shape = camera.shape; shape.size() == 3) {
      values += backbone()->cells(shape[0]) * backbone()->cells(shape[1]) * backbone()->channels();
    }
  }
  feature_cache_ = FeatureCache::open(options, parameters_, {kBackbonePrefix}, settings);
  if (!feature_cache_) return;
  feature_cache_->announce("the backbone's output", frames * values * std::int64_t{sizeof(float)});
}

TrainingPreset ActPolicy::training_preset() const {
  const bool decays = settings_.extras.scheduler_type == "cosine";
  return {.optimizer = settings_.extras.optimizer_type,
          .lr = settings_.config.optimizer_lr,
          .weight_decay = settings_.config.optimizer_weight_decay,
          .warmup_steps = decays ? kWarmUpSteps : 0,
          .scheduler = decays ? "diffuser" : "none"};
}

WeightFile ActPolicy::weight_file() const { return WeightFile::of(parameters_); }

void ActPolicy::save_settings(const fs::path& folder, const fs::path& /*final_folder*/) const {
  settings_.write(folder);
  processors_.write(folder, spec_.inputs, spec_.action);
}

}  // namespace sinew::act
