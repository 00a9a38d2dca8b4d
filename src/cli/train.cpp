#include "base/interrupt.h"
#include "base/log.h"
#include "base/text.h"
#include "cli/commands.h"
#include "cli/step_division.h"
#include "cli/training_setup.h"
#include "layers/parameters.h"
#include "train/checkpoints.h"
#include "train/loop.h"
#include "train/metrics_log.h"
#include "train/validation.h"

namespace sinew {
namespace {

/// Rolls the policy out every `--env_eval_freq` steps and at the end, always from the same starts.
class RolloutHook final : public Hook {
 public:
  RolloutHook(Policy& policy, const Simulator& simulator, const TrainOptions& options)
      : policy_(&policy), simulator_(&simulator), options_(&options) {}

  [[nodiscard]] bool reads_weights(const StepReport& report) const override {
    return report.is_due(options_->env_eval_freq);
  }

  void after_step(StepReport& report) override {
    if (!report.is_due(options_->env_eval_freq) || stop_requested()) return;
    const fs::path videos =
        options_->output_dir / "eval" / ("videos_step_" + step_name(report.step, options_->steps));
    const EvalResults results =
        evaluate(*simulator_, policy_,
                 {.eval = options_->eval,
                  .seed = options_->seed,
                  .videos_dir = videos,
                  .placement = policy_->parameters().placement(),
                  .keeps_action_steps = options_->policy.settings.contains("n_action_steps"),
                  .max_parallel_tasks = options_->env.max_parallel_tasks});
    if (results.interrupted) return;
    const Score overall = score(results.episodes);
    report.measurements["pc_success"] = overall.pc_success;
    report.measurements["avg_sum_reward"] = overall.avg_sum_reward;
  }

 private:
  Policy* policy_;
  const Simulator* simulator_;
  const TrainOptions* options_;
};

void log_run(const TrainOptions& options, Policy& policy, const EpisodeSplit& split,
             std::int64_t frames) {
  std::int64_t trained = 0;
  for (const Parameter& parameter : policy.parameters().all()) {
    if (parameter.trainable) trained += parameter.size();
  }
  log::info(
      "Training {:.2f} M parameters of {} with {} on {} frames of {} episodes ({} held out), "
      "in {} on {} threads. Output: {}",
      static_cast<double>(trained) / 1e6, policy.spec().type, options.recipe.optimizer.type, frames,
      split.train.size(), split.held_out.size(), name_of(policy.parameters().placement().precision),
      thread_count(), options.output_dir);
}

/// The checks and the cheap objects come first, so that a mistake shows before weights are read.
class TrainJob : TrainingSetup {
 public:
  explicit TrainJob(TrainOptions chosen) : TrainingSetup(std::move(chosen)) {
    if (options.eval_steps > 0 && split.held_out.empty()) {
      fail_usage("--eval_steps needs held-out episodes. Add --dataset.eval_split=0.1.");
    }
    if (!split.held_out.empty()) dataset->verify(loading.sample, split.held_out);
    const bool has_env = !options.env.type.empty() || !options.env.settings.empty();
    if (has_env && options.env_eval_freq <= 0) {
      log::warn("--env.* has no effect, since --env_eval_freq is {}.", options.env_eval_freq);
    } else if (has_env) {
      simulator_ = make_simulator(options.env);
      check_policy_fits(plan->spec(), simulator_->spec());
    }
    if (options.resume) start_ = read_position(options.resumed_checkpoint / kStateFolder);
    loading.start = start_.samples;
  }

  void run() {
    if (start_.step >= options.steps) {
      log::info("The run has already done {} steps. Raise --steps to go on.", start_.step);
      fmt::print("{}\n", options.resumed_checkpoint / kPolicyFolder);
      return;
    }
    Loader loader(*dataset, split.train, loading);
    prepare_output(options.output_dir, options.save_checkpoint ? plan->checkpoint_bytes() : 0);
    const std::unique_ptr<Policy> policy = build_policy(*plan);
    choose_recipe(*policy);
    Learner learner(*policy, options.recipe, options.steps, options.seed);
    if (options.resume) {
      learner.load_state(options.resumed_checkpoint / kStateFolder);
      log::info("Resuming after step {} from {}", start_.step, options.resumed_checkpoint);
    } else if (const std::string part = plan->pretrained_part(); !part.empty()) {
      log::info("The weights start at random, except for {}.", part);
    } else if (options.policy.checkpoint().empty()) {
      log::info("The weights start at random. To fine-tune, name a checkpoint with --policy.path.");
    }
    offer_feature_cache(*policy);
    const auto hooks = make_hooks(*policy, learner, loader.frame_count());
    log_run(options, *policy, split, loader.frame_count());
    if (const std::string line = describe_division(division, options); !line.empty()) log::info("{}", line);

    const bool is_finished = run_training(
        learner, [&loader] { return loader.next(); }, division.passes(), hooks);
    if (!options.save_checkpoint) return;
    if (!is_finished) {
      log::info("Stopped after step {}. To go on: sinew train --resume=true {}",
                learner.position().step,
                shell_quote(fmt::format("--output_dir={}", options.output_dir)));
    }
    fmt::print("{}\n", last_checkpoint(options.output_dir) / kPolicyFolder);
  }

 private:
  std::vector<std::unique_ptr<Hook>> make_hooks(Policy& policy, const Learner& learner,
                                                std::int64_t frames) {
    std::vector<std::unique_ptr<Hook>> hooks;
    if (!split.held_out.empty()) {
      hooks.push_back(std::make_unique<Validation>(
          policy, *dataset, split.held_out,
          Validation::Settings{.loader = loading,
                               .period = options.eval_steps,
                               .max_samples = options.max_eval_samples}));
    }
    if (simulator_) hooks.push_back(std::make_unique<RolloutHook>(policy, *simulator_, options));
    hooks.push_back(std::make_unique<MetricsLog>(
        MetricsLog::Settings{.path = options.output_dir / "metrics.jsonl",
                             .period = options.log_freq,
                             .resumed_step = start_.step,
                             .epoch_samples = frames}));
    if (options.save_checkpoint) {
      hooks.push_back(std::make_unique<Checkpointer>(
          learner, options.output_dir, options.save_freq,
          [this](const fs::path& folder) { save_train_options(options, folder); }));
    }
    add_profiler(hooks, {.options = options.profile,
                         .output_dir = options.output_dir,
                         .total_steps = options.steps,
                         .placement = policy.parameters().placement(),
                         .blocks = &policy.parameters().block_set()});
    return hooks;
  }

  std::unique_ptr<Simulator> simulator_;
  RunPosition start_;
};

}  // namespace

int train_command(Arguments arguments) {
  std::optional<TrainOptions> options = parse_train_options(arguments);
  if (!options) return 0;
  start_runtime(options->runtime);
  TrainJob(std::move(*options)).run();
  return 0;
}

}  // namespace sinew
