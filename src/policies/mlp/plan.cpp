#include "policies/mlp/plan.h"

#include <algorithm>
#include <utility>

#include "base/log.h"
#include "device/runtime.h"
#include "policies/mlp/policy.h"
#include "policies/mlp/saved.h"
#include "policies/policy_features.h"

namespace sinew::mlp {
namespace {

constexpr const char* kDataSource = "the training task";

void refuse_foreign_flags(const PlanRequest& request) {
  if (request.peft.is_given() || !request.adapter_base.empty()) {
    fail_usage(
        "An mlp policy is always trained whole. Leave out --peft.* and --policy.adapter_base.");
  }
  if (!request.unnorm_key.empty()) {
    fail_usage("An mlp policy has one set of statistics. Leave out --policy.unnorm_key.");
  }
  const std::optional<Precision> precision =
      requested_precision().value_or(PrecisionRequest{}).named;
  if (precision && *precision != Precision::kFp32) {
    fail_usage("An mlp policy computes in float32. Leave out --precision={}.", name_of(*precision));
  }
}

Config with_flags(Config config, const PlanRequest& request) {
  Options options;
  options.group("policy", config);
  for (const auto& [name, value] : request.settings.items()) {
    const auto source = request.setting_sources.find(name);
    options.apply({{"policy", {{name, value}}}},
                  source == request.setting_sources.end() ? "" : source->second);
  }
  return config;
}

void warn_of_idle_flags(const Config& config, const Saved& saved, const fs::path& checkpoint) {
  const auto warn_if = [&](bool is_changed, const char* name) {
    if (!is_changed) return;
    log::warn("--policy.{} has no effect: it is for new weights, and {} has its own.", name,
              checkpoint);
  };
  warn_if(config.init_std != saved.config.init_std, "init_std");
  warn_if(config.actor_output_gain != saved.config.actor_output_gain, "actor_output_gain");
  warn_if(
      config.critic_output_gain != saved.config.critic_output_gain && saved.lack_of_critic.empty(),
      "critic_output_gain");
}

/// A flag may repeat what the checkpoint says, and settle what it leaves open.
Config config_for(const Saved& saved, const PlanRequest& request) {
  const Config& trained = saved.config;
  Config config = with_flags(trained, request);
  const auto require_same = [&](const char* name, const Json& given, const Json& stored) {
    if (given == stored) return;
    fail_usage("--policy.{} is {}, but {} was trained with {}. Leave it out.", name,
               dump_json(given), request.checkpoint, dump_json(stored));
  };
  require_same("actor_hidden_dims", config.actor_hidden_dims, trained.actor_hidden_dims);
  require_same("std_type", config.std_type, trained.std_type);
  require_same("obs_normalization", config.obs_normalization, trained.obs_normalization);
  if (saved.lack_of_critic.empty()) {
    require_same("critic_hidden_dims", config.critic_hidden_dims, trained.critic_hidden_dims);
  }
  if (!trained.activation.empty()) {
    require_same("activation", config.activation, trained.activation);
  } else if (config.activation.empty()) {
    config.activation = "tanh";
    log::warn(
        "{} does not say its activation, and no cfgs.pkl beside it does. Assuming tanh, as in "
        "Genesis's hover example; --policy.activation names it.",
        request.checkpoint);
  }
  warn_of_idle_flags(config, saved, request.checkpoint);
  return config;
}

/// One range serves all of the action's values.
std::array<double, 2> action_range_of(const TrainingData& data) {
  const auto statistics = data.statistics.find(kAction);
  const auto bounds = [&](const char* name) -> const std::vector<double>& {
    if (statistics == data.statistics.end() || !statistics->second.contains(name) ||
        statistics->second.at(name).empty()) {
      fail("An mlp policy needs the {} of the action, which {} lacks.", name, kDataSource);
    }
    return statistics->second.at(name);
  };
  return {std::ranges::min(bounds("min")), std::ranges::max(bounds("max"))};
}

Interface interface_for(const TrainingData& data, const RenameMap& rename_map) {
  Interface interface{.action_range = action_range_of(data), .rename_map = rename_map};
  for (const Feature& feature : renamed(data.features, rename_map)) {
    if (feature.name == kAction) {
      interface.action_size = feature.value_count();
    } else if (feature.type() == FeatureType::kState ||
               feature.type() == FeatureType::kEnvironment) {
      interface.inputs.push_back({.name = feature.name, .shape = feature.shape});
    }
  }
  interface.check(kDataSource);
  return interface;
}

Interface interface_for(const Saved& saved, const PlanRequest& request) {
  Interface interface = saved.interface;
  if (request.rename_map) interface.rename_map = *request.rename_map;
  if (request.data == nullptr) return interface;
  const Interface offered = interface_for(*request.data, interface.rename_map);
  if (offered.input_size() != interface.input_size() ||
      offered.action_size != interface.action_size) {
    fail_usage(
        "{} maps {} observations to {} actions, but {} has {} and {}. Name another --policy.path "
        "or --env.type, or leave out --policy.path to start a new policy.",
        request.checkpoint, interface.input_size(), interface.action_size, kDataSource,
        offered.input_size(), offered.action_size);
  }
  // Inputs that it knows by name keep their order.
  const auto is_offered = [&](const Feature& input) {
    return std::ranges::find(offered.inputs, input) != offered.inputs.end();
  };
  if (!std::ranges::all_of(interface.inputs, is_offered)) interface.inputs = offered.inputs;
  return interface;
}

std::unique_ptr<Policy> declare_policy(const Config& config, const Interface& interface,
                                       const PlanRequest& request) {
  config.check_sizes(request.checkpoint.empty() ? "--policy" : request.checkpoint.string());
  const auto [low, high] = interface.action_range;
  auto policy = std::make_unique<ActorCritic>(interface.spec(), config, low, high);
  policy->parameters().place({.device = request.device});
  return policy;
}

std::unique_ptr<PolicyPlan> plan_trained(const PlanRequest& request) {
  Saved saved = read_saved(request.checkpoint);
  const Interface interface = interface_for(saved, request);
  std::unique_ptr<Policy> policy = declare_policy(config_for(saved, request), interface, request);
  if (!saved.lack_of_critic.empty()) {
    for (Parameter& parameter : policy->parameters().all()) {
      parameter.is_new = parameter.name.starts_with("critic.");
    }
    if (request.data != nullptr) {
      log::warn("{} gets a new critic, since {}.", request.checkpoint, saved.lack_of_critic);
    }
  }
  NamedShapes shapes;
  for (const auto& [name, tensor] : saved.values) shapes[name] = tensor.sizes().vec();
  policy->parameters().check(shapes, saved.path.string());
  return plan_to_load(std::move(policy),
                      [values = std::move(saved.values)](const Parameter& parameter,
                                                         const at::Tensor& destination) {
                        destination.copy_(values.at(parameter.name));
                      });
}

}  // namespace

std::unique_ptr<PolicyPlan> plan(const PlanRequest& request) {
  refuse_foreign_flags(request);
  if (!request.checkpoint.empty()) return plan_trained(request);
  const Interface interface =
      interface_for(*request.data, request.rename_map.value_or(RenameMap{}));
  return plan_to_load(declare_policy(with_flags({}, request), interface, request), {});
}

std::vector<Declaration> declare_settings() { return declarations_of("policy", Config{}); }

}  // namespace sinew::mlp
