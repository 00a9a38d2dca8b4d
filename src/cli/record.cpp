#include "eval/record.h"

#include <memory>

#include "base/interrupt.h"
#include "base/log.h"
#include "cli/actor.h"
#include "cli/commands.h"
#include "cli/speedup_scope.h"
#include "device/runtime.h"
#include "envs/registry.h"
#include "layers/parameters.h"
#include "policies/registry.h"

namespace sinew {
namespace {

struct RecordFlags {
  EnvOptions env;
  RecordOptions record;
  ActorFlags actor;
  RuntimeOptions runtime;

  void describe(Options& options) {
    options.group("env", env);
    record.describe(options);
    actor.describe(options);
    runtime.describe(options);
  }
};

}  // namespace

int record_command(Arguments arguments) {
  RecordFlags flags;
  Options options;
  flags.describe(options);
  const CommandHelp help{
      .usage = "sinew record --env.type=TYPE --dataset.root=DIR --dataset.num_episodes=N",
      .summary =
          "Writes episodes of the simulator's scripted expert, the checkpoint at "
          "--policy.path or the server at --policy.url, as a LeRobot v3.0 dataset. Ctrl-C keeps "
          "the finished episodes.",
      .more = "\n" + env_settings_help()};
  if (!parse_or_help(options, arguments, help)) return 0;

  start_runtime(flags.runtime);
  require_new_folder(flags.record.dataset.root, "--dataset.root");
  const ActorFlags::Prepared prepared = flags.actor.prepare(flags.env);
  const auto& [simulator, plan, served] = prepared;
  rule_out_for_inference(plan.get(), flags.actor.policy, &flags.env);
  const std::unique_ptr<Policy> policy =
      plan ? plan->build(PolicyUse::kInference, flags.record.seed) : nullptr;
  if (policy) flags.record.placement = policy->parameters().placement();
  flags.record.keeps_action_steps = flags.actor.gives_action_steps();
  flags.record.max_parallel_tasks = flags.env.max_parallel_tasks;

  const InterruptGuard guard;
  const Recording recording = record(*simulator, prepared.actor(policy.get()), flags.record);
  fmt::print("Recorded {} episodes ({} frames, {} successful) in {}\n", recording.score.n_episodes,
             recording.frames, recording.score.successes, flags.record.dataset.root.string());
  if (recording.left_out > 0) log::info("{} failed episodes were left out.", recording.left_out);
  if (recording.interrupted) log::warn("Stopped early: the dataset holds the finished episodes.");
  return recording.score.n_episodes < flags.record.dataset.num_episodes ? 1 : 0;
}

}  // namespace sinew
