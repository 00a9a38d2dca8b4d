#include "policies/smolvla/plan.h"

#include <algorithm>

#include "policies/planner.h"
#include "policies/policy_features.h"
#include "policies/smolvla/aloha.h"
#include "policies/smolvla/backbone.h"
#include "policies/smolvla/policy.h"

namespace sinew::smolvla {
namespace {

constexpr std::string_view kLoraTargets =
    R"((model\.vlm_with_expert\.lm_expert\..*\.(q|v)_proj|model\.()"
    "state_proj|action_in_proj|action_out_proj|action_time_mlp_in|action_time_mlp_out))";

constexpr PolicyTraits kSmolVla{.type = "smolvla",
                                .title = "SmolVLA",
                                .steps = {.prompt = kPromptStep},
                                .is_vla = true,
                                .lora_targets = kLoraTargets};

struct SmolVlaFlags {
  Settings settings;
  std::string tokenizer;

  void describe(Options& options) {
    settings.config.describe(options);
    settings.extras.describe(options);
    options.add("tokenizer", tokenizer,
                "a folder, a Hub name or a tokenizer.json; by default the checkpoint's or the "
                "backbone's, and for a random backbone one made from the dataset's words");
  }
};

/// Llama's rule: eight thirds of the width, rounded up to a multiple of 256.
std::int64_t mlp_width_for(std::int64_t width) { return ((4 * (2 * width / 3)) + 255) / 256 * 256; }

void read_llama_widths(LlamaSizes& sizes, const StoredWeights& weights, std::string_view prefix) {
  weights.vote(sizes.width, prefix,
               {{"q_proj.weight", 1}, {"o_proj.weight", 0}, {"up_proj.weight", 1}});
  weights.vote(sizes.mlp_width, prefix,
               {{"gate_proj.weight", 0}, {"up_proj.weight", 0}, {"down_proj.weight", 1}});
}

class SmolVlaPlanner : Planner {
 public:
  explicit SmolVlaPlanner(const PlanRequest& request)
      : Planner(request, kSmolVla), flags_{.settings = Settings::preset(request.size)} {
    options().group("policy", flags_);
  }

  std::unique_ptr<PolicyPlan> run() {
    if (has_checkpoint()) read_settings();
    apply_flags(config());
    fit_action_steps(config().n_action_steps, config().chunk_size);
    if (!has_checkpoint() || given("tokenizer_max_length")) {
      processors().max_tokens = config().tokenizer_max_length;
    }
    config().tokenizer_max_length = processors().max_tokens;
    choose_features(config(), {.state_size = config().max_state_dim,
                               .action_size = config().max_action_dim,
                               .empty_cameras = config().empty_cameras,
                               .empty_camera_shape = {480, 640, 3}});
    choose_backbone();
    const Tokenizer tokenizer = choose_tokenizer();
    choose_picture_size();
    choose_expert();
    choose_vector_sizes();
    if (config().add_image_special_tokens) sizes().picture_marks = find_picture_marks(tokenizer);

    PolicySpec chosen = spec();
    chosen.chunk_size = config().chunk_size;
    chosen.n_action_steps = config().n_action_steps;
    chosen.chunks_in_real_time = config().rtc_config.enabled;
    chosen.sampler_steps = config().num_steps;
    auto policy = std::make_unique<SmolVlaPolicy>(chosen, flags_.settings, processors(), tokenizer);
    std::string pretrained = has_checkpoint() ? "" : start_backbone(policy->parameters());
    return finish(std::move(policy), std::move(pretrained));
  }

 private:
  Config& config() { return flags_.settings.config; }
  Sizes& sizes() { return flags_.settings.sizes; }
  bool has_own_backbone() { return config().vlm_model_name.empty(); }

  void read_settings() {
    Settings saved;
    saved.read(request().checkpoint);
    if (request().uses_saved_config) {
      flags_.settings = saved;
    } else {
      config().adopt_structure(saved.config);
    }
    open_checkpoint();
  }

  /// Head counts come from the backbone's config.json, and what the tensors show from them.
  void choose_backbone() {
    BackboneSizes& backbone = sizes().backbone;
    if (!has_own_backbone()) {
      backbone = find_backbone_sizes(config().vlm_model_name,
                                     given("vlm_model_name") ? fs::path() : request().checkpoint);
    }
    if (has_checkpoint()) {
      SiglipSizes& vision = backbone.vision;
      vision.depth = weights().count_layers(fmt::format("{}.encoder.layers", kVisionPrefix));
      weights().vote(vision.width, kVisionPrefix, {{"_proj.weight", 0}, {"fc1.weight", 1}});
      weights().vote(vision.mlp_width, kVisionPrefix, {{"fc1.weight", 0}, {"fc2.weight", 1}});
      weights().vote(backbone.vocabulary, kVlmPrefix, {{"embed_tokens.weight", 0}});
      read_llama_widths(backbone.text, weights(), kTextPrefix);
      weights().tie(kHeadName, fmt::format("{}.embed_tokens.weight", kTextPrefix));
    }
    if (config().num_vlm_layers > 0) {
      backbone.text.depth = std::min(backbone.text.depth, config().num_vlm_layers);
    }
    const LlamaSizes& text = backbone.text;
    if (backbone.vision.width % backbone.vision.heads != 0 || text.heads % text.kv_heads != 0 ||
        text.head_dim % 2 != 0) {
      fail(
          "The backbone {} does not fit: it has {} vision heads for a width of {}, and {} query "
          "heads of size {} for {} key heads. Name the right one with --policy.vlm_model_name.",
          config().vlm_model_name, backbone.vision.heads, backbone.vision.width, text.heads,
          text.head_dim, text.kv_heads);
    }
  }

  Tokenizer choose_tokenizer() {
    std::string& name = processors().tokenizer_name;
    const bool is_named = !flags_.tokenizer.empty() || given("vlm_model_name");
    if (!is_named && !has_checkpoint() && !config().load_vlm_weights) {
      std::vector<std::string> prompts;
      for (const std::string& task : request().data->tasks) prompts.push_back(task + '\n');
      Tokenizer words = Tokenizer::from_words(prompts);
      std::int64_t& vocabulary = sizes().backbone.vocabulary;
      vocabulary = std::max(words.vocabulary_size(), has_own_backbone() ? 0 : vocabulary);
      return words;
    }
    if (is_named || !has_checkpoint()) {
      name = flags_.tokenizer.empty() ? config().vlm_model_name : flags_.tokenizer;
    }
    Tokenizer tokenizer = find_tokenizer(options_detail::expand_home(name).string(),
                                         is_named ? fs::path() : request().checkpoint);
    if (has_own_backbone()) sizes().backbone.vocabulary = tokenizer.vocabulary_size();
    check_vocabulary(tokenizer, sizes().backbone.vocabulary,
                     has_checkpoint() ? weights().path().string() : config().vlm_model_name);
    return tokenizer;
  }

  void choose_picture_size() {
    BackboneSizes& backbone = sizes().backbone;
    SiglipSizes& vision = backbone.vision;
    // Without resizing, the pictures must suit the tower as they are.
    const Shape& camera = inputs().front().shape;
    const auto [width, height] = config().resize_imgs_with_padding.value_or(
        std::array{camera.size() == 3 ? camera[1] : 0, camera.size() == 3 ? camera[0] : 0});
    const std::int64_t unit = vision.patch_size * backbone.shuffle;
    if (width != height || width == 0 || width % unit != 0) {
      fail(
          "SmolVLA would see pictures of {}x{}, but its backbone needs a square whose side is a "
          "multiple of {}. Set --policy.resize_imgs_with_padding=[{},{}].",
          width, height, unit, std::max<std::int64_t>(width / unit, 1) * unit,
          std::max<std::int64_t>(width / unit, 1) * unit);
    }
    vision.image_size = width;
    vision.declares_norms_last = true;
    if (has_own_backbone()) vision.position_grid = vision.grid();
  }

  void choose_expert() {
    const LlamaSizes& text = sizes().backbone.text;
    ExpertSizes& expert = sizes().expert;
    static_cast<LlamaSizes&>(expert) = text;
    expert.width = static_cast<std::int64_t>(static_cast<double>(text.width) *
                                             config().expert_width_multiplier);
    expert.mlp_width = mlp_width_for(expert.width);
    if (has_checkpoint() && !given("expert_width_multiplier")) {
      read_llama_widths(expert, weights(), kExpertPrefix);
    }
    if (expert.width < 2 || expert.width % 2 != 0) {
      fail("The expert's width, {}, must be even. Change --policy.expert_width_multiplier.",
           expert.width);
    }
    if (config().num_expert_layers > 0) expert.depth = config().num_expert_layers;
    if (text.depth % expert.depth != 0) {
      fail("--policy.num_expert_layers is {}, which does not divide the backbone's {} layers.",
           expert.depth, text.depth);
    }
    expert.stride = text.depth / expert.depth;
    expert.self_attention_period =
        config().attention_mode == "self_attn"
            ? 1
            : std::max<std::int64_t>(config().self_attn_every_n_layers, 0);
    for (std::int64_t i = 0; i < expert.depth; ++i) {
      if (expert.attends_to_self(i) == expert.attends_to_self(i * expert.stride)) continue;
      fail(
          "With {} expert layers on {} of the backbone, layer {} would be built for one kind of "
          "attention and run with the other, which fails in LeRobot too. Use "
          "--policy.attention_mode=self_attn, or leave out --policy.num_expert_layers.",
          expert.depth, text.depth, i);
    }
    sizes().min_period = config().min_period;
    sizes().max_period = config().max_period;
  }

  void choose_vector_sizes() {
    const std::int64_t state = widest(kState);
    const std::int64_t actions = widest(kAction);
    if (config().adapt_to_pi_aloha && !processors().robots.empty()) {
      fail_usage(
          "--policy.adapt_to_pi_aloha is for ALOHA alone, not for several robots. Turn it off.");
    }
    // The loss ignores padded dimensions, so to a model trained on one robot they are only noise.
    if (request().size == "tiny" && !has_checkpoint() && !given("max_action_dim")) {
      config().max_action_dim = actions;
    }
    for (const auto& [what, size, most] : {std::tuple{"state", state, config().max_state_dim},
                                           {"action", actions, config().max_action_dim}}) {
      if (size > most) {
        fail(
            "The {0} has {1} values, and this model takes at most {2}. A new model takes more with "
            "--policy.max_{0}_dim={1}.",
            what, size, most);
      }
      if (config().adapt_to_pi_aloha && size < kAlohaJoints) {
        fail("--policy.adapt_to_pi_aloha needs ALOHA's {} joints, and the {} has {}. Turn it off.",
             kAlohaJoints, what, size);
      }
    }
    sizes().state_dim = config().max_state_dim;
    sizes().action_dim = config().max_action_dim;
  }

  /// Says what it started from, if anything.
  std::string start_backbone(ParameterSet& parameters) {
    if (!config().load_vlm_weights) return "";
    if (has_own_backbone()) {
      fail_usage(
          "--policy.load_vlm_weights needs a backbone. Name it with --policy.vlm_model_name.");
    }
    start_from(parameters, kVlmPrefix, open_backbone_weights(config().vlm_model_name));
    return fmt::format("the backbone, which is {}", config().vlm_model_name);
  }

  SmolVlaFlags flags_;
};

}  // namespace

std::unique_ptr<PolicyPlan> plan(const PlanRequest& request) {
  return SmolVlaPlanner(request).run();
}

std::vector<Declaration> declare_settings() {
  return declarations_of("policy", SmolVlaFlags{.settings = Settings::preset("full")});
}

}  // namespace sinew::smolvla
