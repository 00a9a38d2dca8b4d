#include "eval/record.h"

#include <memory>
#include <optional>

#include "base/interrupt.h"
#include "base/log.h"
#include "cli/commands.h"
#include "device/runtime.h"
#include "envs/registry.h"
#include "eval/evaluate.h"
#include "policies/registry.h"

namespace sinew {
namespace {

struct RecordFlags {
  EnvOptions env;
  RecordOptions record;
  PolicyOptions policy;
  std::optional<RenameMap> rename_map;
  RuntimeOptions runtime;

  void describe(Options& options) {
    options.group("env", env);
    record.describe(options);
    options.group("policy", policy);
    options.add("rename_map", rename_map, "from the simulator's feature names to the policy's");
    runtime.describe(options);
  }
};

}  // namespace

int record_command(Arguments arguments) {
  RecordFlags flags;
  Options options;
  flags.describe(options);
  const CommandHelp help{
      .usage = "sinew record --env.type=tabletop --dataset.root=DIR --dataset.num_episodes=N",
      .summary =
          "Writes episodes of the simulator's scripted expert, or of the checkpoint at "
          "--policy.path, as a LeRobot v3.0 dataset. Ctrl-C keeps the finished episodes.",
      .more = "\n" + env_settings_help()};
  if (!parse_or_help(options, arguments, help)) return 0;
  const PolicyOptions& chosen = flags.policy;
  if (chosen.path.empty() && (!chosen.type.empty() || !chosen.size.empty() ||
                              !chosen.pretrained_path.empty() || !chosen.settings.empty())) {
    fail_usage("--policy.* flags need --policy.path=DIR. Leave them out to record the expert.");
  }

  start_runtime(flags.runtime);
  require_new_folder(flags.record.dataset.root, "--dataset.root");
  const std::unique_ptr<Simulator> simulator = make_simulator(flags.env);
  std::unique_ptr<Policy> policy;
  if (!chosen.path.empty()) {
    const std::unique_ptr<PolicyPlan> plan = plan_policy(chosen, flags.rename_map);
    check_policy_fits(plan->spec(), simulator->spec());
    policy = plan->build(PolicyUse::kInference, flags.record.seed);
  }

  const InterruptGuard guard;
  const Recording recording = record(*simulator, policy.get(), flags.record);
  fmt::print("Recorded {} episodes ({} frames, {} successful) in {}\n", recording.score.n_episodes,
             recording.frames, recording.score.successes, flags.record.dataset.root.string());
  if (recording.interrupted) log::warn("Stopped early: the dataset holds the finished episodes.");
  return recording.interrupted ? 1 : 0;
}

}  // namespace sinew
