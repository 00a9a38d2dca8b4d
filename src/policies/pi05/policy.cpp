#include "policies/pi05/policy.h"

#include <ATen/ATen.h>

#include <algorithm>

#include "base/log.h"
#include "formats/safetensors.h"
#include "policies/inputs.h"
#include "policies/pi05/prompt.h"
#include "policies/policy_features.h"

namespace sinew::pi05 {

Pi05Policy::Pi05Policy(PolicySpec spec, Settings settings, Processors processors,
                       Tokenizer tokenizer)
    : spec_(std::move(spec)),
      settings_(std::move(settings)),
      processors_(std::move(processors)),
      tokenizer_(std::move(tokenizer)),
      model_(parameters_, settings_.sizes) {
  if (settings_.config.freeze_vision_encoder) parameters_.freeze(kVisionPrefix);
  if (settings_.config.train_expert_only) parameters_.freeze(kPaliGemmaPrefix);
}

at::Tensor Pi05Policy::state_of(const Batch& batch) const {
  return values_of(batch, kState, {find_feature(spec_.inputs, kState)->value_count()});
}

std::vector<std::int64_t> Pi05Policy::tokenize(std::string_view task,
                                               std::span<const float> state) {
  std::vector<std::int64_t> ids =
      tokenizer_.encode(write_prompt(task, state), processors_.max_tokens);
  if (std::ranges::any_of(ids,
                          [this](std::int64_t id) { return id >= settings_.sizes.vocabulary; })) {
    fail(
        "The instruction \"{}\" has a token for which the model has no embedding. Remove special "
        "tokens such as <image> from it, and check --policy.tokenizer.",
        task);
  }
  if (std::ssize(ids) == processors_.max_tokens &&
      !std::exchange(has_warned_of_cut_prompt_, true)) {
    log::warn(
        "A prompt reaches the limit of {} tokens. As in LeRobot the rest is cut, and with it "
        "the state. Shorten the instruction or raise --policy.tokenizer_max_length.",
        processors_.max_tokens);
  }
  return ids;
}

Observations Pi05Policy::observe(const Batch& batch) {
  Observations observations{.padded_length = processors_.max_tokens};
  const Normalizer& normalizer = processors_.normalizer;
  const Features cameras = features_of_type(spec_.inputs, FeatureType::kVisual);
  std::vector<at::Tensor> pictures;
  for (const Feature& camera : cameras) {
    if (!batch.contains(camera.name)) continue;
    pictures.push_back(letterbox(normalizer.normalize(camera.name, pictures_of(batch, camera.name)),
                                 settings_.sizes.vision.image_size));
  }
  if (pictures.empty()) fail("The input has none of the cameras {}.", feature_names(cameras));
  observations.pictures = at::stack(pictures, 1).mul_(2).sub_(1);
  observations.absent_cameras = std::ssize(cameras) - std::ssize(pictures);

  const at::Tensor state = normalizer.normalize(kState, state_of(batch)).contiguous();
  const std::span<const float> values(state.const_data_ptr<float>(), state.numel());
  for (std::int64_t i = 0; i < batch.size(); ++i) {
    observations.prompts.push_back(
        tokenize(batch.task[i], values.subspan(i * state.size(1), state.size(1))));
  }
  return observations;
}

at::Tensor Pi05Policy::noise_for(const Batch& batch, std::span<Random> streams,
                                 std::int64_t draws) const {
  const std::int64_t width = settings_.sizes.action_dim;
  if (batch.contains("noise")) return values_of(batch, "noise", {spec_.chunk_size, width});
  at::Tensor noise = at::empty({batch.size() * draws, spec_.chunk_size, width}, at::kFloat);
  const std::span<float> values(noise.data_ptr<float>(), noise.numel());
  const std::size_t per_sample = values.size() / streams.size();
  for (std::size_t i = 0; i < streams.size(); ++i) {
    streams[i].fill_normal(values.subspan(i * per_sample, per_sample));
  }
  return noise;
}

at::Tensor Pi05Policy::time_for(const Batch& batch, std::span<Random> streams,
                                std::int64_t draws) const {
  if (batch.contains("time")) return values_of(batch, "time", {});
  const Config& config = settings_.config;
  std::vector<float> times;
  for (Random& stream : streams) {
    for (std::int64_t i = 0; i < draws; ++i) {
      const double draw =
          stream.beta(config.time_sampling_beta_alpha, config.time_sampling_beta_beta);
      times.push_back(
          static_cast<float>(config.time_sampling_offset + (config.time_sampling_scale * draw)));
    }
  }
  return at::tensor(times);
}

at::Tensor Pi05Policy::predict(const Batch& observations, std::span<Random> streams) {
  TORCH_CHECK(std::ssize(streams) == observations.size(), "predict needs one stream per sample");
  const at::NoGradGuard no_gradients;
  const Batch batch = renamed(observations, spec_.rename_map);
  const std::int64_t size = spec_.action.value_count();
  const at::Tensor noise = noise_for(batch, streams, 1);
  const at::Tensor padded = model_.sample(observe(batch), noise, spec_.sampler_steps);
  at::Tensor actions = processors_.unnormalizer.unnormalize(kAction, padded.narrow(2, 0, size));
  if (processors_.relative_actions.enabled) {
    actions = actions + processors_.relative_actions.offset(state_of(batch), size);
  }
  if (!actions.isfinite().all().item<bool>()) {
    fail(
        "The policy's actions are NaN or infinite, so its weights in model.safetensors are damaged "
        "or have diverged. Use an earlier checkpoint.");
  }
  return actions.contiguous();
}

at::Tensor Pi05Policy::loss(const Batch& samples, std::span<Random> streams) {
  TORCH_CHECK(std::ssize(streams) == samples.size(), "loss needs one stream per sample");
  const Batch batch = renamed(samples, spec_.rename_map);
  const std::int64_t size = spec_.action.value_count();
  at::Tensor actions = values_of(batch, kAction, {spec_.chunk_size, size});
  if (processors_.relative_actions.enabled) {
    actions = actions - processors_.relative_actions.offset(state_of(batch), size);
  }
  actions = at::constant_pad_nd(processors_.normalizer.normalize(kAction, actions),
                                {0, settings_.sizes.action_dim - size});
  const std::int64_t draws =
      batch.contains("noise") || batch.contains("time") ? 1 : settings_.extras.noise_draws;
  const at::Tensor noise = noise_for(batch, streams, draws);
  const at::Tensor time = time_for(batch, streams, draws);
  // As in LeRobot, padded dimensions do not count, and steps past an episode's end do.
  return model_.squared_errors(observe(batch), actions, noise, time).narrow(2, 0, size).mean();
}

TrainingPreset Pi05Policy::training_preset() const {
  TrainingPreset preset = settings_.config.training;
  preset.optimizer = settings_.extras.optimizer_type;
  return preset;
}

void Pi05Policy::save(const fs::path& folder, const fs::path& final_folder) const {
  write_safetensors(folder / "model.safetensors", model_.checkpoint_tensors(), {{"format", "pt"}});
  settings_.write(folder);
  processors_.write(folder, final_folder, features_from_json(settings_.config.input_features, ""),
                    spec_.action, {.name = kPromptStep, .config = Json::object()}, tokenizer_);
}

}  // namespace sinew::pi05
