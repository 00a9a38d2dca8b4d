#include "train/examples.h"

#include "base/log.h"
#include "policies/planner.h"
#include "policies/policy_features.h"

namespace sinew {

TrainingData describe_for_training(const Dataset& dataset, const DatasetOptions& options,
                                   const RenameMap& rename_map) {
  const DatasetInfo& info = dataset.info();
  for (const auto& [from, to] : rename_map) {
    if (find_feature(info.features, from) == nullptr) {
      log::warn("--rename_map renames \"{}\", which the dataset does not have.", from);
    }
  }
  std::vector<std::string> normalized;
  for (const Feature& feature : info.features) {
    const std::string& name = renamed(feature.name, rename_map);
    if (feature.is_camera() || name == kState || name == kEnvironmentState || name == kAction) {
      normalized.push_back(feature.name);
    }
  }
  return {.features = info.features,
          .statistics = training_statistics(dataset, options, normalized),
          .tasks = info.tasks};
}

SampleSpec sample_for(const PolicySpec& policy, const DatasetInfo& info) {
  const ActionWindow actions =
      policy.training_actions.value_or(ActionWindow{.size = policy.chunk_size});
  SampleSpec sample{
      .features = match_inputs(policy, info.features, fmt::format("the dataset {}", info.source)),
      .chunk_size = actions.size,
      .chunk_start = actions.first,
      .history_steps = policy.history_steps.value_or(0)};
  for (const Feature& feature : info.features) {
    if (renamed(feature.name, policy.rename_map) == kAction) sample.action = feature.name;
  }
  return sample;
}

}  // namespace sinew
