#include "cli/run_hooks.h"

#include <algorithm>

#include "base/interrupt.h"
#include "base/log.h"
#include "cli/speedup_scope.h"
#include "parallel/sharding.h"
#include "parallel/world.h"
#include "train/checkpoints.h"
#include "train/metrics_log.h"
#include "train/profile/trace.h"
#include "train/speedup_log.h"
#include "train/tensorboard_log.h"

namespace sinew {
namespace {

constexpr std::size_t kEpisodesInTensorBoard = 4;

/// Rolls the policy out every `--env_eval_freq` steps and at the end, always from the same starts.
/// `tensorboard`, if set, gets frames of some episodes.
class RolloutHook final : public Hook {
 public:
  RolloutHook(Policy& policy, const Simulator& simulator, const TrainOptions& options,
              std::shared_ptr<TensorBoardLog> tensorboard)
      : policy_(&policy),
        simulator_(&simulator),
        options_(&options),
        tensorboard_(std::move(tensorboard)) {}

  void on_start(std::int64_t steps_done) override { first_step_ = steps_done + 1; }

  [[nodiscard]] bool reads_weights(const StepReport& report) const override {
    return report.is_due(options_->env_eval_freq) || report.step == first_step_;
  }

  void after_step(StepReport& report) override {
    const bool is_due = report.is_due(options_->env_eval_freq);
    // A named speed-up that cannot apply must stop the run now, and not hours later.
    const bool is_trial = !is_due && report.step == first_step_ && world().any(awaits_rollouts());
    if (!(is_due || is_trial) || world().any(stop_requested())) return;
    EvalOptions eval = options_->eval;
    if (is_trial) {
      log::info("One episode of each task will show whether the named speed-ups apply.");
      eval.n_episodes = 1;
      eval.max_episodes_rendered = 0;
    }
    const profile::OpaqueRange range(phase::kEvaluation);
    const fs::path videos =
        options_->output_dir / "eval" / ("videos_step_" + step_name(report.step, options_->steps));
    const EvalResults results =
        evaluate(*simulator_, policy_,
                 {.eval = eval,
                  .seed = options_->seed,
                  .videos_dir = videos,
                  .placement = policy_->parameters().placement(),
                  .keeps_action_steps = options_->policy.settings.contains("n_action_steps"),
                  .max_parallel_tasks = options_->env.max_parallel_tasks,
                  .around_episodes = [this](const std::function<void()>& episodes) {
                    Sharding::of(policy_->parameters()).run_apart(episodes);
                  }});
    if (results.interrupted || is_trial) return;
    const Score overall = score(results.episodes);
    report.measurements["pc_success"] = overall.pc_success;
    report.measurements["avg_sum_reward"] = overall.avg_sum_reward;
    report.measurements.insert(overall.figures.begin(), overall.figures.end());
    if (tensorboard_) show_episodes(report.step, results.episodes);
  }

 private:
  /// The first episode of each task comes before any second one.
  void show_episodes(std::int64_t step, std::vector<EpisodeResult> episodes) const {
    // Another node's videos may be on a disk of its own.
    std::erase_if(episodes, [](const EpisodeResult& each) { return !fs::exists(each.video); });
    std::ranges::stable_sort(episodes, {}, &EpisodeResult::episode);
    episodes.resize(std::min(episodes.size(), kEpisodesInTensorBoard));
    for (const EpisodeResult& each : episodes) {
      tensorboard_->add_video(
          step,
          fmt::format("rollout/{}_{}/episode_{}", each.task_group, each.task_id, each.episode),
          each.video);
    }
  }

  Policy* policy_;
  const Simulator* simulator_;
  const TrainOptions* options_;
  std::shared_ptr<TensorBoardLog> tensorboard_;
  std::int64_t first_step_ = 0;
};

}  // namespace

void add_run_hooks(std::vector<std::unique_ptr<Hook>>& hooks, const HookedRun& run) {
  const TrainOptions& options = *run.options;
  const std::int64_t done = run.trainee->position().step;
  const auto tensorboard =
      options.tensorboard ? TensorBoardLog::open(options.output_dir, done) : nullptr;
  if (run.simulator != nullptr) {
    hooks.push_back(
        std::make_unique<RolloutHook>(*run.policy, *run.simulator, options, tensorboard));
    if (WeightAverage* average = run.folder->average_to_evaluate()) {
      hooks.back() = average->apply_to(std::move(hooks.back()));
    }
  }
  hooks.push_back(std::make_unique<SpeedupLog>(options.output_dir));
  hooks.push_back(std::make_unique<MetricsLog>(
      MetricsLog::Settings{.path = options.output_dir / "metrics.jsonl",
                           .period = options.log_freq,
                           .resumed_step = done,
                           .epoch_samples = run.epoch_samples,
                           .parallel = options.parallel,
                           .tensorboard = tensorboard}));
  if (options.save_checkpoint) hooks.push_back(run.folder->make_checkpointer(*run.trainee));
}

}  // namespace sinew
