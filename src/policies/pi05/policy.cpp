#include "policies/pi05/policy.h"

#include <ATen/ATen.h>

#include "base/log.h"
#include "device/transfer.h"
#include "policies/flow.h"
#include "policies/inputs.h"
#include "policies/pi05/pictures.h"
#include "policies/pi05/prompt.h"
#include "policies/policy_features.h"

namespace sinew::pi05 {

Pi05Policy::Pi05Policy(PolicySpec spec, Settings settings, Processors processors,
                       Tokenizer tokenizer)
    : spec_(std::move(spec)),
      settings_(std::move(settings)),
      processors_(std::move(processors)),
      tokenizer_(std::move(tokenizer)),
      model_(parameters_, settings_.sizes),
      prefix_(parameters_, prefix_stages()) {
  if (settings_.config.freeze_vision_encoder) parameters_.freeze(kVisionPrefix);
  if (settings_.config.train_expert_only) parameters_.freeze(kPaliGemmaPrefix);
}

PrefixStages Pi05Policy::prefix_stages() {
  return stages_of(
      model_, processors_.normalizer, processors_.max_tokens, [this](const at::Tensor& pictures) {
        return fit_pictures(pictures, settings_.sizes.vision.image_size, settings_.extras);
      });
}

void Pi05Policy::cache_features(const FeatureCacheOptions& options, std::int64_t frames) {
  const Sizes& sizes = settings_.sizes;
  // What becomes of a narrow picture shows how pictures are fitted.
  const at::Tensor probe = at::linspace(0, 1, 30).view({1, 2, 5, 3});
  Digest settings = picture_normalization(processors_.normalizer, spec_.inputs);
  settings.add(fit_pictures(probe, sizes.vision.image_size, settings_.extras))
      .add(fmt::format("pi05 {}", processors_.max_tokens));
  const std::int64_t patches = frames * count_real_cameras(spec_.inputs) * sizes.vision.tokens();
  const std::int64_t tokens = patches + (frames * processors_.max_tokens);
  prefix_.cache(options,
                {.vision = kVisionPrefix,
                 .connector = kProjectorPrefix,
                 .backbone = kPaliGemmaPrefix,
                 .patch_values = patches * sizes.vision.width,
                 .token_values = patches * sizes.backbone.width,
                 .prefix_values = tokens * sizes.backbone.depth * 2 * sizes.backbone.head_dim,
                 .settings = settings});
}

at::Tensor Pi05Policy::state_of(const Batch& batch) const {
  return values_of(batch, kState, {find_feature(spec_.inputs, kState)->value_count()});
}

at::Tensor Pi05Policy::actions_of(const Batch& batch, const std::string& name) const {
  const std::int64_t size = spec_.action.value_count();
  at::Tensor actions = values_of(batch, name, {spec_.chunk_size, size});
  if (processors_.relative_actions.enabled) {
    actions = actions - processors_.relative_actions.offset(state_of(batch), size);
  }
  return processors_.normalizer.normalize(kAction, actions);
}

std::vector<std::int64_t> Pi05Policy::tokenize(std::string_view task,
                                               std::span<const float> state) {
  std::vector<std::int64_t> ids =
      tokenizer_.encode(write_prompt(task, state, settings_), processors_.max_tokens);
  check_token_ids(ids, settings_.sizes.vocabulary, task);
  if (std::ssize(ids) == processors_.max_tokens &&
      !std::exchange(has_warned_of_cut_prompt_, true)) {
    log::warn(
        "A prompt reaches the limit of {} tokens. As in LeRobot the rest is cut, and with it "
        "the state. Shorten the instruction or raise --policy.tokenizer_max_length.",
        processors_.max_tokens);
  }
  return ids;
}

PrefixInputs Pi05Policy::observe(const Batch& batch) {
  PrefixInputs observations = PrefixInputs::of(batch, spec_.inputs);
  const RobotMix mix(batch, processors_.robots);
  const at::Tensor state =
      (mix.is_mixed() ? mix.states() : processors_.normalizer.normalize(kState, state_of(batch)))
          .contiguous();
  const std::span<const float> values(state.const_data_ptr<float>(), state.numel());
  for (std::int64_t i = 0; i < batch.size(); ++i) {
    const std::int64_t size = mix.is_mixed() ? mix.state_size(i) : state.size(1);
    observations.prompts.push_back(
        tokenize(batch.task[i], values.subspan(i * state.size(1), size)));
  }
  return observations;
}

at::Tensor Pi05Policy::predict(const Batch& observations, std::span<Random> streams) {
  TORCH_CHECK(std::ssize(streams) == observations.size(), "predict needs one stream per sample");
  const at::NoGradGuard no_gradients;
  const Batch batch = renamed(observations, spec_.rename_map);
  const std::int64_t size = spec_.action.value_count();
  const at::Tensor noise =
      draw_noise(batch, streams, 1, spec_.chunk_size, settings_.sizes.action_dim);
  const Guidance guidance = Guidance::of(
      batch, spec_, settings_.config.rtc_config, spec_.chunk_size, [&](const std::string& name) {
        return at::constant_pad_nd(actions_of(batch, name), {0, settings_.sizes.action_dim - size});
      });
  const at::Tensor padded =
      prefix_.run(observe(batch), {noise, guidance.target, guidance.weights},
                  [&](const EncodedPrefix& prefix, std::span<const at::Tensor> given) {
                    return model_.sample(prefix, given[0], spec_.sampler_steps,
                                         guidance.with(given[1], given[2]));
                  });
  at::Tensor actions = processors_.unnormalizer.unnormalize(kAction, padded.narrow(2, 0, size));
  if (processors_.relative_actions.enabled) {
    actions = actions + processors_.relative_actions.offset(state_of(batch), size);
  }
  return checked_actions(actions);
}

at::Tensor Pi05Policy::loss(const Batch& samples, std::span<Random> streams) {
  TORCH_CHECK(std::ssize(streams) == samples.size(), "loss needs one stream per sample");
  const Batch batch = renamed(samples, spec_.rename_map);
  const RobotMix mix(batch, processors_.robots);
  at::Tensor actions = mix.is_mixed() ? mix.actions(spec_.chunk_size) : actions_of(batch, kAction);
  const std::int64_t size = actions.size(2);
  actions = at::constant_pad_nd(actions, {0, settings_.sizes.action_dim - size});
  const std::int64_t draws =
      batch.contains("noise") || batch.contains("time") ? 1 : settings_.extras.noise_draws;
  const Config& config = settings_.config;
  const at::Tensor noise =
      draw_noise(batch, streams, draws, spec_.chunk_size, settings_.sizes.action_dim);
  const at::Tensor time = draw_times(batch, streams, draws,
                                     {.alpha = config.time_sampling_beta_alpha,
                                      .beta = config.time_sampling_beta_beta,
                                      .scale = config.time_sampling_scale,
                                      .offset = config.time_sampling_offset},
                                     parameters_.placement().device);
  const c10::Device device = parameters_.placement().device;
  const at::Tensor errors = model_.squared_errors(
      prefix_.encode(observe(batch)), to_device(actions, device), to_device(noise, device), time);
  // As in LeRobot, padded dimensions do not count, and steps past an episode's end do.
  return (mix.is_mixed() ? mix.mean_per_step(errors) : errors.narrow(2, 0, size)).mean();
}

TrainingPreset Pi05Policy::training_preset() const {
  TrainingPreset preset = settings_.config.training;
  preset.optimizer = settings_.extras.optimizer_type;
  return preset;
}

WeightFile Pi05Policy::weight_file() const { return model_.weight_file(); }

void Pi05Policy::save_settings(const fs::path& folder, const fs::path& final_folder) const {
  settings_.write(folder);
  processors_.write(folder, final_folder, features_from_json(settings_.config.input_features, ""),
                    spec_.action, {.name = kPromptStep, .config = Json::object()}, tokenizer_);
}

}  // namespace sinew::pi05
