#include "policies/planner.h"

#include <algorithm>

#include "base/log.h"
#include "policies/policy_features.h"

namespace sinew {
namespace {

Feature as_vector(const Feature& feature) {
  return {.name = feature.name, .shape = {feature.value_count()}, .names = feature.names};
}

/// LeRobot lists every observation of a dataset, but its policies read only these.
bool is_policy_input(const Feature& feature) {
  return feature.is_camera() || feature.name == kState || feature.name == kEnvironmentState;
}

}  // namespace

bool Planner::given(std::string_view name) const {
  return options_.given(fmt::format("policy.{}", name));
}

std::string Planner::config_source() const {
  return has_checkpoint() ? (request_->checkpoint / "config.json").string() : "--policy";
}

void Planner::open_checkpoint() {
  weights_ = std::make_shared<StoredWeights>(request_->checkpoint);
  processors_ = Processors::read(request_->checkpoint, traits_.steps);
}

void Planner::apply_flags(const CommonConfig& config) {
  options_.apply({{"policy", request_->settings}}, "");
  if (request_->rename_map) processors_.rename_map = *request_->rename_map;
  if (!given("normalization_mapping")) return;
  processors_.normalizer.set_modes(config.normalization_mapping);
  processors_.unnormalizer.set_modes(config.normalization_mapping);
  for (const char* type : {"STATE", "ACTION"}) {
    if (config.normalization_mapping.contains(type)) continue;
    log::warn(
        "--policy.normalization_mapping leaves out {0}, which as in LeRobot is then not "
        "normalised. Name it, or change one entry with --policy.normalization_mapping.TYPE=MODE.",
        type);
  }
}

void Planner::fit_action_steps(std::int64_t& n_action_steps, std::int64_t chunk_size) const {
  if (given("chunk_size") && !given("n_action_steps")) {
    n_action_steps = std::min(n_action_steps, chunk_size);
  }
  if (n_action_steps > chunk_size) {
    fail_usage("--policy.n_action_steps is {}, but a chunk has only {} actions. Lower it.",
               n_action_steps, chunk_size);
  }
}

void Planner::adopt_data(const TrainingData& data, CommonConfig& config) {
  const RenameMap& rename_map = processors_.rename_map;
  const Features features = renamed(data.features, rename_map);
  const auto required = [&](const std::string& name) {
    const Feature* feature = find_feature(features, name);
    if (feature == nullptr) {
      fail(
          "{} needs \"{}\", which the dataset lacks. It has: {}. Name the right one with "
          "--rename_map='{{\"NAME\": \"{}\"}}'.",
          traits_.title, name, fmt::join(feature_names(features), ", "), name);
    }
    return as_vector(*feature);
  };
  if (inputs_.empty()) inputs_ = features;
  if (traits_.is_vla) {
    inputs_ = features_of_type(inputs_, FeatureType::kVisual);
    inputs_.push_back({.name = kState});
  }
  for (Feature& input : inputs_) {
    if (is_policy_input(input) && !input.is_camera()) input = required(input.name);
  }
  config.output_features = features_to_json({required(kAction)});

  Statistics statistics;
  for (const auto& [name, values] : data.statistics) statistics[renamed(name, rename_map)] = values;
  processors_.normalizer = {config.normalization_mapping, statistics, "The dataset"};
  processors_.unnormalizer = processors_.normalizer;
}

void Planner::complete_vla_features(const FeaturePadding& padding) {
  Features cameras = features_of_type(inputs_, FeatureType::kVisual);
  if (cameras.empty()) {
    fail("{} needs at least one camera, and {} has none.", traits_.title,
         request_->data != nullptr ? "the dataset" : config_source());
  }
  // A checkpoint that LeRobot fine-tuned still lists its base model's state size.
  const Feature* listed = find_feature(inputs_, kState);
  const Feature state{.name = kState,
                      .shape = {processors_.normalizer.size_of(kState).value_or(
                          listed != nullptr ? listed->value_count() : padding.state_size)}};
  for (std::int64_t i = 0; i < padding.empty_cameras; ++i) {
    const Feature empty{.name = fmt::format("{}{}", kPlaceholderCamera, i),
                        .dtype = "image",
                        .shape = padding.empty_camera_shape};
    if (find_feature(cameras, empty.name) == nullptr) cameras.push_back(empty);
  }
  inputs_ = cameras;
  inputs_.push_back(state);
}

void Planner::choose_features(CommonConfig& config, const FeaturePadding& padding) {
  inputs_ = features_from_json(config.input_features, config_source());
  if (request_->data != nullptr) adopt_data(*request_->data, config);
  std::erase_if(inputs_, [](const Feature& input) { return !is_policy_input(input); });
  if (traits_.is_vla) complete_vla_features(padding);
  config.input_features = features_to_json(inputs_);

  const Features outputs = features_from_json(config.output_features, config_source());
  const Feature* action = find_feature(outputs, kAction);
  if (action == nullptr && !traits_.is_vla) {
    fail("{} lists no \"action\" under output_features. Restore the file.", config_source());
  }
  action_ = {.name = kAction,
             .shape = {action != nullptr ? action->value_count() : padding.action_size}};

  Features normalized = inputs_;
  std::erase_if(normalized, is_placeholder_camera);
  std::ranges::stable_partition(normalized,
                                [](const Feature& input) { return !input.is_camera(); });
  normalized.push_back(action_);
  processors_.normalizer.prepare(normalized);
  processors_.unnormalizer.prepare({action_});
  if (request_->data != nullptr) processors_.normalizer.warn_of_outliers(action_);
}

PolicySpec Planner::spec() const {
  return {.type = std::string(traits_.type),
          .inputs = inputs_,
          .action = action_,
          .rename_map = processors_.rename_map,
          .reads_instruction = !traits_.steps.prompt.empty(),
          .masks_absent_cameras = traits_.is_vla};
}

std::unique_ptr<PolicyPlan> Planner::finish(std::unique_ptr<Policy> policy,
                                            std::string pretrained_part) const {
  if (!weights_) return plan_to_load(std::move(policy), {}, std::move(pretrained_part));
  policy->parameters().check(weights_->shapes(), weights_->path().string());
  return plan_to_load(std::move(policy), [weights = weights_](const Parameter& parameter,
                                                              const at::Tensor& destination) {
    weights->read_into(parameter.name, destination);
  });
}

void check_vocabulary(const Tokenizer& tokenizer, std::int64_t vocabulary,
                      std::string_view source) {
  // Tokenizers add a few special tokens, such as PaliGemma's <image>, that have no embedding.
  constexpr std::int64_t kMostAddedTokens = 16;
  if (tokenizer.vocabulary_size() <= vocabulary + kMostAddedTokens) return;
  fail(
      "The tokenizer has {} tokens, but {} embeds only {}. Name the model's own tokenizer with "
      "--policy.tokenizer.",
      tokenizer.vocabulary_size(), source, vocabulary);
}

}  // namespace sinew
