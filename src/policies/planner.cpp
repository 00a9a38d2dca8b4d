#include "policies/planner.h"

#include <algorithm>
#include <ranges>
#include <set>
#include <utility>

#include "base/log.h"
#include "base/text.h"
#include "policies/checkpoint_folder.h"
#include "policies/embedded_statistics.h"
#include "policies/lora.h"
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

/// torch.compile wraps a module, and the wrapper shows in the names.
std::string without_compile_wrapper(const std::string& name) {
  return replace_all(name, "_orig_mod.", "");
}

}  // namespace

bool Planner::given(std::string_view name) const {
  return options_.given(fmt::format("policy.{}", name));
}

std::string Planner::config_source() const {
  if (!has_checkpoint()) return "--policy";
  const fs::path config = request_->checkpoint / "config.json";
  return (fs::exists(config) ? config : request_->checkpoint).string();
}

void Planner::open_weights(const PrepareWeights& prepare) {
  if (Adapter::is_used_in(request_->checkpoint)) {
    open_adapted_weights(prepare);
    return;
  }
  const PeftOptions& peft = request_->peft;
  if (peft.is_resumed && peft.is_given()) {
    fail_usage(
        "{} is from a run without LoRA, which cannot be resumed with --peft.*. Start a new run "
        "from it with --policy.path.",
        request_->checkpoint);
  }
  if (!request_->adapter_base.empty() && !peft.is_resumed) {
    fail_usage("--policy.adapter_base is for a PEFT adapter, and {} is none.",
               request_->checkpoint);
  }
  weights_ = std::make_shared<StoredWeights>(request_->checkpoint);
  weights_->rename(without_compile_wrapper);
  if (prepare) prepare(*weights_, request_->checkpoint);
  if (peft.is_given()) {
    base_ = describe_base(request_->checkpoint_name, request_->checkpoint, *weights_);
  }
}

bool Planner::continues_adapter() const {
  if (request_->peft.is_given() || request_->peft.is_resumed) return true;
  const bool was_trained_here = fs::exists(request_->checkpoint / Adapter::kBaseFile);
  return request_->data != nullptr &&
         json_get_or(request_->settings, "use_peft", was_trained_here, "--policy");
}

void Planner::check_base(const Adapter& adapter) const {
  const std::string expected = adapter.base_fingerprint();
  if (expected.empty() || expected == base_.fingerprint) return;
  if (!request_->adapter_base.empty()) {
    log::warn("{} has other weights than the base that the adapter in {} was trained on.",
              base_.name, request_->checkpoint);
    return;
  }
  fail(
      "{} has changed since the adapter in {} was trained on it. Name the original with "
      "--policy.adapter_base, or name this one there to use it all the same.",
      base_.name, request_->checkpoint);
}

void Planner::open_adapted_weights(const PrepareWeights& prepare) {
  const auto adapter = std::make_shared<const Adapter>(request_->checkpoint);
  CheckpointFolder base(
      request_->adapter_base.empty()
          ? ModelSource{.name = adapter->base(),
                        .what = fmt::format("The base model in {} (--policy.adapter_base names "
                                            "another)",
                                            adapter->config_path()),
                        .revision = adapter->base_revision(),
                        .beside = request_->checkpoint}
          : ModelSource{.name = request_->adapter_base, .what = "--policy.adapter_base"});
  if (base.type() != traits_.type || Adapter::is_used_in(base.complete())) {
    fail(
        "The adapter in {} needs a whole {} policy as its base, which {} is not. Name one with "
        "--policy.adapter_base.",
        request_->checkpoint, traits_.title, base.path());
  }
  weights_ = std::make_shared<StoredWeights>(base.path());
  weights_->rename(without_compile_wrapper);
  if (prepare) prepare(*weights_, base.path());
  base_ = describe_base(request_->adapter_base.empty() ? adapter->base() : request_->adapter_base,
                        base.path(), *weights_);
  weights_->adapt(adapter);
  check_base(*adapter);
  if (continues_adapter()) {
    weights_->leave_unmerged();
    return;
  }
  log::info("The adapter in {} is merged into {}{}", request_->checkpoint, base.path(),
            request_->data != nullptr ? ". The merged weights are trained, and saved whole; "
                                        "--policy.use_peft=true trains the adapter instead."
                                      : "");
}

void Planner::open_checkpoint() {
  open_weights();
  const fs::path& folder = request_->checkpoint;
  const bool is_embedded = !fs::exists(folder / "policy_preprocessor.json") &&
                           std::ranges::any_of(weights_->shapes(), [](const auto& tensor) {
                             return is_embedded_statistic(tensor.first);
                           });
  if (is_embedded) {
    log::info("{} is from LeRobot 0.3 or earlier: its statistics are among its weights.", folder);
  }
  processors_ = is_embedded ? read_embedded_processors(folder, *weights_)
                            : Processors::read(folder, traits_.steps);
  weights_->rename([](const std::string& name) { return is_embedded_statistic(name) ? "" : name; });
  choose_robot(is_embedded);
}

void Planner::choose_robot(bool is_embedded) {
  std::set<std::string> robots = processors_.unnormalizer.robots();
  robots.merge(processors_.normalizer.robots());
  std::string robot = request_->unnorm_key;
  if (!robot.empty() && !robots.contains(robot)) {
    fail_usage("--policy.unnorm_key is {}, but {} has {}.", robot, request_->checkpoint,
               robots.empty() ? "one set of statistics. Leave the flag out"
                              : fmt::format("statistics for {}", fmt::join(robots, ", ")));
  }
  if (!processors_.robots.empty()) {
    choose_trained_robot();
    return;
  }
  const bool has_own = processors_.unnormalizer.size_of(kAction).has_value();
  if (request_->data != nullptr || robots.empty() || (robot.empty() && has_own)) return;
  if (robot.empty() && is_embedded) {
    if (robots.size() > 1) {
      fail_usage("{} has statistics for {}. Choose one with --policy.unnorm_key.",
                 request_->checkpoint, fmt::join(robots, ", "));
    }
    robot = *robots.begin();
  }
  processors_.normalizer.choose_robot(robot);
  processors_.unnormalizer.choose_robot(robot);
  std::vector<std::string> raw;
  if (!processors_.normalizer.size_of(kState)) raw.emplace_back(kState);
  if (!processors_.unnormalizer.size_of(kAction)) raw.emplace_back(kAction);
  if (raw.empty()) return;
  log::warn(
      "{} is a base model without statistics for {}, so as in LeRobot the raw values are "
      "used. Fine-tune it before it drives a robot.{}",
      request_->checkpoint, fmt::join(raw, " or "),
      robot.empty()
          ? fmt::format(" --policy.unnorm_key chooses those of {}.", fmt::join(robots, ", "))
          : "");
}

void Planner::choose_trained_robot() {
  std::vector<RobotProfile>& robots = processors_.robots;
  const auto chosen = std::ranges::find(robots, request_->unnorm_key, &RobotProfile::name);
  if (chosen != robots.end()) {
    std::ranges::rotate(robots.begin(), chosen, chosen + 1);
    processors_.rename_map = robots.front().rename_map;
  } else if (!request_->unnorm_key.empty()) {
    fail("{} has statistics for {}, but does not list that robot. Restore its policy_robots.json.",
         request_->checkpoint, request_->unnorm_key);
  } else if (request_->data == nullptr) {
    log::warn("{} was trained on the robots {}, and acts as {}. --policy.unnorm_key chooses one.",
              request_->checkpoint, fmt::join(processors_.normalizer.robots(), ", "),
              robots.front().name);
  }
  processors_.normalizer.choose_robot(robots.front().name);
  processors_.unnormalizer.choose_robot(robots.front().name);
}

void Planner::apply_flags() {
  // Neighbours from one source go together, so that a file's remarks make one line.
  Json pending = Json::object();
  std::string pending_source;
  const bool has_adapter = request_->peft.is_given() || (weights_ && weights_->adapter());
  for (const auto& [name, value] : request_->settings.items()) {
    if (name == "use_peft" && has_adapter) continue;
    const auto found = request_->setting_sources.find(name);
    const std::string source = found == request_->setting_sources.end() ? "" : found->second;
    if (source != pending_source) {
      options_.apply({{"policy", std::exchange(pending, Json::object())}}, pending_source);
    }
    pending[name] = value;
    pending_source = source;
  }
  options_.apply({{"policy", pending}}, pending_source);
  if (request_->rename_map) processors_.rename_map = *request_->rename_map;
  // A mixture has renamed its datasets already.
  if (request_->data != nullptr && !request_->data->robots.empty()) processors_.rename_map.clear();
}

void Planner::apply_flags(const CommonConfig& config) {
  apply_flags();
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
          "--rename_map='{{\"NAME\": \"{}\"}}', or compose it of several.{}",
          traits_.title, name, fmt::join(feature_names(features), ", "), name, data.advice);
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
  adopt_robots(data);
}

void Planner::adopt_robots(const TrainingData& data) {
  processors_.robots.clear();
  if (data.robots.size() <= 1) return;
  std::vector<std::string> names;
  for (const TrainingRobot& robot : data.robots) {
    processors_.robots.push_back({.name = robot.name, .rename_map = robot.rename_map});
    names.push_back(robot.name);
  }
  if (traits_.is_vla) return;
  fail_usage(
      "{} is built for one robot, and the datasets are of {}: they differ in robot_type, or in the "
      "sizes or names of the state or action. Train pi05 or smolvla. If it is one robot after all, "
      "give the entries of --dataset.mixture the same `robot`.",
      traits_.title, fmt::join(names, ", "));
}

std::int64_t Planner::widest(std::string_view feature) const {
  const bool is_action = feature == kAction;
  std::int64_t size = (is_action ? action_ : *find_feature(inputs_, kState)).value_count();
  for (const RobotProfile& robot : processors_.robots) {
    size = std::max(size, is_action ? robot.action_size : robot.state_size);
  }
  return size;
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

  prepare_robots(processors_.robots, processors_.normalizer);
  if (!processors_.robots.empty()) {
    config.output_features =
        features_to_json({{.name = kAction, .shape = {processors_.robots.front().action_size}}});
  }
  const Features outputs = features_from_json(config.output_features, config_source());
  const Feature* action = find_feature(outputs, kAction);
  if (action == nullptr && !traits_.is_vla) {
    fail("{} lists no \"action\" under output_features. Restore the file.", config_source());
  }
  action_ = {.name = kAction,
             .shape = {action != nullptr ? action->value_count() : padding.action_size}};

  // Cameras under other names would otherwise be reported as missing statistics.
  if (request_->data != nullptr && !traits_.is_vla) {
    const Features& offered = request_->data->features;
    const Features known = renamed(offered, processors_.rename_map);
    const auto is_absent = [&](const Feature& input) {
      return find_feature(known, input.name) == nullptr;
    };
    if (std::ranges::any_of(inputs_, is_absent)) match_inputs(spec(), offered, "the dataset");
  }

  Features normalized = inputs_;
  std::erase_if(normalized, is_placeholder_camera);
  std::ranges::stable_partition(normalized,
                                [](const Feature& input) { return !input.is_camera(); });
  normalized.push_back(action_);
  processors_.normalizer.prepare(normalized);
  processors_.unnormalizer.prepare({action_});
  if (request_->data == nullptr) return;
  processors_.normalizer.warn_of_outliers(action_);
  for (const RobotProfile& robot : processors_.robots | std::views::drop(1)) {
    robot.normalizer.warn_of_outliers({.name = kAction, .shape = {robot.action_size}});
  }
  if (!request_->data->robots.empty())
    processors_.rename_map = request_->data->robots.front().rename_map;
}

PolicySpec Planner::spec() const {
  return {.type = std::string(traits_.type),
          .inputs = inputs_,
          .action = action_,
          .rename_map = processors_.rename_map,
          .reads_instruction = !traits_.steps.prompt.empty(),
          .masks_absent_cameras = traits_.is_vla};
}

void Planner::check_weights(const ParameterSet& parameters) const {
  try {
    parameters.check(weights_->shapes(), weights_->path().string());
  } catch (const Error& error) {
    std::vector<std::string> flags;
    for (const auto& [name, value] : request_->settings.items())
      flags.push_back("--policy." + name);
    if (flags.empty()) throw;
    fail(
        "{} If they do, the cause is among {}: a flag cannot change the shapes of trained weights.",
        error.what(), fmt::join(flags, ", "));
  }
}

std::unique_ptr<PolicyPlan> Planner::finish(std::unique_ptr<Policy> policy,
                                            std::string pretrained_part) const {
  policy->parameters().place({.device = request_->device});
  if (!weights_) return plan_to_load(std::move(policy), {}, std::move(pretrained_part));
  check_weights(policy->parameters());
  for (Parameter& parameter : policy->parameters().all()) {
    if (weights_->shapes().contains(parameter.name)) {
      parameter.stored_type = weights_->type_of(parameter.name);
    }
  }
  if (weights_->adapter() && continues_adapter()) {
    policy =
        continue_adapter(std::move(policy), traits_, request_->peft, base_, weights_->adapter());
  } else if (request_->peft.is_given()) {
    policy = start_adapter(std::move(policy), traits_, request_->peft, base_);
  }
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
