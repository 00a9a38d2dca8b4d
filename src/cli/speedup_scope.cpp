#include "cli/speedup_scope.h"

#include <algorithm>

#include "base/speedup_record.h"
#include "cli/train_options.h"
#include "data/dataset.h"
#include "parallel/world.h"

namespace sinew {
namespace {

namespace need = speedup_need;

constexpr unsigned kOfPpo = need::kReinforcement | need::kHover;

unsigned lacked_by_policy(const PolicySpec* spec, const PolicyOptions& policy) {
  const c10::Device device = find_device(policy.device);
  const unsigned by_device = (device.is_cpu() ? need::kCard : need::kCpu) |
                             (device.is_privateuseone() ? 0 : need::kAscend);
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
  rule_out_speedups(need::kTraining | need::kDataset | kOfPpo | lacked_by_env(env) |
                    (plan != nullptr ? lacked_by_policy(&plan->spec(), policy) : need::kPolicy));
}

void rule_out_for_training(const TrainOptions& options, const PolicySpec* spec) {
  // The flags may be the same where the recipes that they name are not.
  Json switches;
  for (const Speedup speedup : all_speedups()) {
    switches[fmt::format("opt.{}", entry_of(speedup).name)] = enabled(speedup);
  }
  world().require_same("speed-ups", switches);
  if (options.is_ppo()) {
    rule_out_speedups(need::kDataset | need::kLanguageModel | need::kConvolutions |
                      lacked_by_policy(nullptr, options.policy) | lacked_by_env(&options.env) |
                      (options.env.type == "hover" ? 0 : need::kHover | need::kInference) |
                      (world().size() > 1 ? 0 : need::kRanks));
    return;
  }
  const bool trains_vla = spec != nullptr && spec->reads_instruction;
  rule_out_speedups(
      need::kInference | kOfPpo | (trains_vla ? need::kFixedWeights : 0) |
      lacked_by_policy(spec, options.policy) |
      (will_roll_out(options) ? lacked_by_env(&options.env) : need::kPredictions | need::kLibero) |
      (world().size() > 1 ? 0 : need::kRanks) |
      (options.parallel == "fsdp" ? 0 : need::kShardedWeights));
}

void excuse_for_mixture(const DatasetInfo& info) {
  const auto cameras = [](const DatasetInfo& of) {
    return std::ranges::count_if(of.features, &Feature::is_camera);
  };
  for (const DatasetPart& part : info.parts) {
    if (cameras(part.dataset->info()) == cameras(info)) continue;
    excuse_speedup(Speedup::kSkipMaskedCameras, "no sample has lacked a camera so far");
  }
}

bool awaits_rollouts() {
  return std::ranges::any_of(all_speedups(), [](Speedup speedup) {
    return is_asked_for(speedup) && !notes_on(speedup).is_applied;
  });
}

}  // namespace sinew
