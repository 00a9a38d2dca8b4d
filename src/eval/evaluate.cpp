#include "eval/evaluate.h"

#include <ATen/Parallel.h>

#include <memory>
#include <utility>

#include "base/progress.h"
#include "base/speedups.h"
#include "base/system.h"
#include "eval/rollout.h"
#include "formats/video.h"
#include "render/picture.h"

namespace sinew {
namespace {

/// Films every state of an episode, with what the cameras show beside the spectator's view.
class Filmer final : public EpisodeWatcher {
 public:
  Filmer(fs::path path, const EnvSpec& spec)
      : path_(std::move(path)),
        cameras_(feature_names(features_of_type(spec.observations, FeatureType::kVisual))),
        video_(path_, {.fps = static_cast<double>(spec.fps)}) {}

  void before_step(RunningEpisode& episode, std::vector<float>& /*action*/) override {
    film(episode);
  }

  void finish(RunningEpisode& episode) override {
    film(episode);
    video_.finish();
    episode.result().video = path_;
  }

 private:
  void film(RunningEpisode& episode) {
    std::vector<at::Tensor> insets;
    insets.reserve(cameras_.size());
    for (const std::string& camera : cameras_) insets.push_back(episode.observe(camera));
    video_.add(with_insets(episode.env().spectate(), insets));
  }

  fs::path path_;
  std::vector<std::string> cameras_;
  VideoWriter video_;
};

Json env_protocol(const EnvSpec& spec) {
  Json protocol{{"type", spec.type}, {"fps", spec.fps}, {"tasks", Json::array()}};
  for (const EnvTask& task : spec.tasks) {
    protocol["tasks"].push_back(
        {{"task_group", task.group}, {"task_id", task.id}, {"max_steps", task.max_steps}});
  }
  protocol.update(spec.protocol);
  return protocol;
}

Json policy_protocol(const Policy* policy, const RolloutPlan& plan) {
  if (policy == nullptr) return {{"type", "expert"}, {"n_action_steps", 1}};
  const PolicySpec& spec = policy->spec();
  Json speedups = Json::array();
  for (std::size_t i = 0; i < kSpeedupCount; ++i) {
    if (enabled(static_cast<Speedup>(i))) speedups.push_back(speedup_catalogue()[i].name);
  }
  return {{"type", spec.type},
          {"chunk_size", spec.chunk_size},
          {"n_action_steps", spec.n_action_steps},
          {"temporal_ensemble_coeff",
           spec.ensemble_coefficient ? Json(*spec.ensemble_coefficient) : Json()},
          {"sampler_steps", spec.sampler_steps},
          {"inputs", feature_names(spec.inputs)},
          {"rename_map", spec.rename_map},
          {"batch_size", rollout_batch_size(plan)},
          {"speedups", speedups}};
}

}  // namespace

void EvalOptions::describe(Options& options) {
  options.add("n_episodes", n_episodes, "episodes for each task").at_least(1).at_most(1e7);
  options.add("batch_size", batch_size, "episodes that share a call of the policy; 0 chooses")
      .at_least(0)
      .at_most(4096);
  options.add("max_episodes_rendered", max_episodes_rendered, "videos for each task").at_least(0);
  options.unused("use_async_envs", "simulations always step in parallel; use --threads");
  options.fixed("recording", false, "use `sinew record --policy.path=DIR` to store episodes");
  options.unused("recording_repo_id", "use `sinew record --dataset.root=DIR`");
  options.unused("recording_private", "Sinew uploads nothing");
}

void check_policy_fits(const PolicySpec& policy, const EnvSpec& env) {
  policy_inputs(&policy, env);
}

EvalResults evaluate(const Simulator& simulator, Policy* policy, const EvalRun& run) {
  const EnvSpec& spec = simulator.spec();
  const std::int64_t per_task = run.eval.n_episodes;
  const RolloutPlan plan{
      .label = "Evaluating",
      .n_episodes = per_task * std::ssize(spec.tasks),
      .batch_size = run.eval.batch_size,
      .start =
          [&](std::int64_t position) {
            return EpisodeStart{.task = static_cast<std::size_t>(position / per_task),
                                .episode = position % per_task,
                                .seed = run.seed + (position % per_task)};
          },
      .watch = [&](const EpisodeStart& start) -> std::unique_ptr<EpisodeWatcher> {
        if (run.videos_dir.empty() || start.episode >= run.eval.max_episodes_rendered) return {};
        const EnvTask& task = spec.tasks[start.task];
        const fs::path folder = run.videos_dir / fmt::format("{}_{}", task.group, task.id);
        make_folder(folder);
        return std::make_unique<Filmer>(folder / fmt::format("eval_episode_{}.mp4", start.episode),
                                        spec);
      }};

  const Stopwatch clock;
  EvalResults results{.episodes = roll_out(simulator, policy, plan)};
  results.eval_s = clock.seconds();
  results.interrupted = std::ssize(results.episodes) < plan.n_episodes;
  results.protocol = {{"sinew_version", version()},
                      {"cpu", cpu_name()},
                      {"threads", at::get_num_threads()},
                      {"seed", run.seed},
                      {"n_episodes", per_task},
                      {"env", env_protocol(spec)},
                      {"policy", policy_protocol(policy, plan)}};
  return results;
}

}  // namespace sinew
