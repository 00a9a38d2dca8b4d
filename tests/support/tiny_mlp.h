#pragma once

#include <ATen/ATen.h>
#include <ATen/CPUGeneratorImpl.h>

#include <memory>

#include "policies/mlp/policy.h"
#include "policies/registry.h"
#include "support/support.h"

namespace sinew::test {

inline constexpr const char* kMlpGrid = "observation.grid";

/// Two inputs of 3 and 6 values among other features, and two actions from -100 to 500.
inline TrainingData mlp_task() {
  return {.features = {{.name = kState, .shape = {3}},
                       {.name = "observation.images.top", .dtype = "video", .shape = {8, 8, 3}},
                       {.name = kMlpGrid, .shape = {2, 3}},
                       {.name = "timestamp", .shape = {1}},
                       {.name = kAction, .shape = {2}}},
          .statistics = {{kAction, {{"min", {-100, -100}}, {"max", {500, 500}}}}}};
}

inline Batch mlp_observations(std::int64_t count, std::uint64_t seed) {
  const at::Generator generator = at::detail::createCPUGenerator(seed);
  return {.tensors = {{kState, at::randn({count, 3}, generator)},
                      {kMlpGrid, at::randn({count, 2, 3}, generator)}},
          .task = std::vector<std::string>(count)};
}

inline at::Tensor side_by_side(const Batch& batch) {
  return at::cat({batch.at(kState), batch.at(kMlpGrid).flatten(1)}, 1);
}

inline std::shared_ptr<mlp::ActorCritic> built_mlp(PolicyPlan& plan) {
  return std::dynamic_pointer_cast<mlp::ActorCritic>(
      std::shared_ptr(plan.build(PolicyUse::kTraining, 0)));
}

inline std::shared_ptr<mlp::ActorCritic> new_mlp(const Json& settings) {
  PolicyOptions options{.type = "mlp", .device = "cpu"};
  if (!settings.is_null()) options.settings = settings;
  return built_mlp(*plan_policy(options, {}, mlp_task()));
}

/// With no parameter or moment at its first value.
inline std::shared_ptr<mlp::ActorCritic> random_mlp(const Json& settings, std::uint64_t seed) {
  auto policy = new_mlp(settings);
  const at::Generator generator = at::detail::createCPUGenerator(seed);
  for (const Parameter& parameter : policy->parameters().all()) {
    if (!parameter.is_buffer) parameter.value.detach().uniform_(-0.5, 0.5, generator);
  }
  policy->absorb_moments(at::randn({9}, generator), at::rand({9}, generator) + 0.5, 100);
  return policy;
}

}  // namespace sinew::test
