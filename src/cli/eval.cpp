#include <memory>
#include <optional>

#include "base/interrupt.h"
#include "base/log.h"
#include "base/speedup_record.h"
#include "base/system.h"
#include "base/text.h"
#include "cli/actor.h"
#include "cli/commands.h"
#include "cli/ranks.h"
#include "cli/remote.h"
#include "cli/run_folder.h"
#include "cli/speedup_scope.h"
#include "device/runtime.h"
#include "envs/registry.h"
#include "eval/evaluate.h"
#include "eval/journal.h"
#include "eval/protocol.h"
#include "eval/rollout.h"
#include "layers/parameters.h"
#include "parallel/job.h"
#include "policies/registry.h"

namespace sinew {
namespace {

constexpr const char* kPublishedPolicy = "HuggingFaceVLA/smolvla_libero";
/// The usual ten videos of such episodes would take most of an evaluation's time.
constexpr std::int64_t kLongEpisodeSteps = 1000;
constexpr std::int64_t kVideosOfLongEpisodes = 3;

struct EvalFlags {
  ActorFlags actor;
  bool expert = false;
  EnvOptions env;
  EvalRun run;
  fs::path output_dir;
  std::string job_name;
  RemoteOptions remote;
  RuntimeOptions runtime;
  LaunchOptions launch;

  void describe(Options& options) {
    actor.describe(options);
    options.add("expert", expert, "evaluate the simulator's scripted expert, not a policy");
    options.group("env", env);
    options.group("eval", run.eval);
    options.add("seed", run.seed, "episode I of each task is seeded with this plus I");
    options
        .add("output_dir", output_dir,
             "a new folder, or that of an interrupted evaluation; by default under outputs/eval")
        .alias(kModelArtsOutput);
    options.add("job_name", job_name, "ends the default folder's name");
    options.group("remote", remote);
    runtime.describe(options);
    launch.describe(options);
    options.unused("trust_remote_code", "Sinew runs no downloaded code");
  }
};

fs::path default_eval_folder(const EvalFlags& flags, const std::string& policy_type) {
  const std::string job =
      flags.job_name.empty() ? flags.env.type + "_" + policy_type : flags.job_name;
  const std::string time = world().from_leader([] { return local_time("%Y-%m-%d/%H-%M-%S_"); });
  const fs::path uploaded = modelarts_output();
  return (uploaded.empty() ? "outputs" : uploaded) / "eval" / (time + job);
}

/// Where nobody is named to act, and no simulator but LIBERO, it is the published SmolVLA.
void choose_actor(EvalFlags& flags) {
  PolicyOptions& policy = flags.actor.policy;
  const bool has_policy = !policy.checkpoint().empty() || !flags.actor.server.url.empty();
  if (flags.expert != has_policy) return;
  if (flags.expert || !policy.type.empty() ||
      (!flags.env.type.empty() && flags.env.type != "libero")) {
    fail_usage(
        "Give either --policy.path=DIR, a trained checkpoint, --policy.url=ws://HOST:PORT, a "
        "server, or --expert=true.");
  }
  policy.path = kPublishedPolicy;
  if (flags.env.type.empty()) {
    flags.env.type = "libero";
    if (!flags.env.settings.contains("task")) flags.env.settings["task"] = "libero_object";
  }
  log::info(
      "Evaluating {}, since no --policy.path is given. For a first look on a CPU, add "
      "--eval.n_episodes=1 --policy.n_action_steps=10.",
      kPublishedPolicy);
}

void take_defaults_from(const EnvSpec& spec, const Options& options, EvalOptions& eval) {
  if (!options.given("eval.n_episodes")) {
    eval.n_episodes = spec.episodes_per_task.value_or(eval.n_episodes);
  }
  if (!options.given("eval.max_episodes_rendered") &&
      spec.tasks.front().max_steps > kLongEpisodeSteps) {
    eval.max_episodes_rendered = kVideosOfLongEpisodes;
  }
}

std::string command_to_go_on(Arguments arguments, const Options& options, const fs::path& folder) {
  std::string line = "sinew eval";
  for (const std::string& word : arguments) line += " " + shell_quote(word);
  if (options.given("output_dir")) return line;
  return line + " " + shell_quote("--output_dir=" + folder.string());
}

/// A server may well come back, so its failure says how to go on.
EvalResults evaluate_or_advise(const Simulator& simulator, Actor actor, const EvalRun& run,
                               std::string_view go_on) {
  try {
    return evaluate(simulator, actor, run);
  } catch (const Error& error) {
    if (actor.remote == nullptr) throw;
    fail("{}\nAny finished episodes are kept. To go on: {}", error.what(), go_on);
  }
}

int run_evaluation(EvalFlags& flags, const Options& options, Arguments arguments, Remote& remote) {
  const bool has_checkpoint = !flags.actor.policy.checkpoint().empty();
  start_rank(flags.runtime, flags.launch, has_checkpoint ? flags.actor.policy.device : "cpu");
  const bool is_leader = world().is_leader();
  // A folder that cannot be used is refused before anything is downloaded.
  std::optional<EvalJournal> journal;
  if (is_leader && fs::exists(flags.output_dir)) journal.emplace(flags.output_dir);
  world().barrier();
  const ActorFlags::Prepared prepared = flags.actor.prepare(flags.env);
  const auto& [simulator, plan, served] = prepared;
  const PolicySpec* policy_spec = prepared.spec();
  const EnvSpec& spec = simulator->spec();
  rule_out_for_inference(plan.get(), flags.actor.policy, &flags.env);
  if (policy_spec == nullptr) policy_inputs(nullptr, spec);
  if (flags.output_dir.empty()) {
    flags.output_dir = default_eval_folder(flags, policy_spec ? policy_spec->type : "expert");
  }
  if (is_leader && !journal) journal.emplace(flags.output_dir);

  EvalRun& run = flags.run;
  take_defaults_from(spec, options, run.eval);
  run.videos_dir = flags.output_dir / "videos";
  run.keeps_action_steps = flags.actor.gives_action_steps();
  run.max_parallel_tasks = flags.env.max_parallel_tasks;
  if (served) {
    run.checkpoint = served->describe();
    run.eval.overlap = run.eval.overlap.value_or(true);
  }
  if (is_leader) {
    run.journal = &*journal;
    if (plan) run.checkpoint = flags.actor.describe_checkpoint();
    journal->check(eval_protocol(spec, policy_spec, run));
  }
  world().require_same("simulator", env_protocol(spec));
  require_same_checkpoint(flags.actor.policy);
  if (plan) require_same_precision(plan->parameters(), WeightUse::kInference);
  remote.start_for_evaluation(flags.output_dir);
  open_rank_log(flags.output_dir);
  const std::unique_ptr<Policy> policy =
      plan ? plan->build(PolicyUse::kInference, run.seed) : nullptr;
  if (policy) run.placement = policy->parameters().placement();
  if (!options.given("output_dir")) log::info("Output: {}", flags.output_dir);

  const InterruptGuard guard;
  const std::string go_on = command_to_go_on(arguments, options, flags.output_dir);
  EvalResults results = evaluate_or_advise(*simulator, prepared.actor(policy.get()), run, go_on);
  if (policy) results.protocol["policy"]["speedups"] = applied_speedups();
  if (!is_leader) return results.interrupted ? 1 : 0;
  write_results(flags.output_dir, results);
  write_json(flags.output_dir / kSpeedupRecordFile, speedup_record());
  fmt::print("{}Results: {}\n", format_results(results), flags.output_dir.string());
  if (results.interrupted) {
    log::warn(
        "Stopped early: the results cover the episodes before the first unfinished one. To go on: "
        "{}",
        go_on);
    return 1;
  }
  journal->remove();
  return 0;
}

}  // namespace

int eval_command(Arguments arguments) {
  EvalFlags flags;
  Options options;
  flags.describe(options);
  const CommandHelp help{
      .usage = "sinew eval [--policy.path=DIR --env.type=TYPE] [FLAGS]",
      .summary =
          "Runs a policy in a simulator and prints its success rate; with no flags, the published "
          "SmolVLA on libero_object. Writes eval_info.json as lerobot-eval does, eval_details.json "
          "with every episode and the protocol, and videos. After an interruption, the same "
          "command with the same --output_dir runs the episodes that are left.",
      .more = "\n" + env_settings_help() + policy_settings_help()};
  if (!parse_or_help(options, arguments, help)) return 0;
  require_same_flags(options);
  choose_actor(flags);
  flags.remote.check();
  Remote remote(flags.remote);
  return remote.sync_after([&] { return run_evaluation(flags, options, arguments, remote); });
}

}  // namespace sinew
