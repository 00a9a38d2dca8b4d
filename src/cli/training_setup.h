#pragma once

#include <memory>

#include "cli/train_options.h"
#include "data/loader.h"
#include "parallel/division.h"

namespace sinew {

/// What the flags of `sinew train` describe, short of the weights: cheap to make, so that a mistake
/// shows before the slow part.
struct TrainingSetup {
  explicit TrainingSetup(TrainOptions chosen);

  /// A plan builds one policy, so each call makes a new one.
  [[nodiscard]] std::unique_ptr<PolicyPlan> plan_again() const { return plan_for(options.policy); }
  /// The same with other `--policy.*` flags.
  [[nodiscard]] std::unique_ptr<PolicyPlan> plan_for(const PolicyOptions& policy) const;
  /// Builds a plan's policy for training, spread over the ranks as it is loaded.
  [[nodiscard]] std::unique_ptr<Policy> build_policy(PolicyPlan& planned) const;
  /// As in LeRobot, the policy's preset replaces `--optimizer.*`; but not without a word.
  void choose_recipe(const Policy& policy);
  /// Does nothing under augmentation, whose pictures never come twice.
  void offer_feature_cache(Policy& policy) const;

  TrainOptions options;
  ParallelOptions parallel;
  /// `loading` reads this rank's shares, one batch for each pass.
  BatchDivision division;
  std::unique_ptr<Dataset> dataset;
  EpisodeSplit split;
  std::unique_ptr<PolicyPlan> plan;
  LoaderSettings loading;
};

}  // namespace sinew
