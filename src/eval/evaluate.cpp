#include "eval/evaluate.h"

#include <ATen/Parallel.h>

#include <map>
#include <memory>
#include <utility>

#include "base/log.h"
#include "base/progress.h"
#include "base/system.h"
#include "eval/collector.h"
#include "eval/conventions.h"
#include "eval/filmer.h"
#include "eval/journal.h"
#include "eval/protocol.h"
#include "eval/rollout.h"
#include "parallel/world.h"
#include "policies/policy_features.h"

namespace sinew {
namespace {

/// Whether it turns a few numbers into one action, as the policies of reinforcement learning do.
bool is_reflex(const PolicySpec& policy) {
  return policy.chunk_size == 1 && features_of_type(policy.inputs, FeatureType::kVisual).empty();
}

/// All of the plan that the protocol shows.
RolloutPlan plan_evaluation(const EnvSpec& env, const PolicySpec* policy, const EvalRun& run) {
  return {.label = "Evaluating",
          .n_episodes = run.eval.n_episodes * std::ssize(env.tasks),
          .batch_size = run.eval.batch_size,
          .has_cheap_calls = policy != nullptr && is_reflex(*policy),
          .actions_per_call =
              run.keeps_action_steps ? std::nullopt : protocol_actions_per_call(policy, env),
          .max_parallel_tasks = run.max_parallel_tasks,
          .overlap = run.eval.overlap.value_or(!run.placement.device.is_cpu())};
}

Json policy_protocol(const PolicySpec* policy, const EnvSpec& env, const EvalRun& run) {
  if (policy == nullptr) return {{"type", "expert"}, {"n_action_steps", 1}};
  const RolloutPlan plan = plan_evaluation(env, policy, run);
  Json protocol{{"type", policy->type},
                {"chunk_size", policy->chunk_size},
                {"n_action_steps", plan.actions_per_call.value_or(policy->n_action_steps)},
                {"temporal_ensemble_coeff",
                 policy->ensemble_coefficient ? Json(*policy->ensemble_coefficient) : Json()},
                {"sampler_steps", policy->sampler_steps},
                {"inputs", feature_names(policy->inputs)},
                {"rename_map", policy->rename_map},
                {"batch_size", rollout_batch_size(plan)},
                {"overlap", plan.overlap},
                {"speedups", applicable_speedups(*policy, run.placement)},
                {"device", run.placement.device.str()},
                {"precision", name_of(run.placement.precision)}};
  if (!policy->unnorm_key.empty()) {
    protocol.update({{"unnorm_key", policy->unnorm_key},
                     {"center_crop", policy->crops_centre},
                     {"gripper_converted", converts_gripper(*policy, env)}});
  }
  protocol.update(run.checkpoint);
  return protocol;
}

/// LeRobot compares only the cameras' names, so commands with other sizes are in use, and must
/// run. A VLA scales every picture anyway.
void warn_of_picture_sizes(const PolicySpec& policy, const EnvSpec& env) {
  if (policy.reads_instruction) return;
  for (const Feature& given : features_of_type(env.observations, FeatureType::kVisual)) {
    const Feature* wanted = find_feature(policy.inputs, renamed(given.name, policy.rename_map));
    if (wanted == nullptr || wanted->shape.size() != 3 || wanted->shape == given.shape) continue;
    const std::string flags =
        fmt::format(" Add --env.observation_height={} --env.observation_width={}.",
                    wanted->shape[0], wanted->shape[1]);
    log::warn("The policy was trained on pictures of {} x {}, and {} draws {} x {}.{}",
              wanted->shape[0], wanted->shape[1], env.type, given.shape[0], given.shape[1],
              env.protocol.contains("observation_height") ? flags : "");
    return;
  }
}

/// An evaluation's episodes, numbered by task and then within it, and those that are finished.
class Ledger {
 public:
  Ledger(const EnvSpec& spec, const EvalRun& run) : spec_(&spec), run_(&run) {}

  void add(const EpisodeResult& episode) {
    finished_[{episode.task_group, episode.task_id}][episode.episode] = episode;
  }

  [[nodiscard]] EpisodeStart start(std::int64_t number) const {
    return evaluation_start(number, run_->eval.n_episodes, run_->seed);
  }

  /// Null if it is not finished.
  [[nodiscard]] const EpisodeResult* find(std::int64_t number) const {
    const EpisodeStart wanted = start(number);
    const EnvTask& named = spec_->tasks[wanted.task];
    const auto task = finished_.find({named.group, named.id});
    if (task == finished_.end()) return nullptr;
    const auto episode = task->second.find(wanted.episode);
    return episode == task->second.end() ? nullptr : &episode->second;
  }

 private:
  const EnvSpec* spec_;
  const EvalRun* run_;
  std::map<std::pair<std::string, std::int64_t>, std::map<std::int64_t, EpisodeResult>> finished_;
};

std::unique_ptr<EpisodeWatcher> film_if_wanted(const EpisodeStart& start, const EnvSpec& spec,
                                               const EvalRun& run) {
  if (run.videos_dir.empty() || start.episode >= run.eval.max_episodes_rendered) return {};
  const EnvTask& task = spec.tasks[start.task];
  return make_filmer(run.videos_dir / fmt::format("{}_{}", task.group, task.id) /
                         fmt::format("eval_episode_{}.mp4", start.episode),
                     spec);
}

}  // namespace

void EvalOptions::describe(Options& options) {
  options.add("n_episodes", n_episodes, "episodes for each task").at_least(1).at_most(1e7);
  options.add("batch_size", batch_size, "episodes that share a call of the policy; 0 chooses")
      .at_least(0)
      .at_most(4096);
  options.add("max_episodes_rendered", max_episodes_rendered, "videos for each task").at_least(0);
  options.add("overlap", overlap,
              "simulate one batch while the policy works on another; by default, if it is on a GPU "
              "or a server");
  options.unused("use_async_envs", "simulations always step in parallel; use --threads");
  options.fixed("recording", false, "use `sinew record --policy.path=DIR` to store episodes");
  options.unused("recording_repo_id", "use `sinew record --dataset.root=DIR`");
  options.unused("recording_private", "Sinew uploads nothing");
}

void check_policy_fits(const PolicySpec& policy, const EnvSpec& env) {
  policy_inputs(&policy, env);
  // Rollouts match them again, but only this says which cameras are left over.
  match_inputs(policy, env.observations, fmt::format("the simulator {}", env.type));
  warn_of_picture_sizes(policy, env);
}

EpisodeStart evaluation_start(std::int64_t number, std::int64_t per_task, std::uint64_t seed) {
  const std::int64_t episode = number % per_task;
  return {.task = static_cast<std::size_t>(number / per_task),
          .episode = episode,
          .seed = seed + episode};
}

Json eval_protocol(const EnvSpec& env, const PolicySpec* policy, const EvalRun& run) {
  return {{"sinew_version", version()},
          {"cpu", cpu_name()},
          {"threads", at::get_num_threads()},
          {"seed", run.seed},
          {"n_episodes", run.eval.n_episodes},
          {"max_episodes_rendered", run.eval.max_episodes_rendered},
          {"env", env_protocol(env)},
          {"policy", policy_protocol(policy, env, run)}};
}

EvalResults evaluate(const Simulator& simulator, Actor actor, const EvalRun& run) {
  const EnvSpec& spec = simulator.spec();
  const PolicySpec* policy_spec = actor.spec();
  EvalResults results{.protocol = eval_protocol(spec, policy_spec, run)};
  Ledger ledger(spec, run);
  std::vector<EpisodeResult> resumed;
  if (run.journal != nullptr) {
    run.journal->begin(results.protocol);
    resumed = run.journal->episodes();
    results.eval_s = run.journal->eval_s();
  }
  for (const EpisodeResult& episode : leaders_episodes(std::move(resumed))) ledger.add(episode);

  RolloutPlan plan = plan_evaluation(spec, policy_spec, run);
  const std::int64_t total = plan.n_episodes;
  // Ranks take turns, so that each gets as much as the others of long tasks and of filming.
  std::vector<std::int64_t> own;
  for (std::int64_t number = 0; number < total; ++number) {
    if (const EpisodeResult* earlier = ledger.find(number)) {
      ++plan.finished_before;
      if (earlier->success) ++plan.successes_before;
    } else if ((number - plan.finished_before) % world().size() == world().rank()) {
      own.push_back(number);
    }
  }
  plan.n_episodes = std::ssize(own);
  plan.shows_progress = false;
  if (plan.finished_before > 0) {
    log::info("Going on: {} of {} episodes are finished.", plan.finished_before, total);
  }
  const Stopwatch clock;
  EpisodeCollector collector(plan, total, [&](const EpisodeResult& episode) {
    if (run.journal != nullptr) run.journal->add(episode, results.eval_s + clock.seconds());
  });
  plan.start = [&](std::int64_t position) { return ledger.start(own[position]); };
  plan.watch = [&](const EpisodeStart& start) { return film_if_wanted(start, spec, run); };
  plan.on_finished = [&](const EpisodeResult& episode) { collector.add(episode); };
  const auto run_own = [&] { roll_out(simulator, actor, plan); };
  if (run.around_episodes) {
    run.around_episodes(run_own);
  } else {
    run_own();
  }
  for (const EpisodeResult& episode : collector.gather()) ledger.add(episode);

  results.eval_s += clock.seconds();
  for (std::int64_t number = 0; number < total && ledger.find(number) != nullptr; ++number) {
    results.episodes.push_back(*ledger.find(number));
  }
  results.interrupted = std::ssize(results.episodes) < total;
  if (results.interrupted) world().spread_stop();
  return results;
}

}  // namespace sinew
