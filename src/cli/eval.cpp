#include <memory>

#include "base/interrupt.h"
#include "base/log.h"
#include "base/system.h"
#include "cli/actor.h"
#include "cli/commands.h"
#include "device/runtime.h"
#include "envs/registry.h"
#include "eval/evaluate.h"
#include "layers/parameters.h"
#include "policies/registry.h"

namespace sinew {
namespace {

struct EvalFlags {
  ActorFlags actor;
  bool expert = false;
  EnvOptions env;
  EvalRun run;
  fs::path output_dir;
  std::string job_name;
  RuntimeOptions runtime;

  void describe(Options& options) {
    actor.describe(options);
    options.add("expert", expert, "evaluate the simulator's scripted expert, not a policy");
    options.group("env", env);
    options.group("eval", run.eval);
    options.add("seed", run.seed, "episode I is seeded with this plus I");
    options.add("output_dir", output_dir, "a new folder; by default under outputs/eval");
    options.add("job_name", job_name, "ends the default folder's name");
    runtime.describe(options);
    options.unused("trust_remote_code", "Sinew runs no downloaded code");
  }
};

fs::path default_eval_folder(const EvalFlags& flags, const std::string& policy_type) {
  const std::string job =
      flags.job_name.empty() ? flags.env.type + "_" + policy_type : flags.job_name;
  return fs::path("outputs/eval") / (local_time("%Y-%m-%d/%H-%M-%S_") + job);
}

}  // namespace

int eval_command(Arguments arguments) {
  EvalFlags flags;
  Options options;
  flags.describe(options);
  const CommandHelp help{
      .usage = "sinew eval --policy.path=DIR --env.type=tabletop [FLAGS]",
      .summary =
          "Runs a policy in a simulator and prints its success rate. Writes eval_info.json as "
          "lerobot-eval does, eval_details.json with every episode and the protocol, and videos.",
      .more = "\n" + env_settings_help() + policy_settings_help()};
  if (!parse_or_help(options, arguments, help)) return 0;
  const PolicyOptions& chosen = flags.actor.policy;
  if (flags.expert != chosen.checkpoint().empty()) {
    fail_usage("Give either --policy.path=DIR, a trained checkpoint, or --expert=true.");
  }

  start_runtime(flags.runtime);
  const std::unique_ptr<Simulator> simulator = make_simulator(flags.env);
  const std::unique_ptr<PolicyPlan> plan = flags.actor.plan(simulator->spec());
  if (flags.output_dir.empty()) {
    flags.output_dir = default_eval_folder(flags, plan ? plan->spec().type : "expert");
  }
  require_new_folder(flags.output_dir, "--output_dir");
  make_folder(flags.output_dir);
  flags.run.videos_dir = flags.output_dir / "videos";
  const std::unique_ptr<Policy> policy =
      plan ? plan->build(PolicyUse::kInference, flags.run.seed) : nullptr;

  const InterruptGuard guard;
  EvalResults results = evaluate(*simulator, policy.get(), flags.run);
  if (policy) {
    results.protocol["policy"].update(
        {{"path", fs::absolute(chosen.checkpoint())},
         {"device", find_device(chosen.device).str()},
         {"precision", name_of(policy->parameters().placement().precision)},
         {"overrides", chosen.settings}});
  }
  write_results(flags.output_dir, results);
  fmt::print("{}Results: {}\n", format_results(results), flags.output_dir.string());
  if (results.interrupted) log::warn("Stopped early: the results cover the finished episodes.");
  return results.interrupted ? 1 : 0;
}

}  // namespace sinew
