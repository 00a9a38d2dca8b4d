#include "base/interrupt.h"
#include "base/log.h"
#include "base/text.h"
#include "cli/commands.h"
#include "cli/train_options.h"
#include "data/augmentation.h"
#include "data/loader.h"
#include "layers/parameters.h"
#include "train/checkpoints.h"
#include "train/examples.h"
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

std::unique_ptr<PolicyPlan> plan_for(const Dataset& dataset, const TrainOptions& options) {
  std::optional<RenameMap> rename_map;
  if (!options.rename_map.empty()) rename_map = options.rename_map;
  // A resumed run keeps the statistics that it began with.
  if (options.resume) return plan_policy(options.policy, rename_map);
  return plan_policy(options.policy, rename_map,
                     describe_for_training(dataset, options.dataset, options.rename_map));
}

/// As in LeRobot, the policy's preset replaces `--optimizer.*`; but not without a word.
void choose_recipe(TrainOptions& options, const Policy& policy) {
  if (!options.use_policy_training_preset) return;
  const Recipe preset = Recipe::from_preset(policy.training_preset());
  if (options.has_own_recipe && options.recipe != preset) {
    log::warn(
        "--optimizer.* and --scheduler.* are replaced by the policy's preset, as in LeRobot. "
        "Use --policy.optimizer_lr and its siblings, or --use_policy_training_preset=false.");
  }
  options.recipe = preset;
}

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
class TrainJob {
 public:
  explicit TrainJob(TrainOptions options)
      : options_(std::move(options)),
        dataset_(open_dataset(options_.dataset)),
        split_(split_episodes(dataset_->info(), options_.dataset)),
        plan_(plan_for(*dataset_, options_)),
        loading_{.sample = sample_for(plan_->spec(), dataset_->info()),
                 .batch_size = options_.batch_size,
                 .seed = options_.seed,
                 .image_transforms = options_.dataset.image_transforms,
                 .threads = thread_count(),
                 .dropped_last_frames = plan_->spec().dropped_last_frames} {
    if (options_.eval_steps > 0 && split_.held_out.empty()) {
      fail_usage("--eval_steps needs held-out episodes. Add --dataset.eval_split=0.1.");
    }
    if (!split_.held_out.empty()) dataset_->verify(loading_.sample, split_.held_out);
    const bool has_env = !options_.env.type.empty() || !options_.env.settings.empty();
    if (has_env && options_.env_eval_freq <= 0) {
      log::warn("--env.* has no effect, since --env_eval_freq is {}.", options_.env_eval_freq);
    } else if (has_env) {
      simulator_ = make_simulator(options_.env);
      check_policy_fits(plan_->spec(), simulator_->spec());
    }
    if (options_.resume) start_ = read_position(options_.resumed_checkpoint / kStateFolder);
    loading_.start = start_.samples;
  }

  void run() {
    if (start_.step >= options_.steps) {
      log::info("The run has already done {} steps. Raise --steps to go on.", start_.step);
      fmt::print("{}\n", options_.resumed_checkpoint / kPolicyFolder);
      return;
    }
    Loader loader(*dataset_, split_.train, loading_);
    prepare_output(options_.output_dir, options_.save_checkpoint ? plan_->checkpoint_bytes() : 0);
    const std::unique_ptr<Policy> policy = plan_->build(PolicyUse::kTraining, options_.seed);
    choose_recipe(options_, *policy);
    Learner learner(*policy, options_.recipe, options_.steps, options_.seed);
    if (options_.resume) {
      learner.load_state(options_.resumed_checkpoint / kStateFolder);
      log::info("Resuming after step {} from {}", start_.step, options_.resumed_checkpoint);
    } else if (const std::string part = plan_->pretrained_part(); !part.empty()) {
      log::info("The weights start at random, except for {}.", part);
    } else if (options_.policy.checkpoint().empty()) {
      log::info("The weights start at random. To fine-tune, name a checkpoint with --policy.path.");
    }
    offer_feature_cache(*policy);
    const auto hooks = make_hooks(*policy, learner, loader.frame_count());
    log_run(options_, *policy, split_, loader.frame_count());

    const bool is_finished = run_training(
        learner, [&loader] { return loader.next(); }, options_.gradient_accumulation_steps, hooks);
    if (!options_.save_checkpoint) return;
    if (!is_finished) {
      log::info("Stopped after step {}. To go on: sinew train --resume=true {}",
                learner.position().step,
                shell_quote(fmt::format("--output_dir={}", options_.output_dir)));
    }
    fmt::print("{}\n", last_checkpoint(options_.output_dir) / kPolicyFolder);
  }

 private:
  /// Augmented pictures never come twice.
  void offer_feature_cache(Policy& policy) const {
    if (Augmentation(options_.dataset.image_transforms).is_active()) return;
    const DatasetInfo& info = dataset_->info();
    policy.cache_features(options_.feature_cache, std::ssize(frames_of(info, split_.train)) +
                                                      std::ssize(frames_of(info, split_.held_out)));
  }

  std::vector<std::unique_ptr<Hook>> make_hooks(Policy& policy, const Learner& learner,
                                                std::int64_t frames) {
    std::vector<std::unique_ptr<Hook>> hooks;
    if (!split_.held_out.empty()) {
      hooks.push_back(std::make_unique<Validation>(
          policy, *dataset_, split_.held_out,
          Validation::Settings{.loader = loading_,
                               .period = options_.eval_steps,
                               .max_samples = options_.max_eval_samples}));
    }
    if (simulator_) hooks.push_back(std::make_unique<RolloutHook>(policy, *simulator_, options_));
    hooks.push_back(std::make_unique<MetricsLog>(
        MetricsLog::Settings{.path = options_.output_dir / "metrics.jsonl",
                             .period = options_.log_freq,
                             .resumed_step = start_.step,
                             .epoch_samples = frames}));
    if (options_.save_checkpoint) {
      hooks.push_back(std::make_unique<Checkpointer>(
          learner, options_.output_dir, options_.save_freq,
          [this](const fs::path& folder) { save_train_options(options_, folder); }));
    }
    return hooks;
  }

  TrainOptions options_;
  std::unique_ptr<Dataset> dataset_;
  EpisodeSplit split_;
  std::unique_ptr<PolicyPlan> plan_;
  LoaderSettings loading_;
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
