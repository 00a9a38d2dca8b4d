#include "policies/pi05/plan.h"

#include <algorithm>

#include "base/log.h"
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
    options.add("tokenizer", tokenizer,
                "a folder, tokenizer.json or SentencePiece file; by default the checkpoint's, or "
                "for a new model one made from the dataset's words");
    SizeOptions sizes{settings.sizes};
    options.group("sizes", sizes);
  }
};

constexpr PolicyTraits kTraits{.type = "pi05",
                               .title = "pi0.5",
                               .steps = {.prompt = kPromptStep, .prompt_holds_state = true},
                               .is_vla = true};

class Pi05Planner : Planner {
 public:
  explicit Pi05Planner(const PlanRequest& request)
      : Planner(request, kTraits), flags_{.settings = Settings::preset(request.size)} {
    options().group("policy", flags_);
  }

  std::unique_ptr<PolicyPlan> run() {
    if (has_checkpoint()) read_settings();
    apply_flags(config());
    check_flags();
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

  void read_settings() {
    Settings saved;
    saved.read(request().checkpoint);
    if (request().uses_saved_config) {
      config() = saved.config;
      flags_.settings.extras = saved.extras;
    } else {
      // The weights make sense only with these.
      config().image_resolution = saved.config.image_resolution;
      config().min_period = saved.config.min_period;
      config().max_period = saved.config.max_period;
    }
    open_checkpoint();
    use_lerobot_names(weights());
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
    sizes.vocabulary = std::max(tokenizer.vocabulary_size(), is_tiny ? 0 : published.vocabulary);
    // The loss ignores padded dimensions, so to a model trained on one robot they are only noise.
    if (is_tiny && !given("max_action_dim")) config().max_action_dim = action().value_count();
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
    if (action().value_count() > sizes.action_dim) {
      fail(
          "Actions have {} values, and this model takes at most {}. A new model takes more with "
          "--policy.max_action_dim={}.",
          action().value_count(), sizes.action_dim, action().value_count());
    }
  }

  Flags flags_;
};

}  // namespace

std::unique_ptr<PolicyPlan> plan(const PlanRequest& request) { return Pi05Planner(request).run(); }

std::string settings_help() {
  Flags flags;
  Options options;
  options.group("policy", flags);
  return options.help();
}

}  // namespace sinew::pi05
