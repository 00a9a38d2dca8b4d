#include "cli/speedup_scope.h"

#include "base/speedup_record.h"
#include "cli/train_options.h"
#include "parallel/world.h"

namespace sinew {
namespace {

namespace need = speedup_need;

unsigned lacked_by_policy(const PolicySpec* spec, const PolicyOptions& policy) {
  const unsigned by_device = find_device(policy.device).is_cpu() ? need::kCard : need::kCpu;
  if (spec == nullptr) return by_device;
  return by_device | (spec->reads_instruction ? need::kConvolutions : need::kLanguageModel);
}

unsigned lacked_by_env(const EnvOptions* env) {
  return env != nullptr && env->type == "libero" ? 0 : need::kLibero;
}

}  // namespace

void rule_out_for_inference(const PolicyPlan* plan, const PolicyOptions& policy,
                            const EnvOptions* env) {
  rule_out_speedups(need::kTraining | need::kDataset | lacked_by_env(env) |
                    (plan != nullptr ? lacked_by_policy(&plan->spec(), policy) : need::kPolicy));
}

bool has_rollouts(const TrainOptions& options) {
  return options.env_eval_freq > 0 && (!options.env.type.empty() || !options.env.settings.empty());
}

void rule_out_for_training(const TrainOptions& options, const PolicySpec* spec) {
  // The flags may be the same where the recipes that they name are not.
  Json switches;
  for (const Speedup speedup : all_speedups()) {
    switches[fmt::format("opt.{}", entry_of(speedup).name)] = enabled(speedup);
  }
  world().require_same("speed-ups", switches);
  const bool trains_vla = spec != nullptr && spec->reads_instruction;
  rule_out_speedups(
      need::kInference | (trains_vla ? need::kFixedWeights : 0) |
      lacked_by_policy(spec, options.policy) |
      (has_rollouts(options) ? lacked_by_env(&options.env) : need::kPredictions | need::kLibero) |
      (world().size() > 1 ? 0 : need::kRanks) |
      (options.parallel == "fsdp" ? 0 : need::kShardedWeights));
}

}  // namespace sinew
