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

bool will_roll_out(const TrainOptions& options) {
  return options.env_eval_freq > 0 && (!options.env.type.empty() || !options.env.settings.empty());
}

}  // namespace

void rule_out_for_inference(const PolicyPlan* plan, const PolicyOptions& policy,
                            const EnvOptions* env) {
  rule_out_speedups(need::kTraining | need::kDataset | lacked_by_env(env) |
                    (plan != nullptr ? lacked_by_policy(&plan->spec(), policy) : need::kPolicy));
}

std::vector<Speedup> speedups_to_come(const TrainOptions& options) {
  std::vector<Speedup> to_come;
  if (will_roll_out(options)) {
    to_come = {Speedup::kReuseTables, Speedup::kSkipUnusedActions, Speedup::kFoldBatchNorm,
               Speedup::kFusedAttention, Speedup::kFastPhysics};
  }
  // The first batch need not have a sample of the dataset that lacks a camera.
  if (options.dataset.is_mixture()) to_come.push_back(Speedup::kSkipMaskedCameras);
  return to_come;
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
      (will_roll_out(options) ? lacked_by_env(&options.env) : need::kPredictions | need::kLibero) |
      (world().size() > 1 ? 0 : need::kRanks) |
      (options.parallel == "fsdp" ? 0 : need::kShardedWeights));
}

}  // namespace sinew
