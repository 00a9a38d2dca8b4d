#include "policies/smolvla/policy.h"

#include <ATen/ATen.h>

#include <algorithm>

#include "base/log.h"
#include "base/speedups.h"
#include "device/transfer.h"
#include "policies/flow.h"
#include "policies/inputs.h"
#include "policies/policy_features.h"
#include "policies/smolvla/aloha.h"
#include "policies/smolvla/backbone.h"

namespace sinew::smolvla {
namespace {

at::Tensor pad_to(const at::Tensor& values, std::int64_t size) {
  return at::constant_pad_nd(values, {0, size - values.size(-1)});
}

}  // namespace

SmolVlaPolicy::SmolVlaPolicy(PolicySpec spec, Settings settings, Processors processors,
                             Tokenizer tokenizer)
    : spec_(std::move(spec)),
      settings_(std::move(settings)),
      processors_(std::move(processors)),
      tokenizer_(std::move(tokenizer)),
      model_(parameters_, settings_.sizes),
      prefix_(parameters_, prefix_stages()) {
  freeze_as_configured();
}

PrefixStages SmolVlaPolicy::prefix_stages() {
  return stages_of(model_, processors_.normalizer, processors_.max_tokens,
                   [this](const at::Tensor& pictures) {
                     return letterbox(pictures, settings_.sizes.backbone.vision.image_size,
                                      {.is_centred = false, .clamps = false});
                   });
}

void SmolVlaPolicy::freeze_as_configured() {
  const Config& config = settings_.config;
  if (config.freeze_vision_encoder) parameters_.freeze(kVisionPrefix);
  if (config.train_expert_only) parameters_.freeze(kVlmPrefix);
  if (!config.train_state_proj) parameters_.freeze(kStatePrefix);
  // LeRobot never trains the last layer, nor the one before it if the expert has fewer.
  const std::int64_t depth = settings_.sizes.backbone.text.depth;
  for (std::int64_t i = depth - std::min<std::int64_t>(settings_.sizes.expert.stride, 2); i < depth;
       ++i) {
    parameters_.freeze(fmt::format("{}.layers.{}.", kTextPrefix, i));
  }
}

std::vector<std::int64_t> SmolVlaPolicy::tokenize(const std::string& task) {
  std::vector<std::int64_t> ids =
      tokenizer_.encode(task.ends_with('\n') ? task : task + '\n', processors_.max_tokens);
  check_token_ids(ids, settings_.sizes.backbone.vocabulary, task);
  if (std::ssize(ids) == processors_.max_tokens &&
      !std::exchange(has_warned_of_cut_prompt_, true)) {
    log::warn(
        "An instruction reaches the limit of {} tokens, and as in LeRobot the excess is cut. "
        "Shorten it or raise --policy.tokenizer_max_length.",
        processors_.max_tokens);
  }
  return ids;
}

PrefixInputs SmolVlaPolicy::observe(const Batch& batch) {
  PrefixInputs inputs = PrefixInputs::of(batch, spec_.inputs);
  inputs.limit_absent_cameras(settings_.config.empty_cameras);
  for (const std::string& task : batch.task) inputs.prompts.push_back(tokenize(task));
  return inputs;
}

at::Tensor SmolVlaPolicy::state_of(const Batch& batch) const {
  const at::Tensor state = processors_.normalizer.normalize(
      kState, values_of(batch, kState, {find_feature(spec_.inputs, kState)->value_count()}));
  return pad_to(settings_.config.adapt_to_pi_aloha ? state_from_aloha(state) : state,
                settings_.sizes.state_dim);
}

at::Tensor SmolVlaPolicy::actions_of(const Batch& batch, const std::string& name) const {
  const at::Tensor actions = processors_.normalizer.normalize(
      kAction, values_of(batch, name, {spec_.chunk_size, spec_.action.value_count()}));
  return pad_to(settings_.config.adapt_to_pi_aloha ? actions_from_aloha(actions) : actions,
                settings_.sizes.action_dim);
}

at::Tensor SmolVlaPolicy::predict(const Batch& observations, std::span<Random> streams) {
  return predict_first(observations, streams, spec_.chunk_size);
}

at::Tensor SmolVlaPolicy::predict_first(const Batch& observations, std::span<Random> streams,
                                        std::int64_t rows) {
  TORCH_CHECK(std::ssize(streams) == observations.size(), "predict needs one stream per sample");
  const Batch batch = renamed(observations, spec_.rename_map);
  at::Tensor noise = draw_noise(batch, streams, 1, spec_.chunk_size, settings_.sizes.action_dim);
  if (applies(Speedup::kSkipUnusedActions, rows < spec_.chunk_size, "the whole chunk is read")) {
    noise = noise.narrow(1, 0, rows).contiguous();
  }
  const Guidance guidance =
      Guidance::of(batch, spec_, settings_.config.rtc_config, noise.size(1),
                   [&](const std::string& name) { return actions_of(batch, name); });

  const at::Tensor padded =
      prefix_.run(observe(batch), {state_of(batch), noise, guidance.target, guidance.weights},
                  [&](const EncodedPrefix& scene, std::span<const at::Tensor> given) {
                    return model_.sample(scene, given[0], given[1], spec_.sampler_steps,
                                         guidance.with(given[2], given[3]));
                  });
  at::Tensor actions = padded.narrow(1, 0, rows).narrow(2, 0, spec_.action.value_count());
  if (settings_.config.adapt_to_pi_aloha) actions = actions_to_aloha(actions);
  return checked_actions(processors_.unnormalizer.unnormalize(kAction, actions));
}

void SmolVlaPolicy::cache_features(const FeatureCacheOptions& options, std::int64_t frames) {
  const BackboneSizes& sizes = settings_.sizes.backbone;
  Digest settings = picture_normalization(processors_.normalizer, spec_.inputs);
  settings.add(fmt::format("smolvla {} {} {} {} {} {} {}", sizes.vision.image_size,
                           sizes.vision.heads, sizes.shuffle, sizes.text.head_dim,
                           sizes.text.norm_eps, settings_.sizes.picture_marks,
                           processors_.max_tokens));
  const std::int64_t pictures = frames * count_real_cameras(spec_.inputs);
  const std::int64_t tokens =
      (pictures * sizes.picture_tokens()) + (frames * processors_.max_tokens);
  prefix_.cache(options, {.vision = kVisionPrefix,
                          .connector = kConnectorPrefix,
                          .backbone = kVlmPrefix,
                          .patch_values = pictures * sizes.vision.tokens() * sizes.vision.width,
                          .token_values = pictures * sizes.picture_tokens() * sizes.text.width,
                          .prefix_values = tokens * sizes.text.depth * 2 * sizes.text.kv_heads *
                                           sizes.text.head_dim,
                          .settings = settings});
}

at::Tensor SmolVlaPolicy::loss(const Batch& samples, std::span<Random> streams) {
  TORCH_CHECK(std::ssize(streams) == samples.size(), "loss needs one stream per sample");
  const Batch batch = renamed(samples, spec_.rename_map);
  const Extras& extras = settings_.extras;
  const c10::Device device = parameters_.placement().device;
  const std::int64_t draws =
      batch.contains("noise") || batch.contains("time") ? 1 : extras.noise_draws;
  const at::Tensor noise =
      draw_noise(batch, streams, draws, spec_.chunk_size, settings_.sizes.action_dim);
  const at::Tensor time =
      draw_times(batch, streams, draws, {.alpha = extras.time_sampling_beta_alpha}, device);
  const RobotMix mix(batch, processors_.robots);
  const at::Tensor state = to_device(
      mix.is_mixed() ? pad_to(mix.states(), settings_.sizes.state_dim) : state_of(batch), device);
  const at::Tensor actions =
      to_device(mix.is_mixed() ? pad_to(mix.actions(spec_.chunk_size), settings_.sizes.action_dim)
                               : actions_of(batch, kAction),
                device);
  const at::Tensor errors = model_.squared_errors(prefix_.encode(observe(batch)), state, actions,
                                                  to_device(noise, device), time);
  if (extras.loss_counts_padding) return errors.mean();

  const at::Tensor step_errors = mix.is_mixed()
                                     ? mix.mean_per_step(errors)
                                     : errors.narrow(2, 0, spec_.action.value_count()).mean(2);
  return batch.contains(kActionIsPad) ? mean_within_episodes(step_errors, batch)
                                      : step_errors.mean();
}

TrainingPreset SmolVlaPolicy::training_preset() const {
  TrainingPreset preset = settings_.config.training;
  preset.optimizer = settings_.extras.optimizer_type;
  return preset;
}

WeightFile SmolVlaPolicy::weight_file() const {
  WeightFile file = WeightFile::of(parameters_);
  // A frozen tensor that came from a bfloat16 file goes back into one, at half the size.
  for (auto& [name, tensor] : file.tensors) tensor.may_narrow = !tensor.parameter->trainable;
  return file;
}

void SmolVlaPolicy::save_settings(const fs::path& folder, const fs::path& final_folder) const {
  Settings saved = settings_;
  Config& config = saved.config;
  const bool is_portable = is_portable_name(config.vlm_model_name);
  const fs::path description =
      describe_backbone(folder, saved.sizes.backbone, is_portable ? nullptr : &tokenizer_);
  if (!is_portable) {
    config.vlm_model_name = fs::absolute(final_folder / description).lexically_normal().string();
    config.load_vlm_weights = false;
  }
  saved.write(folder);
  processors_.write(folder, final_folder, features_from_json(config.input_features, ""),
                    spec_.action,
                    {.name = kPromptStep,
                     .config = Json::object(),
                     .holds_state = false,
                     .padding = config.pad_language_to},
                    tokenizer_);
}

}  // namespace sinew::smolvla
