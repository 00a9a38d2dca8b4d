#include "policies/registry.h"

#include <algorithm>
#include <array>

#include "base/progress.h"
#include "base/system.h"
#include "device/runtime.h"
#include "policies/pi05/plan.h"
#include "policies/plan_request.h"
#include "storage/hub_cache.h"

namespace sinew {
namespace {

struct PolicyType {
  std::string_view name;
  std::unique_ptr<PolicyPlan> (*plan)(const PlanRequest&);
  std::string (*help)();
};

constexpr std::array kPolicyTypes{
    PolicyType{.name = "pi05", .plan = pi05::plan, .help = pi05::settings_help},
};

std::vector<std::string> policy_type_names() {
  std::vector<std::string> names;
  names.reserve(kPolicyTypes.size());
  for (const PolicyType& type : kPolicyTypes) names.emplace_back(type.name);
  return names;
}

/// A policy's folder, a checkpoint or a whole run that holds one, or a name in the Hub's cache.
fs::path find_checkpoint(const fs::path& path) {
  for (const char* below : {"", "pretrained_model", "checkpoints/last/pretrained_model"}) {
    if (std::error_code error; fs::exists(path / below / "config.json", error)) return path / below;
  }
  if (fs::exists(path)) {
    fail(
        "{} has no config.json. Name a policy's folder, such as "
        "OUTPUT_DIR/checkpoints/last/pretrained_model.",
        path);
  }
  if (const auto cached = find_in_hub_cache(path.string())) return *cached;
  fail("The policy {} does not exist. Check the path{}.", path,
       is_hub_name(path.string())
           ? fmt::format(", or if it is on the Hub, fetch it with `hf download {}`", path)
           : "");
}

class LoadingPlan final : public PolicyPlan {
 public:
  LoadingPlan(std::unique_ptr<Policy> policy, ParameterSet::Fill fill, std::string pretrained_part)
      : spec_(policy->spec()),
        policy_(std::move(policy)),
        fill_(std::move(fill)),
        pretrained_part_(std::move(pretrained_part)) {
    for (const Parameter& parameter : policy_->parameters().all()) {
      checkpoint_bytes_ +=
          parameter.size() * (parameter.trainable ? 3 : 1) * std::int64_t{sizeof(float)};
    }
  }

  [[nodiscard]] const PolicySpec& spec() const override { return spec_; }

  [[nodiscard]] std::int64_t checkpoint_bytes() const override { return checkpoint_bytes_; }

  [[nodiscard]] std::string pretrained_part() const override { return pretrained_part_; }

  std::unique_ptr<Policy> build(PolicyUse use, std::uint64_t seed) override {
    if (!policy_) fail("This plan's policy has already been built.");
    const bool is_training = use == PolicyUse::kTraining;
    const WeightUse weight_use = is_training ? WeightUse::kTraining : WeightUse::kInference;
    ParameterSet& parameters = policy_->parameters();
    const std::int64_t needed = parameters.bytes_needed(weight_use);
    if (const std::int64_t available = available_memory_bytes(); needed > available) {
      fail(
          "The model does not fit in memory: {} need {}, and {} is available. Use a larger "
          "machine{}.",
          is_training ? "its weights, gradients and optimizer state" : "its weights",
          format_bytes(static_cast<double>(needed)), format_bytes(static_cast<double>(available)),
          is_training ? ", train less of it (--policy.train_expert_only=true), or start a small "
                        "model (--policy.size=tiny)"
                      : ", or close other programs");
    }
    if (fill_) {
      parameters.load(std::exchange(fill_, {}), weight_use);
    } else {
      parameters.initialize(seed, weight_use);
    }
    return std::move(policy_);
  }

 private:
  PolicySpec spec_;
  std::unique_ptr<Policy> policy_;
  ParameterSet::Fill fill_;
  std::string pretrained_part_;
  std::int64_t checkpoint_bytes_ = 0;
};

std::unique_ptr<PolicyPlan> plan_with(const PolicyOptions& options,
                                      const std::optional<RenameMap>& rename_map,
                                      const TrainingData* data) {
  find_device(options.device);
  PlanRequest request{.uses_saved_config = !options.path.empty(),
                      .size = options.size.empty() ? "full" : options.size,
                      .settings = options.settings,
                      .rename_map = rename_map,
                      .data = data};
  std::string type = options.type;
  const fs::path& path = options.checkpoint();
  if (!path.empty()) {
    request.checkpoint = find_checkpoint(path);
    const fs::path config = request.checkpoint / "config.json";
    type = json_get_or<std::string>(read_json(config), "type", "", config.string());
    if (type.empty()) {
      fail(
          "{} names no policy type, so it is not a LeRobot checkpoint. This version of Sinew runs "
          "only LeRobot's: {}.",
          config, fmt::join(policy_type_names(), ", "));
    }
    if (!options.type.empty() && options.type != type) {
      fail_usage("--policy.type is {}, but {} holds a {} policy.", options.type, path, type);
    }
    if (!options.path.empty() && !options.size.empty()) {
      fail_usage("--policy.size is for new models: the tensors in {} fix its size.", path);
    }
  } else if (data == nullptr) {
    fail_usage("Name a trained policy with --policy.path=DIR.");
  } else if (type.empty()) {
    fail_usage("Name a new policy with --policy.type ({}), or a checkpoint with --policy.path.",
               fmt::join(policy_type_names(), ", "));
  }
  const auto* found = std::ranges::find(kPolicyTypes, type, &PolicyType::name);
  if (found == kPolicyTypes.end()) {
    fail("{} holds a \"{}\" policy, and this version of Sinew runs only: {}.", path, type,
         fmt::join(policy_type_names(), ", "));
  }
  return found->plan(request);
}

}  // namespace

void PolicyOptions::describe(Options& options) {
  options.add("path", path, "a checkpoint, whose settings the other --policy flags override");
  options.add("type", type, "a new policy").one_of(policy_type_names());
  options.add("pretrained_path", pretrained_path,
              "with --policy.type: load these weights, but keep the default settings");
  options.add("size", size, "with --policy.type: tiny trains from scratch on a CPU")
      .one_of({"full", "tiny"});
  options.add("device", device, "where the policy runs: cpu or auto");
  options.rest(settings);
}

std::unique_ptr<PolicyPlan> plan_to_load(std::unique_ptr<Policy> policy, ParameterSet::Fill fill,
                                         std::string pretrained_part) {
  return std::make_unique<LoadingPlan>(std::move(policy), std::move(fill),
                                       std::move(pretrained_part));
}

std::unique_ptr<PolicyPlan> plan_policy(const PolicyOptions& options,
                                        const std::optional<RenameMap>& rename_map) {
  return plan_with(options, rename_map, nullptr);
}

std::unique_ptr<PolicyPlan> plan_policy(const PolicyOptions& options,
                                        const std::optional<RenameMap>& rename_map,
                                        const TrainingData& data) {
  return plan_with(options, rename_map, &data);
}

std::string policy_settings_help() {
  std::string text;
  for (const PolicyType& type : kPolicyTypes) {
    text += fmt::format(
        "\nFlags of {} policies (a checkpoint or --policy.size changes the "
        "defaults):\n{}",
        type.name, type.help());
  }
  return text;
}

}  // namespace sinew
