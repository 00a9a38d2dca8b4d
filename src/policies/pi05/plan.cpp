#include "policies/pi05/plan.h"

#include <algorithm>

#include "base/log.h"
#include "policies/pi05/policy.h"
#include "policies/pi05/prompt.h"
#include "policies/pi05/sizes.h"
#include "policies/policy_features.h"

namespace sinew::pi05 {
namespace {

struct Flags {
  Settings settings;
  std::string tokenizer;

  void describe(Options& options) {
    settings.config.describe(options);
    settings.extras.describe(options);
    options.add("tokenizer", tokenizer,
                "a folder, tokenizer.json or SentencePiece file; by default the checkpoint's, or "
                "for a new model one made from the dataset's words");
    SizeOptions sizes{settings.sizes};
    options.group("sizes", sizes);
  }
};

/// Works out a policy step by step. Later sources override earlier ones: the preset, the
/// checkpoint, the flags, and then what only the dataset knows.
class Planner {
 public:
  explicit Planner(const PlanRequest& request)
      : request_(request), flags_{.settings = Settings::preset(request.size)} {
    options_.group("policy", flags_);
  }

  std::unique_ptr<PolicyPlan> run() {
    if (has_checkpoint()) read_checkpoint();
    apply_flags();
    inputs_ = features_from_json(config().input_features, config_source());
    if (request_.data != nullptr) adopt_data(*request_.data);
    // What is saved must say what the processors do.
    config().tokenizer_max_length = processors_.max_tokens;
    config().use_relative_actions = processors_.relative_actions.enabled;
    complete_features();
    const Tokenizer tokenizer = choose_tokenizer();
    choose_sizes(tokenizer);

    auto policy = std::make_unique<Pi05Policy>(spec(), flags_.settings, processors_, tokenizer);
    if (!weights_) return plan_to_load(std::move(policy), {});
    policy->parameters().check(weights_->shapes(), weights_->path().string());
    check_sizes(flags_.settings.sizes, weights_->path().string());
    // Tokenizers add a few special tokens, such as PaliGemma's <image>, that have no embedding.
    constexpr std::int64_t kMostAddedTokens = 16;
    if (tokenizer.vocabulary_size() > flags_.settings.sizes.vocabulary + kMostAddedTokens) {
      fail(
          "The tokenizer has {} tokens, but {} embeds only {}. Name the model's own tokenizer "
          "with --policy.tokenizer.",
          tokenizer.vocabulary_size(), weights_->path(), flags_.settings.sizes.vocabulary);
    }
    return plan_to_load(std::move(policy), [weights = weights_](const Parameter& parameter,
                                                                const at::Tensor& destination) {
      weights->read_into(parameter.name, destination);
    });
  }

 private:
  [[nodiscard]] bool has_checkpoint() const { return !request_.checkpoint.empty(); }
  [[nodiscard]] bool given(std::string_view name) const {
    return options_.given(fmt::format("policy.{}", name));
  }
  Config& config() { return flags_.settings.config; }
  [[nodiscard]] std::string config_source() const {
    return has_checkpoint() ? (request_.checkpoint / "config.json").string() : "--policy";
  }

  void read_checkpoint() {
    Settings saved;
    saved.read(request_.checkpoint);
    if (request_.uses_saved_config) {
      config() = saved.config;
      flags_.settings.extras = saved.extras;
    } else {
      // The weights make sense only with these.
      config().image_resolution = saved.config.image_resolution;
      config().min_period = saved.config.min_period;
      config().max_period = saved.config.max_period;
    }
    weights_ = std::make_shared<StoredWeights>(request_.checkpoint / "model.safetensors");
    processors_ = Processors::read(request_.checkpoint, kPromptStep);
  }

  void apply_flags() {
    options_.apply({{"policy", request_.settings}}, "");
    Config& chosen = config();
    if (given("chunk_size") && !given("n_action_steps")) {
      chosen.n_action_steps = std::min(chosen.n_action_steps, chosen.chunk_size);
    }
    if (chosen.n_action_steps > chosen.chunk_size) {
      fail_usage("--policy.n_action_steps is {}, but a chunk has only {} actions. Lower it.",
                 chosen.n_action_steps, chosen.chunk_size);
    }
    if (chosen.image_resolution[0] != chosen.image_resolution[1]) {
      fail_usage("--policy.image_resolution must be square, but is {}.", chosen.image_resolution);
    }
    if (request_.rename_map) processors_.rename_map = *request_.rename_map;
    if (!has_checkpoint() || given("tokenizer_max_length")) {
      processors_.max_tokens = chosen.tokenizer_max_length;
    }
    if (given("normalization_mapping")) {
      processors_.normalizer.set_modes(chosen.normalization_mapping);
      processors_.unnormalizer.set_modes(chosen.normalization_mapping);
      for (const char* type : {"STATE", "ACTION"}) {
        if (chosen.normalization_mapping.contains(type)) continue;
        log::warn(
            "--policy.normalization_mapping leaves out {0}, which as in LeRobot is then not "
            "normalised. Name it, or change one entry with "
            "--policy.normalization_mapping.TYPE=MODE.",
            type);
      }
    }
    if (request_.data == nullptr && given("use_relative_actions") &&
        chosen.use_relative_actions != processors_.relative_actions.enabled) {
      fail_usage("--policy.use_relative_actions can be changed only when fine-tuning.");
    }
  }

  /// Takes the dataset's state, action and statistics. A checkpoint keeps its cameras.
  void adopt_data(const TrainingData& data) {
    const RenameMap& rename_map = processors_.rename_map;
    const Features features = renamed(data.features, rename_map);
    const auto required = [&](const char* name) {
      const Feature* feature = find_feature(features, name);
      if (feature == nullptr) {
        fail(
            "pi0.5 needs \"{}\", which the dataset lacks. It has: {}. Name the right one with "
            "--rename_map='{{\"NAME\": \"{}\"}}'.",
            name, fmt::join(feature_names(features), ", "), name);
      }
      return Feature{.name = name, .shape = {feature->value_count()}, .names = feature->names};
    };
    inputs_ = features_of_type(inputs_.empty() ? features : inputs_, FeatureType::kVisual);
    inputs_.push_back(required(kState));
    const Feature action = required(kAction);
    config().output_features = features_to_json({action});
    if (!given("action_feature_names")) {
      config().action_feature_names.reset();
      if (!action.names.empty()) config().action_feature_names = action.names;
    }
    if (given("use_relative_actions") || config().use_relative_actions) {
      processors_.relative_actions = {.enabled = config().use_relative_actions,
                                      .exclude_joints = config().relative_exclude_joints,
                                      .action_names = config().action_feature_names};
    }
    if (processors_.relative_actions.enabled) {
      log::warn(
          "Actions are relative, and are normalised with the dataset's action statistics. As "
          "in LeRobot, those must have been computed from relative actions.");
    }
    Statistics statistics;
    for (const auto& [name, values] : data.statistics)
      statistics[renamed(name, rename_map)] = values;
    processors_.normalizer = {config().normalization_mapping, statistics, "The dataset"};
    processors_.unnormalizer = processors_.normalizer;
  }

  void complete_features() {
    Features cameras = features_of_type(inputs_, FeatureType::kVisual);
    if (cameras.empty()) {
      fail("pi0.5 needs at least one camera, and {} has none.",
           request_.data != nullptr ? "the dataset" : config_source());
    }
    // A checkpoint that LeRobot fine-tuned still lists its base model's state size.
    const Feature* listed = find_feature(inputs_, kState);
    const Feature state{.name = kState,
                        .shape = {processors_.normalizer.size_of(kState).value_or(
                            listed != nullptr ? listed->value_count() : config().max_state_dim)}};
    const Features outputs = features_from_json(config().output_features, config_source());
    const Feature* action = find_feature(outputs, kAction);
    action_ = {.name = kAction,
               .shape = {action != nullptr ? action->value_count() : config().max_action_dim}};

    Features normalized{state, action_};
    std::ranges::copy_if(cameras, std::back_inserter(normalized),
                         [&](const Feature& camera) { return !is_placeholder_camera(camera); });
    processors_.normalizer.prepare(normalized);
    processors_.unnormalizer.prepare({action_});
    if (request_.data != nullptr) processors_.normalizer.warn_of_outliers(action_);

    const std::int64_t side = config().image_resolution[0];
    for (std::int64_t i = 0; i < config().empty_cameras; ++i) {
      const Feature empty{.name = fmt::format("{}{}", kPlaceholderCamera, i),
                          .dtype = "image",
                          .shape = {side, side, 3}};
      if (find_feature(cameras, empty.name) == nullptr) cameras.push_back(empty);
    }
    inputs_ = cameras;
    inputs_.push_back(state);
    config().input_features = features_to_json(inputs_);
  }

  Tokenizer choose_tokenizer() {
    if (!flags_.tokenizer.empty()) {
      processors_.tokenizer_name = flags_.tokenizer;
      return find_tokenizer(options_detail::expand_home(flags_.tokenizer).string(), {});
    }
    if (has_checkpoint()) return find_tokenizer(processors_.tokenizer_name, request_.checkpoint);
    std::vector<std::string> prompts{write_prompt("", std::array{-2.0F, 0.0F})};
    for (const std::string& task : request_.data->tasks) {
      prompts.push_back(write_prompt(task, std::array{0.0F}));
    }
    return Tokenizer::from_words(prompts);
  }

  void choose_new_sizes(const Tokenizer& tokenizer) {
    Sizes& sizes = flags_.settings.sizes;
    const Sizes published;
    if (config().paligemma_variant == "gemma_300m") sizes.backbone = published.expert;
    if (config().action_expert_variant == "gemma_2b") sizes.expert = published.backbone;
    sizes.expert.depth = sizes.backbone.depth;
    sizes.expert.head_dim = sizes.backbone.head_dim;
    const bool is_tiny = request_.size == "tiny";
    sizes.vocabulary = std::max(tokenizer.vocabulary_size(), is_tiny ? 0 : published.vocabulary);
    // The loss ignores padded dimensions, so to a model trained on one robot they are only noise.
    if (is_tiny && !given("max_action_dim")) config().max_action_dim = action_.value_count();
    sizes.action_dim = config().max_action_dim;
  }

  void choose_sizes(const Tokenizer& tokenizer) {
    Sizes& sizes = flags_.settings.sizes;
    if (weights_) {
      const Json asked = options_.to_json()["policy"]["sizes"];
      sizes = weights_->sizes();
      const Json found = options_.to_json()["policy"]["sizes"];
      for (const auto& [name, value] : asked.items()) {
        if (given("sizes." + name) && value != found[name]) {
          fail_usage("--policy.sizes.{} is for new models: the checkpoint's tensors make it {}.",
                     name, dump_json(found[name]));
        }
      }
      if (given("max_action_dim")) sizes.action_dim = config().max_action_dim;
      config().max_action_dim = sizes.action_dim;
    } else {
      choose_new_sizes(tokenizer);
    }
    sizes.vision.image_size = config().image_resolution[0];
    sizes.min_period = config().min_period;
    sizes.max_period = config().max_period;
    if (!weights_) check_sizes(sizes, "--policy.sizes");
    if (action_.value_count() > sizes.action_dim) {
      fail(
          "Actions have {} values, and this model takes at most {}. A new model takes more with "
          "--policy.max_action_dim={}.",
          action_.value_count(), sizes.action_dim, action_.value_count());
    }
  }

  PolicySpec spec() {
    return {.type = "pi05",
            .inputs = inputs_,
            .action = action_,
            .rename_map = processors_.rename_map,
            .chunk_size = config().chunk_size,
            .n_action_steps = config().n_action_steps,
            .sampler_steps = config().num_inference_steps};
  }

  const PlanRequest& request_;
  Flags flags_;
  Options options_;
  std::shared_ptr<const StoredWeights> weights_;
  Processors processors_;
  Features inputs_;
  Feature action_;
};

}  // namespace

std::unique_ptr<PolicyPlan> plan(const PlanRequest& request) { return Planner(request).run(); }

std::string settings_help() {
  Flags flags;
  Options options;
  options.group("policy", flags);
  return options.help();
}

}  // namespace sinew::pi05
