#include "policies/openvla/plan.h"

#include <algorithm>
#include <ranges>
#include <tuple>

#include "base/log.h"
#include "base/text.h"
#include "policies/checkpoint_folder.h"
#include "policies/openvla/oft_files.h"
#include "policies/openvla/policy.h"
#include "policies/openvla/prismatic.h"
#include "policies/openvla/prompt.h"
#include "policies/openvla/robot.h"
#include "policies/planner.h"
#include "policies/policy_features.h"

namespace sinew::openvla {
namespace {

/// What "all-linear" means in OpenVLA's own PEFT: with the head and the patches' convolutions.
constexpr std::string_view kAllLinearLayers =
    R"((vision_backbone\..*\.(qkv|proj|q|kv|fc[12])|projector\.fc[123])"
    R"(|language_model\.(.*_proj|lm_head)))";

constexpr PolicyTraits kOpenVla{.type = kType,
                                .title = "OpenVLA",
                                .steps = {.prompt = kType},
                                .is_vla = true,
                                .lora_targets = kAllLinearLayers};

struct OpenVlaFlags {
  Config config;
  SizeFlags sizes;
  std::string tokenizer;

  void describe(Options& options) {
    config.describe(options);
    options.group("sizes", sizes);
    options.add("tokenizer", tokenizer,
                "a folder, a Hub name or a tokenizer.json; by default the checkpoint's, and for a "
                "new model one made from the dataset's words");
  }
};

class OpenVlaPlanner : Planner {
 public:
  /// LoRA's defaults are written into `request`.
  explicit OpenVlaPlanner(PlanRequest& request)
      : Planner(request, kOpenVla),
        peft_(&request.peft),
        flags_{.config = Config::preset(request.size)},
        blueprint_{.layout = {.sizes = Sizes::preset(request.size)}} {
    options().group("policy", flags_);
  }

  std::unique_ptr<PolicyPlan> run() {
    if (has_checkpoint()) read_checkpoint();
    apply_flags();
    flags_.sizes.apply_to(sizes());
    for (VitSizes& tower : sizes().towers) tower.heads = config().vision_heads;
    if (data() != nullptr) rename_dataset();
    choose_statistics();
    settle_rename_maps();
    choose_habits();
    blueprint_.config = config();
    const DatasetBounds bounds = blueprint_.bounds(blueprint_.unnorm_key);
    fit_oft_modules(bounds);
    if (data() != nullptr) warn_of_collapsed_actions();
    const Tokenizer tokenizer = choose_tokenizer();
    sizes().check(config_source());
    if (peft_->is_given() && has_checkpoint() && !weights().adapter()) choose_lora_defaults();
    blueprint_.spec = describe_policy(bounds);
    choose_conventions(blueprint_.spec, bounds);
    blueprint_.config = config();

    auto policy = std::make_unique<OpenVlaPolicy>(blueprint_, tokenizer);
    for (Parameter& parameter : policy->parameters().all()) {
      parameter.is_new = std::ranges::any_of(
          new_modules_, [&](const char* module) { return parameter.name.starts_with(module); });
    }
    return finish(std::move(policy));
  }

 private:
  Config& config() { return flags_.config; }
  Sizes& sizes() { return blueprint_.layout.sizes; }
  NormStats& statistics() { return blueprint_.layout.statistics; }
  [[nodiscard]] const TrainingData* data() const { return request().data; }

  void read_checkpoint() {
    config() = Config::preset("full");
    config().read(request().checkpoint);
    if (!request().uses_saved_config) config().training = Config::preset("full").training;
    // Another architecture is refused before its weights are looked for.
    if (fs::exists(request().checkpoint / "config.json")) Layout::read(request().checkpoint);
    open_weights([this](StoredWeights& whole, const fs::path& place) { read_whole(whole, place); });
    if (weights().adapter()) complete_adapter();
    const Json text = json_get_or(blueprint_.layout.original, "text_config", Json::object(), "");
    if (json_get_or(text, "tie_word_embeddings", false, config_source())) {
      weights().tie(fmt::format("{}.weight", kLanguageHead),
                    fmt::format("{}.embed_tokens.weight", kTextPrefix));
    }
    sizes().measure(weights());
    if (sizes().head_actions > 0) config().variant = "oft";
  }

  /// `place` is the checkpoint, or its base if it is an adapter.
  void read_whole(StoredWeights& whole, const fs::path& place) {
    const fs::path& checkpoint = request().checkpoint;
    layout_source_ = fs::exists(checkpoint / "config.json") ? checkpoint : place;
    blueprint_.layout = fs::is_directory(layout_source_) ? Layout::read(layout_source_)
                                                         : read_prismatic_layout(layout_source_);
    if (fs::is_directory(place)) {
      add_oft_modules(whole, place);
      return;
    }
    // The other flags can only be applied once the checkpoint has been read.
    const auto flag = [&](const char* name, const std::string& saved) {
      return json_get_or(request().settings, name, saved, "--policy");
    };
    convert_prismatic_weights(whole, {flag("dino_weights", config().dino_weights),
                                      flag("siglip_weights", config().siglip_weights)});
  }

  void complete_adapter() {
    const fs::path& checkpoint = request().checkpoint;
    if (layout_source_ == checkpoint) {
      // One that was trained here holds all of OFT's modules that it uses.
      weights().rename([&](const std::string& name) {
        const bool is_oft = name.starts_with(kActionHead) || name.starts_with(kStateProjector);
        return is_oft && !weights().adapter()->changes().contains(name) ? "" : name;
      });
      return;
    }
    const fs::path run = run_folder_of(checkpoint);
    if (add_oft_modules(weights(), run) && continues_adapter()) {
      fail_usage(
          "The adapter in {} cannot be trained further, since it lacks OFT's modules. Make a whole "
          "policy with `sinew merge`, and start a new adapter on that.",
          checkpoint);
    }
    if (const fs::path own = run / "dataset_statistics.json"; fs::exists(own)) {
      statistics() = NormStats(read_json(own), own.string());
    } else if (data() == nullptr) {
      log::warn("{} is missing, so only the base's statistics are known. Copy it from the run.",
                own);
    }
  }

  /// A saved map applies until `--rename_map` replaces it.
  void adopt_rename_map(const std::string& key) {
    if (!request().rename_map) processors().rename_map = config().rename_maps[key];
  }

  void rename_dataset() {
    const std::vector<std::string> keys = statistics().keys();
    if (data()->robots.empty() && keys.size() == 1) adopt_rename_map(keys.front());
    offered_ = renamed(data()->features, processors().rename_map);
  }

  void settle_rename_maps() {
    std::map<std::string, RenameMap>& maps = config().rename_maps;
    if (data() == nullptr) {
      adopt_rename_map(blueprint_.unnorm_key);
    } else {
      const std::vector<TrainingRobot>& robots = data()->robots;
      maps.clear();
      for (const TrainingRobot& robot : robots | std::views::drop(1)) {
        maps[robot.name] = robot.rename_map;
      }
      if (!robots.empty()) processors().rename_map = robots.front().rename_map;
    }
    maps[blueprint_.unnorm_key] = processors().rename_map;
    std::erase_if(maps, [](const auto& entry) { return entry.second.empty(); });
  }

  void choose_statistics() {
    if (data() == nullptr) {
      blueprint_.unnorm_key = choose_saved_statistics(request(), statistics());
      return;
    }
    if (find_feature(offered_, kAction) == nullptr) {
      fail(
          "OpenVLA needs \"action\", which the dataset lacks. It has: {}. Name the right one with "
          "--rename_map='{{\"NAME\": \"action\"}}', or compose it of several.{}",
          fmt::join(feature_names(offered_), ", "), data()->advice);
    }
    std::tie(statistics(), blueprint_.unnorm_key) =
        statistics_of_data(request(), processors().rename_map);
  }

  /// Settles what depends on the variant and on the robot.
  void choose_habits() {
    Config& chosen = config();
    const std::string& key = blueprint_.unnorm_key;
    const RobotHabits habits =
        chosen.is_oft()
            ? RobotHabits::of(key,
                              statistics().bounds(key, RangeKind::kQuantiles, false).action.size())
            : RobotHabits{.chunk_size = 1, .cameras = 1};
    if (given("variant") && chosen.is_oft() != (sizes().head_actions > 0)) forget_other_variant();
    if (given("chunk_size") && !given("n_action_steps")) chosen.n_action_steps.reset();
    chosen.chunk_size = chosen.chunk_size.value_or(habits.chunk_size);
    if (!chosen.is_oft() && chosen.chunk_size != 1) {
      fail_usage("OpenVLA predicts one action. For chunks, train with --policy.variant=oft.");
    }
    std::int64_t steps = chosen.n_action_steps.value_or(*chosen.chunk_size);
    fit_action_steps(steps, *chosen.chunk_size);
    chosen.n_action_steps = steps;
    chosen.normalization_type = chosen.normalization_type.value_or(habits.normalization_type);
    const bool has_state =
        data() != nullptr ? find_feature(offered_, kState) != nullptr : sizes().state_size > 0;
    chosen.use_proprio = chosen.use_proprio.value_or(chosen.is_oft() && has_state);
    if (chosen.use_proprio == true && !has_state) {
      fail_usage("--policy.use_proprio is true, but {}. Set it to false.",
                 data() != nullptr ? "the dataset has no observation.state"
                                   : "the checkpoint has no proprio_projector");
    }
    // At the tiny model's 32 pixels, only a wrist's camera shows enough to grasp by.
    const std::int64_t least = request().size == "tiny" ? 2 : 1;
    choose_cameras(chosen, {.offered = data() != nullptr ? &offered_ : nullptr,
                            .usual_count = std::max(habits.cameras, least),
                            .are_named = given("cameras"),
                            .are_counted = given("num_images_in_input")});
  }

  /// What was saved with one variant says nothing of the other.
  void forget_other_variant() {
    Config& chosen = config();
    if (!given("chunk_size")) chosen.chunk_size.reset();
    if (!given("n_action_steps")) chosen.n_action_steps.reset();
    if (!given("num_images_in_input")) chosen.num_images_in_input.reset();
    if (!given("cameras")) chosen.cameras.clear();
    if (!given("use_proprio")) chosen.use_proprio.reset();
    if (!given("normalization_type")) chosen.normalization_type.reset();
  }

  void warn_of_collapsed_actions() {
    for (const std::string& key : statistics().keys()) {
      for (const std::int64_t i : blueprint_.bounds(key).action.collapsed_dimensions()) {
        log::warn(
            "action[{}] of {} varies, but its q01 and q99 are equal, so the policy will always "
            "give that value. To learn it, train with --policy.normalization_type=bounds.",
            i, key);
      }
    }
  }

  void fit_oft_modules(const DatasetBounds& bounds) {
    const std::int64_t actions = config().is_oft() ? bounds.action.size() : 0;
    const std::int64_t state = bounds.state ? bounds.state->size() : 0;
    fit_module(kActionHead, sizes().head_actions, actions);
    fit_module(kStateProjector, sizes().state_size, state);
    if (data() == nullptr) return;
    for (const std::string& key : statistics().keys()) {
      const DatasetBounds other = blueprint_.bounds(key);
      if ((actions > 0 && other.action.size() != actions) ||
          (other.state && other.state->size() != state)) {
        fail_usage(
            "OFT's modules are built for one size of action and state, in which {} and {} differ. "
            "Leave one out, or train with --policy.variant=tokens --policy.use_proprio=false.",
            blueprint_.unnorm_key, key);
      }
    }
  }

  /// A module of the checkpoint that is for another size, or not wanted, is left behind.
  void fit_module(const char* module, std::int64_t& size, std::int64_t wanted) {
    const std::int64_t stored = std::exchange(size, wanted);
    if (!has_checkpoint() || stored == wanted) return;
    if (data() == nullptr && (wanted > 0 || std::string_view(module) == kActionHead)) {
      fail(
          "{} has {}, but its settings and the statistics of {} call for {}. Check "
          "--policy.variant and --policy.unnorm_key, and that no file of the checkpoint is "
          "missing.",
          request().checkpoint,
          stored > 0 ? fmt::format("its {} for {} values", module, stored)
                     : fmt::format("no {}", module),
          blueprint_.unnorm_key, wanted > 0 ? fmt::format("one for {} values", wanted) : "none");
    }
    weights().rename([&](const std::string& name) { return name.starts_with(module) ? "" : name; });
    if (wanted == 0) return;
    log::info("The {} for {} values starts at random.", module, wanted);
    new_modules_.push_back(module);
  }

  Tokenizer choose_tokenizer() {
    const bool is_named = !flags_.tokenizer.empty();
    if (!is_named && !has_checkpoint()) {
      std::vector<std::string> prompts{prompt_for("")};
      for (const std::string& task : data()->tasks) prompts.push_back(prompt_for(task));
      Tokenizer words = Tokenizer::from_words(prompts);
      sizes().end_token = 1;
      blueprint_.layout.original["text_config"]["bos_token_id"] = 2;
      sizes().vocabulary = std::max(
          sizes().vocabulary, words.vocabulary_size() + sizes().action_bins + sizes().spare_tokens);
      return words;
    }
    fs::path place = is_named ? options_detail::expand_home(flags_.tokenizer) : layout_source_;
    if (!is_named && !fs::is_directory(place)) place = kPublishedTokenizer;
    Tokenizer tokenizer = find_tokenizer(place.string(), {});
    if (sizes().vocabulary == 0) {
      sizes().vocabulary = tokenizer.vocabulary_size() + sizes().action_bins + sizes().spare_tokens;
    }
    check_vocabulary(tokenizer, sizes().vocabulary, config_source());
    return tokenizer;
  }

  /// Those of OpenVLA's finetune.py, which has PyTorch's AdamW as it comes.
  void choose_lora_defaults() {
    constexpr std::int64_t kRank = 32;
    constexpr std::int64_t kLargestAlpha = 16;
    peft_->r = peft_->r.value_or(kRank);
    peft_->lora_alpha = peft_->lora_alpha.value_or(std::min(*peft_->r, kLargestAlpha));
    peft_->init_type = peft_->init_type.value_or("gaussian");
    std::vector<std::string> whole =
        peft_->full_training_modules.value_or(std::vector<std::string>{});
    for (const auto& [module, size] :
         {std::pair{kActionHead, sizes().head_actions}, {kStateProjector, sizes().state_size}}) {
      if (size > 0 && std::ranges::count(whole, module) == 0) whole.emplace_back(module);
    }
    peft_->full_training_modules = whole;

    if (!given("image_aug")) config().image_aug = true;
    TrainingPreset& training = config().training;
    if (!given("optimizer_lr")) training.lr = 5e-4;
    if (!given("optimizer_weight_decay")) training.weight_decay = 1e-2;
    if (!given("optimizer_grad_clip_norm")) training.grad_clip_norm = 0;
  }

  PolicySpec describe_policy(const DatasetBounds& bounds) {
    const Config& chosen = config();
    PolicySpec described = spec();
    const std::int64_t side = sizes().towers[0].image_size;
    for (std::int64_t i = 0; i < chosen.num_images_in_input; ++i) {
      described.inputs.push_back(
          {.name = chosen.cameras.empty() ? usual_camera_name(i) : chosen.cameras[i],
           .dtype = "image",
           .shape = {side, side, 3}});
    }
    if (bounds.state) described.inputs.push_back({.name = kState, .shape = {bounds.state->size()}});
    described.action = {.name = kAction, .shape = {bounds.action.size()}};
    described.chunk_size = chosen.chunk_size.value_or(1);
    described.n_action_steps = chosen.n_action_steps.value_or(1);
    described.dropped_last_frames = described.chunk_size - 1;
    described.masks_absent_cameras = false;
    described.takes_any_cameras = chosen.cameras.empty();
    described.reads_previous_action = !chosen.is_oft();
    described.figures = chosen.is_oft() ? std::vector<std::string>{"l1_loss"}
                                        : std::vector<std::string>{"action_accuracy", "l1_loss"};
    return described;
  }

  /// What OpenVLA's scripts do around the model.
  void choose_conventions(PolicySpec& described, const DatasetBounds& bounds) {
    Config& chosen = config();
    if ((data() != nullptr || given("image_aug")) && !given("center_crop")) {
      chosen.center_crop = chosen.image_aug;
    }
    if (data() != nullptr && !given("gripper_is_openness")) chosen.gripper_is_openness.reset();
    described.unnorm_key = blueprint_.unnorm_key;
    described.trains_on_crops = chosen.image_aug;
    described.gripper_is_openness =
        chosen.gripper_is_openness.value_or(bounds.action.leaves_last_as_is());
    // All the checkpoints that were published for LIBERO were trained on crops, and none says so.
    described.crops_centre = chosen.center_crop.value_or(
        described.gripper_is_openness && request().deployment.simulator == "libero");
    // An adapter must find its base's towers again from any folder.
    for (std::string* tower : {&chosen.dino_weights, &chosen.siglip_weights}) {
      if (fs::exists(*tower)) *tower = fs::absolute(*tower).string();
    }
  }

  PeftOptions* peft_;
  OpenVlaFlags flags_;
  Blueprint blueprint_;
  /// What gave the layout: the checkpoint, or the base of an adapter that has no config.json.
  fs::path layout_source_;
  /// The dataset's features, after renaming.
  Features offered_;
  std::vector<const char*> new_modules_;
};

}  // namespace

std::unique_ptr<PolicyPlan> plan(const PlanRequest& request) {
  PlanRequest own = request;
  return OpenVlaPlanner(own).run();
}

std::vector<Declaration> declare_settings() { return declarations_of("policy", OpenVlaFlags{}); }

}  // namespace sinew::openvla
