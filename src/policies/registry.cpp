#include "policies/registry.h"

#include <algorithm>
#include <array>

#include "base/log.h"
#include "base/progress.h"
#include "base/system.h"
#include "device/card.h"
#include "device/runtime.h"
#include "layers/precision.h"
#include "policies/act/plan.h"
#include "policies/checkpoint_folder.h"
#include "policies/diffusion/plan.h"
#include "policies/merge.h"
#include "policies/mlp/config.h"
#include "policies/mlp/plan.h"
#include "policies/openvla/plan.h"
#include "policies/pi05/plan.h"
#include "policies/plan_request.h"
#include "policies/settings.h"
#include "policies/smolvla/plan.h"

namespace sinew {
namespace {

/// A caller may pass it among the settings, as it stands in LeRobot's config.json.
constexpr const char* kRecomputationKey = "gradient_checkpointing";

struct PolicyType {
  std::string_view name;
  std::unique_ptr<PolicyPlan> (*plan)(const PlanRequest&);
  std::vector<Declaration> (*declare)();
};

constexpr std::array kPolicyTypes{
    PolicyType{.name = "pi05", .plan = pi05::plan, .declare = pi05::declare_settings},
    PolicyType{.name = "act", .plan = act::plan, .declare = act::declare_settings},
    PolicyType{.name = "smolvla", .plan = smolvla::plan, .declare = smolvla::declare_settings},
    PolicyType{
        .name = "diffusion", .plan = diffusion::plan, .declare = diffusion::declare_settings},
    PolicyType{.name = "openvla", .plan = openvla::plan, .declare = openvla::declare_settings},
    PolicyType{.name = mlp::kType, .plan = mlp::plan, .declare = mlp::declare_settings},
};

std::vector<std::string> policy_type_names() {
  std::vector<std::string> names;
  names.reserve(kPolicyTypes.size());
  for (const PolicyType& type : kPolicyTypes) names.emplace_back(type.name);
  return names;
}

void check_memory(const ParameterSet& parameters, WeightUse use, const PolicySpec& spec) {
  const Card* card = card_of(parameters.placement().device);
  const std::int64_t needed = parameters.bytes_needed(use);
  const std::int64_t available = card != nullptr ? card->free_bytes() : available_memory_bytes();
  if (needed <= available) return;
  const bool is_training = use == WeightUse::kTraining;
  const char* freeze =
      spec.reads_instruction ? "train only its expert (--policy.train_expert_only=true), " : "";
  if (spec.type == "openvla") freeze = "train adapters (--peft.method_type=LORA), ";
  const char* narrower = card != nullptr ? "--precision=bf16" : "--precision=bf16 or int8";
  fail("The model does not fit in {}: {} need {}, and {} is available. Use a larger machine, {}.",
       card != nullptr ? "the memory of " + card->properties().name : "memory",
       is_training ? "its weights, gradients and optimizer state" : "its weights",
       format_bytes(static_cast<double>(needed)), format_bytes(static_cast<double>(available)),
       is_training ? fmt::format("{}or start a small model (--policy.size=tiny)", freeze)
                   : fmt::format("close other programs, or narrow the weights ({})", narrower));
}

/// `fill`, but for the parameters that the checkpoint does not give.
ParameterSet::Fill with_new_from(std::uint64_t seed, ParameterSet::Fill fill) {
  return [seed, fill = std::move(fill)](const Parameter& parameter, const at::Tensor& destination) {
    if (!parameter.is_new) {
      fill(parameter, destination);
      return;
    }
    Random random(seed, parameter.name);
    parameter.initializer(destination, random);
  };
}

class LoadingPlan final : public PolicyPlan {
 public:
  LoadingPlan(std::unique_ptr<Policy> policy, ParameterSet::Fill fill, std::string pretrained_part)
      : spec_(policy->spec()),
        policy_(std::move(policy)),
        fill_(std::move(fill)),
        pretrained_part_(std::move(pretrained_part)) {
    for (const Parameter& parameter : policy_->parameters().all()) {
      if (!parameter.is_saved) continue;
      checkpoint_bytes_ +=
          parameter.size() * (parameter.trainable ? 3 : 1) * std::int64_t{sizeof(float)};
    }
  }

  [[nodiscard]] const PolicySpec& spec() const override { return spec_; }

  [[nodiscard]] std::int64_t checkpoint_bytes() const override { return checkpoint_bytes_; }

  [[nodiscard]] std::string pretrained_part() const override { return pretrained_part_; }

  void write_merged(const fs::path& folder, const fs::path& final_folder) const override {
    if (!policy_ || !fill_) fail("Only a checkpoint that has not been built can be merged.");
    stream_weights(policy_->weight_file(), fill_, folder);
    policy_->save_settings(folder, final_folder);
  }

  [[nodiscard]] ParameterSet& parameters() override {
    if (!policy_) fail("This plan's policy has already been built.");
    return policy_->parameters();
  }

  std::unique_ptr<Policy> build(PolicyUse use, std::uint64_t seed) override {
    if (!policy_) fail("This plan's policy has already been built.");
    const WeightUse weight_use =
        use == PolicyUse::kTraining ? WeightUse::kTraining : WeightUse::kInference;
    ParameterSet& parameters = policy_->parameters();
    // Its planner has refused every precision but float32.
    if (spec_.type != mlp::kType) place_in_precision(parameters, weight_use);
    // A trainer that has spread the set over ranks knows better what it takes.
    if (parameters.peers() == nullptr) check_memory(parameters, weight_use, spec_);
    if (fill_) {
      parameters.load(with_new_from(seed, std::exchange(fill_, {})), weight_use);
    } else {
      parameters.initialize(seed, weight_use);
    }
    return std::move(policy_);
  }

  std::unique_ptr<Policy> build_hollow() override {
    policy_->parameters().load([](const Parameter&, const at::Tensor&) {}, WeightUse::kTraining);
    return std::move(policy_);
  }

 private:
  PolicySpec spec_;
  std::unique_ptr<Policy> policy_;
  ParameterSet::Fill fill_;
  std::string pretrained_part_;
  std::int64_t checkpoint_bytes_ = 0;
};

const PolicyType* find_policy_type(std::string_view name) {
  const auto* found = std::ranges::find(kPolicyTypes, name, &PolicyType::name);
  return found == kPolicyTypes.end() ? nullptr : found;
}

/// Checks the checkpoint's type, and only then fetches the rest of it.
const PolicyType& adopt_checkpoint(const PolicyOptions& options, PlanRequest& request) {
  const fs::path& path = options.checkpoint();
  if (!options.path.empty() && !options.size.empty()) {
    fail_usage("--policy.size is for new models: the tensors in {} fix its size.", path);
  }
  if (!options.pretrained_revision.empty() && fs::exists(path)) {
    log::warn("--policy.pretrained_revision has no effect: {} is read as it is.", path);
  }
  CheckpointFolder folder(
      {.name = path.string(),
       .what = options.path.empty() ? "--policy.pretrained_path" : "--policy.path",
       .revision = options.pretrained_revision});
  if (folder.type().empty()) {
    fail(
        "{} names no policy type, so it is not LeRobot's, openpi's or OpenVLA's. This version of "
        "Sinew "
        "runs only: {}.",
        folder.path() / "config.json", fmt::join(policy_type_names(), ", "));
  }
  if (!options.type.empty() && options.type != folder.type()) {
    fail_usage(
        "--policy.type is {}, but {} holds a {} policy. Correct or leave out the type, and "
        "name the checkpoint with --policy.path.",
        options.type, path, folder.type());
  }
  const PolicyType* type = find_policy_type(folder.type());
  if (type == nullptr) {
    fail("{} holds a \"{}\" policy, and this version of Sinew runs only: {}.", path, folder.type(),
         fmt::join(policy_type_names(), ", "));
  }
  request.checkpoint = folder.complete();
  request.is_openpi = folder.is_openpi();
  return *type;
}

std::unique_ptr<PolicyPlan> plan_with(const PolicyOptions& options,
                                      const std::optional<RenameMap>& rename_map,
                                      const TrainingData* data) {
  PlanRequest request{.uses_saved_config = !options.path.empty(),
                      .size = options.size.empty() ? "full" : options.size,
                      .settings = options.settings,
                      .rename_map = rename_map,
                      .data = data,
                      .setting_sources = options.setting_sources,
                      .unnorm_key = options.unnorm_key,
                      .adapter_base = options.adapter_base,
                      .peft = options.peft,
                      .checkpoint_name = options.checkpoint().string(),
                      .deployment = options.deployment};
  if (request.settings.contains(kRecomputationKey)) request.settings.erase(kRecomputationKey);
  request.device = find_device(options.device);
  if (!options.checkpoint().empty()) return adopt_checkpoint(options, request).plan(request);
  if (options.peft.is_given() && options.type != mlp::kType) {
    fail_usage(
        "--peft.* needs a trained policy: an adapter is saved without its base, and new random "
        "weights could not be found again. Name one with --policy.path, or leave out --peft.*.");
  }
  if (data == nullptr) fail_usage("Name a trained policy with --policy.path=DIR.");
  const PolicyType* type = find_policy_type(options.type);
  if (type == nullptr) {
    fail_usage("Name a new policy with --policy.type ({}), or a checkpoint with --policy.path.",
               fmt::join(policy_type_names(), ", "));
  }
  return type->plan(request);
}

std::unique_ptr<PolicyPlan> with_recomputation(std::unique_ptr<PolicyPlan> plan,
                                               PolicyOptions options) {
  if (options.settings.contains(kRecomputationKey) && options.settings[kRecomputationKey] == true) {
    options.gradient_checkpointing = true;
  }
  if (!options.gradient_checkpointing && options.gradient_checkpointing_stride != 1) {
    log::warn(
        "--policy.gradient_checkpointing_stride has no effect without "
        "--policy.gradient_checkpointing=true.");
  }
  plan->parameters().block_set().recompute_every(options.recomputation_stride());
  return plan;
}

}  // namespace

void PolicyOptions::describe(Options& options) {
  options.add("path", path,
              "a checkpoint's folder or Hub name; the other --policy flags override its settings");
  options.add("pretrained_revision", pretrained_revision, "its branch, tag or commit on the Hub");
  options.add("unnorm_key", unnorm_key, "whose statistics to use, if it has several robots'");
  options.add("adapter_base", adapter_base, "if it is a PEFT adapter: where its base model is now");
  options.add("type", type, "a new policy").one_of(policy_type_names());
  options.add("pretrained_path", pretrained_path,
              "with --policy.type: load these weights, but keep the default settings");
  options.add("size", size, "with --policy.type: tiny trains from scratch on a CPU")
      .one_of({"full", "tiny"});
  options.add(
      "device", device,
      "cpu, cuda, npu or hcu, as in cuda:1 with an index, or auto for a card if there is one");
  options.add("gradient_checkpointing", gradient_checkpointing,
              "in training, keep only the inputs of blocks and compute the rest again for the "
              "backward pass: less memory, more time, the same bits");
  options
      .add("gradient_checkpointing_stride", gradient_checkpointing_stride,
           "do that for one block in so many, starting with the first")
      .at_least(1);
  options.rest(settings, &setting_sources);
}

std::unique_ptr<PolicyPlan> plan_to_load(std::unique_ptr<Policy> policy, ParameterSet::Fill fill,
                                         std::string pretrained_part) {
  return std::make_unique<LoadingPlan>(std::move(policy), std::move(fill),
                                       std::move(pretrained_part));
}

std::unique_ptr<PolicyPlan> plan_policy(const PolicyOptions& options,
                                        const std::optional<RenameMap>& rename_map) {
  return with_recomputation(plan_with(options, rename_map, nullptr), options);
}

std::unique_ptr<PolicyPlan> plan_policy(const PolicyOptions& options,
                                        const std::optional<RenameMap>& rename_map,
                                        const TrainingData& data) {
  return with_recomputation(plan_with(options, rename_map, &data), options);
}

std::vector<TypeSettings> policy_settings() {
  std::vector<TypeSettings> all;
  all.reserve(kPolicyTypes.size());
  for (const PolicyType& type : kPolicyTypes) {
    all.push_back({.type = std::string(type.name), .flags = type.declare()});
  }
  return all;
}

std::string policy_settings_help() {
  std::string text;
  for (const PolicyType& type : kPolicyTypes) {
    text += fmt::format(
        "\nFlags of {} policies (a checkpoint or --policy.size changes the "
        "defaults):\n{}",
        type.name, format_help(type.declare()));
  }
  return text;
}

}  // namespace sinew
