#include "policies/pi05/plan.h"

#include <algorithm>

#include "base/log.h"
#include "policies/pi05/openpi.h"
#include "policies/pi05/policy.h"
#include "policies/pi05/prompt.h"
#include "policies/pi05/sizes.h"
#include "policies/planner.h"
#include "policies/policy_features.h"

namespace sinew::pi05 {
namespace {

struct Flags {
  Settings settings;
  std::string tokenizer;

  void describe(Options& options) {
    settings.config.describe(options);
    settings.extras.describe(options);
    options.add(
        "tokenizer", tokenizer,
        "a Hub name, folder, tokenizer.json or SentencePiece file; by default the checkpoint's, or "
        "for a new model one made from the dataset's words");
    SizeOptions sizes{settings.sizes};
    options.group("sizes", sizes);
  }
};

/// LeRobot also lists pi0's state and time projections, which have other names or none here.
constexpr std::string_view kLoraTargets =
    R"((.*\.gemma_expert\..*\.self_attn\.(q|v)_proj|model\.()"
    "state_proj|action_in_proj|action_out_proj|action_time_mlp_in|action_time_mlp_out))";

constexpr PolicyTraits kTraits{.type = "pi05",
                               .title = "pi0.5",
                               .steps = {.prompt = kPromptStep, .prompt_holds_state = true},
                               .is_vla = true,
                               .lora_targets = kLoraTargets};

class Pi05Planner : Planner {
 public:
  explicit Pi05Planner(const PlanRequest& request)
      : Planner(request, kTraits), flags_{.settings = Settings::preset(request.size)} {
    options().group("policy", flags_);
  }

  std::unique_ptr<PolicyPlan> run() {
    if (request().is_openpi) {
      read_openpi();
    } else {
      if (has_checkpoint()) read_settings();
      apply_flags(config());
    }
    check_flags();
    remark_on_conventions();
    if (request().data != nullptr) adopt_relative_actions(*request().data);
    // What is saved must say what the processors do.
    config().tokenizer_max_length = processors().max_tokens;
    config().use_relative_actions = processors().relative_actions.enabled;
    const std::int64_t side = config().image_resolution[0];
    choose_features(config(), {.state_size = config().max_state_dim,
                               .action_size = config().max_action_dim,
                               .empty_cameras = config().empty_cameras,
                               .empty_camera_shape = {side, side, 3}});
    const Tokenizer tokenizer = choose_tokenizer();
    choose_sizes(tokenizer);

    PolicySpec chosen = spec();
    chosen.chunk_size = config().chunk_size;
    chosen.n_action_steps = config().n_action_steps;
    chosen.chunks_in_real_time = config().rtc_config.enabled;
    chosen.sampler_steps = config().num_inference_steps;
    auto plan =
        finish(std::make_unique<Pi05Policy>(chosen, flags_.settings, processors(), tokenizer));
    if (has_checkpoint()) {
      check_sizes(flags_.settings.sizes, weights().path().string());
      check_vocabulary(tokenizer, flags_.settings.sizes.vocabulary, weights().path().string());
    }
    return plan;
  }

 private:
  Config& config() { return flags_.settings.config; }

  void adopt_settings(const Settings& saved) {
    if (request().uses_saved_config) {
      config() = saved.config;
      flags_.settings.extras = saved.extras;
      return;
    }
    // The weights make sense only with these.
    config().image_resolution = saved.config.image_resolution;
    config().min_period = saved.config.min_period;
    config().max_period = saved.config.max_period;
    flags_.settings.extras.adopt_conventions(saved.extras);
  }

  void read_settings() {
    Settings saved;
    saved.read(request().checkpoint);
    adopt_settings(saved);
    open_checkpoint();
    // Version 0.5 untied the embedding from the head, and 0.5.1 added relative actions.
    const NamedShapes& stored = weights().shapes();
    is_from_lerobot_04_ = stored.contains(kEmbeddingName) != stored.contains(kBackboneHeadName) &&
                          !read_json(config_source()).contains("use_relative_actions");
    use_lerobot_names(weights());
  }

  void read_openpi() {
    const OpenpiCheckpoint checkpoint(request());
    adopt_settings(checkpoint.settings());
    open_weights();
    use_lerobot_names(weights());
    if (weights().shapes().contains("model.state_proj.weight")) {
      fail("{} holds openpi's pi0, and Sinew runs only pi0.5. Convert one of its pi05 checkpoints.",
           request().checkpoint);
    }
    apply_flags(config());
    if (!checkpoint.has_horizon() && !given("chunk_size") && request().data == nullptr) {
      fail_usage(
          "openpi does not save action_horizon with {}. Give it with --policy.chunk_size: "
          "10 for pi05_libero, 15 for pi05_droid, and by default 50.",
          request().checkpoint);
    }
    checkpoint.complete(config(), processors());
    log::info("{} is from openpi. It runs with chunks of {}, and --policy.state_in_prompt={}.",
              request().checkpoint, config().chunk_size, flags_.settings.extras.state_in_prompt);
  }

  void remark_on_conventions() {
    if (is_from_lerobot_04_ && !given("pad_state") && !given("letterbox_value")) {
      log::warn(
          "{} was saved by LeRobot 0.4, and runs here as it does in 0.6. If 0.4 also trained "
          "it, give it the inputs that it knows: --policy.pad_state=true "
          "--policy.letterbox_value=-3.",
          request().checkpoint);
    }
    if (request().data != nullptr && !flags_.settings.extras.has_lerobots_conventions()) {
      log::warn(
          "LeRobot 0.6 will load this policy but compute other actions, unless it is trained "
          "with --policy.state_in_prompt=true --policy.pad_state=false "
          "--policy.letterbox_value=-1 --policy.antialias=false.");
    }
  }

  void check_flags() {
    Config& chosen = config();
    fit_action_steps(chosen.n_action_steps, chosen.chunk_size);
    if (chosen.image_resolution[0] != chosen.image_resolution[1]) {
      fail_usage("--policy.image_resolution must be square, but is {}.", chosen.image_resolution);
    }
    if (!has_checkpoint() || given("tokenizer_max_length")) {
      processors().max_tokens = chosen.tokenizer_max_length;
    }
    if (request().data == nullptr && given("use_relative_actions") &&
        chosen.use_relative_actions != processors().relative_actions.enabled) {
      fail_usage("--policy.use_relative_actions can be changed only when fine-tuning.");
    }
  }

  void adopt_relative_actions(const TrainingData& data) {
    if (!given("action_feature_names")) {
      const Features features = renamed(data.features, processors().rename_map);
      const Feature* named = find_feature(features, kAction);
      config().action_feature_names.reset();
      if (named != nullptr && !named->names.empty()) config().action_feature_names = named->names;
    }
    if (given("use_relative_actions") || config().use_relative_actions) {
      processors().relative_actions = {.enabled = config().use_relative_actions,
                                       .exclude_joints = config().relative_exclude_joints,
                                       .action_names = config().action_feature_names};
    }
    if (processors().relative_actions.enabled && !data.robots.empty()) {
      fail_usage(
          "Relative actions need stored statistics of relative actions, which cannot be pooled "
          "over "
          "datasets. Pass --policy.use_relative_actions=false, or merge the datasets.");
    }
    if (processors().relative_actions.enabled) {
      log::warn(
          "Actions are relative, and are normalised with the dataset's action statistics. As "
          "in LeRobot, those must have been computed from relative actions.");
    }
  }

  Tokenizer choose_tokenizer() {
    if (!flags_.tokenizer.empty()) {
      processors().tokenizer_name = flags_.tokenizer;
      return find_tokenizer(options_detail::expand_home(flags_.tokenizer).string(), {});
    }
    if (has_checkpoint()) return find_tokenizer(processors().tokenizer_name, request().checkpoint);
    std::vector<std::string> prompts{write_prompt("", std::array{-2.0F, 0.0F})};
    for (const std::string& task : request().data->tasks) {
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
    const bool is_tiny = request().size == "tiny";
    if (!given("sizes.vocabulary")) {
      sizes.vocabulary = std::max(tokenizer.vocabulary_size(), is_tiny ? 0 : published.vocabulary);
    } else if (sizes.vocabulary < tokenizer.vocabulary_size()) {
      fail_usage("--policy.sizes.vocabulary is {}, but the tokenizer has {} tokens. Raise it.",
                 sizes.vocabulary, tokenizer.vocabulary_size());
    }
    // The loss ignores padded dimensions, so to a model trained on one robot they are only noise.
    if (is_tiny && !given("max_action_dim")) config().max_action_dim = widest(kAction);
    sizes.action_dim = config().max_action_dim;
  }

  void choose_sizes(const Tokenizer& tokenizer) {
    Sizes& sizes = flags_.settings.sizes;
    if (has_checkpoint()) {
      const Json asked = options().to_json()["policy"]["sizes"];
      sizes = stored_sizes(weights());
      const Json found = options().to_json()["policy"]["sizes"];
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
    if (!has_checkpoint()) check_sizes(sizes, "--policy.sizes");
    if (widest(kAction) > sizes.action_dim) {
      fail(
          "Actions have {} values, and this model takes at most {}. A new model takes more with "
          "--policy.max_action_dim={}.",
          widest(kAction), sizes.action_dim, widest(kAction));
    }
  }

  Flags flags_;
  bool is_from_lerobot_04_ = false;
};

}  // namespace

std::unique_ptr<PolicyPlan> plan(const PlanRequest& request) { return Pi05Planner(request).run(); }

std::vector<Declaration> declare_settings() { return declarations_of("policy", Flags{}); }

}  // namespace sinew::pi05
