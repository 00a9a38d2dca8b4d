#include "cli/training_setup.h"

#include <algorithm>

#include "base/log.h"
#include "base/speedups.h"
#include "cli/step_division.h"
#include "data/augmentation.h"
#include "parallel/world.h"
#include "policies/mlp/config.h"
#include "train/examples.h"

namespace sinew {

TrainingSetup::TrainingSetup(TrainOptions chosen)
    : options(std::move(chosen)),
      parallel{.mode = parse_parallel_mode(options.parallel)},
      division(divide_steps(options)),
      dataset(open_for_training(options.dataset, options.rename_map, options.policy)),
      split(split_episodes(dataset->info(), options.dataset)),
      plan(plan_again()),
      loading{.sample = sample_for(plan->spec(), dataset->info()),
              .batch_size = options.batch_size,
              .seed = options.seed,
              .image_transforms = options.dataset.image_transforms,
              .crops_and_jitters = plan->spec().trains_on_crops,
              .threads = thread_count(),
              .dropped_last_frames = plan->spec().dropped_last_frames,
              .stride = division.global_size} {
  if (plan->spec().type == mlp::kType) fail_usage("{}", mlp::kImitationRefusal);
  for (const auto& [offset, size] : division.shares(world().rank())) {
    loading.parts.push_back({.offset = offset, .size = size});
  }
}

std::unique_ptr<PolicyPlan> TrainingSetup::plan_for(const PolicyOptions& policy) const {
  std::optional<RenameMap> rename_map;
  if (!options.rename_map.empty()) rename_map = options.rename_map;
  // A resumed run keeps the statistics that it began with.
  if (const auto& parts = dataset->info().parts; options.resume && !parts.empty()) {
    const auto is_other = [&](const DatasetPart& part) { return part.robot != parts[0].robot; };
    PolicyOptions as_first = policy;
    if (std::ranges::any_of(parts, is_other)) as_first.unnorm_key = parts[0].robot;
    return plan_policy(as_first, std::nullopt);
  }
  if (options.resume) return plan_policy(policy, rename_map);
  return plan_policy(policy, rename_map,
                     describe_for_training(*dataset, options.dataset, options.rename_map));
}

std::unique_ptr<Policy> TrainingSetup::build_policy(PolicyPlan& planned) const {
  Sharding::spread(planned.parameters(), parallel);
  return planned.build(PolicyUse::kTraining, options.seed);
}

void TrainingSetup::choose_recipe(const Policy& policy) {
  if (!options.use_policy_training_preset) return;
  const Recipe preset = Recipe::from_preset(policy.training_preset());
  if (options.has_own_recipe && options.recipe != preset) {
    log::warn(
        "--optimizer.* and --scheduler.* are replaced by the policy's preset, as in LeRobot. "
        "Use --policy.optimizer_lr and its siblings, or --use_policy_training_preset=false.");
  }
  options.recipe = preset;
}

void TrainingSetup::offer_feature_cache(Policy& policy) const {
  if (Augmentation(options.dataset.image_transforms).is_active()) {
    note_stepped_aside(Speedup::kFeatureCache, "augmented pictures never come twice");
    return;
  }
  const DatasetInfo& info = dataset->info();
  const std::int64_t frames = info.frame_count(split.train) + info.frame_count(split.held_out);
  // The weights that a rank hashes depend on its free memory.
  Sharding::of(policy.parameters()).run_apart([&] {
    policy.cache_features(options.feature_cache, frames);
  });
}

}  // namespace sinew
