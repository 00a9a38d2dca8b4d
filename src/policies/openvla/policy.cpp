#include "policies/openvla/policy.h"

#include <ATen/ATen.h>

#include <algorithm>
#include <cmath>

#include "batch/mixed.h"
#include "device/transfer.h"
#include "device/wide.h"
#include "policies/inputs.h"
#include "policies/openvla/oft_files.h"
#include "policies/openvla/prompt.h"
#include "policies/policy_features.h"
#include "policies/unnorm_key.h"

namespace sinew::openvla {
namespace {

/// uint8 [B, size, size, 3].
at::Tensor square_pictures(const Batch& batch, const std::string& camera, std::int64_t size) {
  if (!batch.contains(picture_places(camera))) {
    return stretch_to_square(checked_pictures(batch, camera), size);
  }
  std::vector<at::Tensor> squares;
  squares.reserve(batch.size());
  for (std::int64_t i = 0; i < batch.size(); ++i) {
    squares.push_back(stretch_to_square(pictures_of(batch, camera, i).unsqueeze(0), size));
  }
  return at::cat(squares);
}

}  // namespace

DatasetBounds Blueprint::bounds(const std::string& key) const {
  const RangeKind kind =
      config.normalization_type == "bounds" ? RangeKind::kExtremes : RangeKind::kQuantiles;
  return layout.statistics.bounds(key, kind, config.use_proprio == true);
}

OpenVlaPolicy::OpenVlaPolicy(Blueprint blueprint, Tokenizer tokenizer)
    : blueprint_(std::move(blueprint)),
      tokenizer_(std::move(tokenizer)),
      bounds_(blueprint_.bounds(blueprint_.unnorm_key)),
      model_(parameters_, blueprint_.layout.sizes) {
  if (blueprint_.config.freeze_vision_encoder) parameters_.freeze(kVisionPrefix);
}

Batch OpenVlaPolicy::under_own_names(const Batch& batch) const {
  return renamed(batch, renaming_for(spec(), batch));
}

const DatasetBounds* OpenVlaPolicy::find_bounds(std::int64_t id) {
  if (const auto met = robot_bounds_.find(id); met != robot_bounds_.end()) return &met->second;
  for (const std::string& key : blueprint_.layout.statistics.keys()) {
    if (robot_id(key) != id) continue;
    return &robot_bounds_.emplace(id, blueprint_.bounds(key)).first->second;
  }
  return nullptr;
}

const DatasetBounds& OpenVlaPolicy::requested_bounds(std::int64_t id) {
  const DatasetBounds* bounds = find_bounds(id);
  if (bounds == nullptr) {
    fail("\"unnorm_key\" names none of this policy's statistics. Send one of: {}.",
         fmt::join(blueprint_.layout.statistics.keys(), ", "));
  }
  const auto sizes = [](const DatasetBounds& of) {
    return std::pair(of.action.size(), of.state ? of.state->size() : 0);
  };
  if (sizes(*bounds) != sizes(bounds_)) {
    fail(
        "\"unnorm_key\" names a robot whose action or state is of another size than that of {}. "
        "Load the policy with that --policy.unnorm_key.",
        blueprint_.unnorm_key);
  }
  return *bounds;
}

const DatasetBounds& OpenVlaPolicy::bounds_of(const Batch& batch, std::int64_t sample) {
  const auto id_in = [&](const char* name) { return batch.at(name)[sample].item<std::int64_t>(); };
  if (batch.contains(kUnnormKey)) return requested_bounds(id_in(kUnnormKey));
  const NormStats& statistics = blueprint_.layout.statistics;
  if (!batch.contains(kRobotId) || statistics.json().size() == 1) return bounds_;
  if (const DatasetBounds* bounds = find_bounds(id_in(kRobotId))) return *bounds;
  fail(
      "The data has a robot that the policy lacks, which knows {}. To train on other robots, "
      "start a new run with --policy.path.",
      fmt::join(statistics.keys(), ", "));
}

std::vector<const Bounds*> OpenVlaPolicy::action_bounds_of(const Batch& batch) {
  std::vector<const Bounds*> bounds(batch.size(), &bounds_.action);
  if (!batch.contains(kUnnormKey)) return bounds;
  for (std::int64_t i = 0; i < batch.size(); ++i) bounds[i] = &bounds_of(batch, i).action;
  return bounds;
}

Scene OpenVlaPolicy::scene_of(const Batch& batch) {
  const Layout& layout = blueprint_.layout;
  const c10::Device device = parameters_.placement().device;
  std::vector<at::Tensor> cameras;
  for (const Feature& camera : features_of_type(spec().inputs, FeatureType::kVisual)) {
    cameras.push_back(square_pictures(batch, camera.name, layout.sizes.towers[0].image_size));
  }
  const at::Tensor pictures = to_device(at::stack(cameras, 1).flatten(0, 1), device);
  Scene scene{
      .pictures = {layout.pixel_scales[0].apply(pictures), layout.pixel_scales[1].apply(pictures)}};
  if (layout.sizes.state_size == 0) return scene;

  std::vector<at::Tensor> states = values_of(batch, kState, {layout.sizes.state_size}).unbind();
  for (std::int64_t i = 0; i < batch.size(); ++i) {
    if (const auto& state = bounds_of(batch, i).state) states[i] = state->normalize(states[i]);
  }
  scene.state = to_device(at::stack(states), device);
  return scene;
}

Sequence OpenVlaPolicy::sequence_of(const Batch& batch, std::span<const TokenIds> answers) const {
  const Sizes& sizes = blueprint_.layout.sizes;
  std::vector<TokenIds> prompts;
  prompts.reserve(batch.size());
  for (const std::string& task : batch.task) {
    prompts.push_back(tokenize_prompt(tokenizer_, task, sizes));
  }
  const SequenceShape shape{.patches = sizes.towers[0].patches() *
                                       std::ranges::count_if(spec().inputs, &Feature::is_camera),
                            .has_state = sizes.state_size > 0,
                            .placeholders = sizes.head_actions * spec().chunk_size,
                            .end_token = sizes.end_token,
                            .padding = blueprint_.config.padding_side == "left"
                                           ? PaddingSide::kLeft
                                           : PaddingSide::kRight};
  return Sequence::of(prompts, answers, shape, parameters_.placement().device);
}

std::vector<at::Tensor> OpenVlaPolicy::actions_of(const Batch& batch) {
  // A mixture's actions are padded to the widest robot's.
  const std::int64_t width =
      batch.contains(kRobotId) ? batch.at(kAction).size(-1) : bounds_.action.size();
  const at::Tensor actions = values_of(batch, kAction, {spec().chunk_size, width});
  if (!batch.contains(kRobotId)) return bounds_.action.normalize(actions).unbind();
  std::vector<at::Tensor> own = actions.unbind();
  for (std::int64_t i = 0; i < batch.size(); ++i) {
    const Bounds& bounds = bounds_of(batch, i).action;
    own[i] = bounds.normalize(own[i].narrow(1, 0, bounds.size()));
  }
  return own;
}

std::vector<TokenIds> OpenVlaPolicy::answers_of(const Batch& batch) {
  const std::vector<at::Tensor> actions = actions_of(batch);
  const at::Tensor ids = blueprint_.layout.sizes.action_tokens().encode(at::cat(actions, 1));
  const auto* next = ids.const_data_ptr<std::int64_t>();
  std::vector<TokenIds> answers;
  for (const at::Tensor& action : actions) {
    answers.emplace_back(next, next + action.numel());
    next += action.numel();
  }
  return answers;
}

Decoding OpenVlaPolicy::start_decoding(const Batch& batch) {
  const ActionTokens vocabulary = blueprint_.layout.sizes.action_tokens();
  const std::int64_t size = bounds_.action.size();
  const at::Tensor previous = batch.contains(kPreviousAction)
                                  ? values_of(batch, kPreviousAction, {size})
                                  : at::zeros({batch.size(), size});
  std::vector<at::Tensor> guesses = previous.unbind();
  const std::vector<const Bounds*> bounds = action_bounds_of(batch);
  for (std::int64_t i = 0; i < batch.size(); ++i) guesses[i] = bounds[i]->normalize(guesses[i]);
  return {model_, scene_of(batch), sequence_of(batch, {}), vocabulary.encode(at::stack(guesses))};
}

Decoding OpenVlaPolicy::prefill(const Batch& observations) {
  return start_decoding(under_own_names(observations));
}

at::Tensor OpenVlaPolicy::decode(const Batch& batch) {
  const ActionTokens vocabulary = blueprint_.layout.sizes.action_tokens();
  Decoding decoding = start_decoding(batch);
  const at::Tensor tokens = decoding.finish();
  decoding_passes_ = decoding.passes();
  return vocabulary.decode(tokens).masked_fill((tokens < 0).any(1, /*keepdim=*/true), NAN);
}

at::Tensor OpenVlaPolicy::predict(const Batch& observations, std::span<Random> /*streams*/) {
  const at::NoGradGuard no_gradients;
  Batch batch = under_own_names(observations);
  const std::vector<const Bounds*> bounds = action_bounds_of(batch);
  for (const Feature& input : spec().inputs) {
    if (!input.is_camera() || !spec().crops_centre) continue;
    batch.tensors[input.name] = crop_centres(checked_pictures(batch, input.name));
  }
  const at::Tensor normalized =
      blueprint_.config.is_oft()
          ? model_.action_chunks(scene_of(batch), sequence_of(batch, {})).cpu()
          : decode(batch);
  std::vector<at::Tensor> chunks =
      normalized.reshape({batch.size(), spec().chunk_size, -1}).unbind();
  for (std::int64_t i = 0; i < batch.size(); ++i) chunks[i] = bounds[i]->unnormalize(chunks[i]);
  return checked_actions(at::stack(chunks));
}

at::Tensor OpenVlaPolicy::labelled_logits(const Batch& samples) {
  const Batch batch = under_own_names(samples);
  return model_.next_token_logits(scene_of(batch), sequence_of(batch, answers_of(batch)));
}

// Every sample weighs the same, so that the loss does not depend on how a step is divided. Among
// robots with equally many action values, that is the reference's mean over tokens.
MeasuredLoss OpenVlaPolicy::token_loss(const Batch& batch) {
  const Sizes& sizes = blueprint_.layout.sizes;
  const std::vector<TokenIds> answers = answers_of(batch);
  TokenIds labels;
  std::vector<double> shares;
  for (const TokenIds& answer : answers) {
    labels.insert(labels.end(), answer.begin(), answer.end());
    labels.push_back(sizes.end_token);
    const auto count = static_cast<double>(answer.size());
    for (std::size_t i = 0; i <= answer.size(); ++i) {
      shares.insert(shares.end(), {1 / (count + 1), i < answer.size() ? 1 / count : 0});
    }
  }
  const at::Tensor logits = model_.next_token_logits(scene_of(batch), sequence_of(batch, answers));
  const at::Tensor wanted = to_device(at::tensor(labels), logits.device());
  const at::ScalarType wide = wide_type(logits.device());
  const at::Tensor weights = to_device(
      (at::tensor(shares, at::kDouble).view({-1, 2}) / batch.size()).to(wide), logits.device());
  const at::Tensor losses = at::cross_entropy_loss(logits, wanted, {}, at::Reduction::None);

  const at::Tensor best = logits.detach().argmax(1);
  const ActionTokens vocabulary = sizes.action_tokens();
  const at::Tensor distances = (vocabulary.decode(best) - vocabulary.decode(wanted)).abs();
  return {
      .loss = (losses * weights.select(1, 0).to(at::kFloat)).sum(),
      .figures = (at::stack({best.eq(wanted).to(wide), distances}) * weights.select(1, 1)).sum(1)};
}

MeasuredLoss OpenVlaPolicy::chunk_loss(const Batch& batch) {
  const at::Tensor predicted = model_.action_chunks(scene_of(batch), sequence_of(batch, {}));
  const at::Tensor wanted = to_device(at::stack(actions_of(batch)), predicted.device());
  const at::Tensor errors = (predicted.view_as(wanted) - wanted).abs().mean(2);
  const at::Tensor mean =
      batch.contains(kActionIsPad) ? mean_within_episodes(errors, batch) : errors.mean();
  return {.loss = mean, .figures = mean.detach().view(1)};
}

MeasuredLoss OpenVlaPolicy::measured_loss(const Batch& samples, std::span<Random> /*streams*/) {
  const Batch batch = under_own_names(samples);
  return blueprint_.config.is_oft() ? chunk_loss(batch) : token_loss(batch);
}

at::Tensor OpenVlaPolicy::loss(const Batch& samples, std::span<Random> streams) {
  return measured_loss(samples, streams).loss;
}

WeightFile OpenVlaPolicy::weight_file() const {
  WeightFile file = WeightFile::of(parameters_);
  for (auto& [name, tensor] : file.tensors) tensor.may_narrow = !tensor.parameter->trainable;
  file.torch_files = oft_file_prefixes();
  return file;
}

void OpenVlaPolicy::save_settings(const fs::path& folder, const fs::path& /*final_folder*/) const {
  blueprint_.layout.write(folder);
  blueprint_.config.write(folder);
  tokenizer_.save(folder);
}

}  // namespace sinew::openvla
