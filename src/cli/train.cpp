#include "base/log.h"
#include "cli/commands.h"
#include "cli/memory_check.h"
#include "cli/ppo.h"
#include "cli/ranks.h"
#include "cli/run_folder.h"
#include "cli/run_hooks.h"
#include "cli/speedup_scope.h"
#include "cli/step_division.h"
#include "cli/training_setup.h"
#include "data/mixture_summary.h"
#include "device/tensor_heap.h"
#include "doctor/doctor.h"
#include "eval/conventions.h"
#include "layers/parameters.h"
#include "parallel/job.h"
#include "parallel/world.h"
#include "train/checkpoints.h"
#include "train/loop.h"
#include "train/validation.h"

namespace sinew {
namespace {

void log_run(const TrainOptions& options, Policy& policy, const EpisodeSplit& split,
             std::int64_t frames) {
  std::int64_t trained = 0;
  for (const Parameter& parameter : policy.parameters().all()) {
    if (parameter.trainable) trained += parameter.size();
  }
  log::info(
      "Training {:.2f} M parameters of {} with {} on {} frames of {} episode{} ({} held out), "
      "in {} on {} thread{}. Output: {}",
      static_cast<double>(trained) / 1e6, policy.spec().type, options.recipe.optimizer.type, frames,
      split.train.size(), split.train.size() == 1 ? "" : "s", split.held_out.size(),
      name_of(policy.parameters().placement().precision), thread_count(),
      thread_count() == 1 ? "" : "s", options.output_dir);
}

/// The checks and the cheap objects come first, so that a mistake shows before weights are read.
class TrainJob : TrainingSetup {
 public:
  explicit TrainJob(TrainOptions chosen) : TrainingSetup(std::move(chosen)) {
    rule_out_for_training(options, &plan->spec());
    excuse_for_mixture(dataset->info());
    if (options.eval_steps > 0 && split.held_out.empty()) {
      fail_usage("--eval_steps needs held-out episodes. Add --dataset.eval_split=0.1.");
    }
    if (!split.held_out.empty()) dataset->verify(loading.sample, split.held_out);
    const bool has_env = !options.env.type.empty() || !options.env.settings.empty();
    if (has_env && options.env_eval_freq <= 0) {
      log::warn("--env.* has no effect, since --env_eval_freq is {}.", options.env_eval_freq);
    } else if (has_env) {
      simulator_ = make_simulator(with_conventions_of(plan->spec(), options.env));
      check_policy_fits(plan->spec(), simulator_->spec());
    }
    folder_.choose_metric(!split.held_out.empty(), simulator_ != nullptr);
    if (options.resume) start_ = read_position(options.resumed_checkpoint / kStateFolder);
    loading.start = start_.samples;
  }

  void run() {
    if (start_.step >= options.steps) {
      folder_.leave_finished(start_.step);
      return;
    }
    memory_ = check_training_memory(*this, options.steps - start_.step);
    if (options.memory.estimate_only) {
      if (world().is_leader()) fmt::print("{}\n", dump_json(memory_));
      return;
    }
    require_same_inputs(*this);
    if (plan->parameters().placement().device.is_cpu()) use_tensor_heap();
    Loader loader(*dataset, split.train, loading);
    folder_.claim(*plan);
    const std::unique_ptr<Policy> policy = build_policy(*plan);
    choose_recipe(*policy);
    Learner learner(*policy, options.recipe, options.steps, options.seed);
    folder_.restore(learner);
    if (options.resume) {
      log::info("Resuming after step {} from {}", start_.step, options.resumed_checkpoint);
    } else if (const std::string part = plan->pretrained_part(); !part.empty()) {
      log::info("The weights start at random, except for {}.", part);
    } else if (options.policy.checkpoint().empty()) {
      log::info("The weights start at random. To fine-tune, name a checkpoint with --policy.path.");
    }
    offer_feature_cache(*policy);
    const auto hooks = make_hooks(*policy, learner, loader.frame_count());
    log_run(options, *policy, split, loader.frame_count());
    if (!dataset->info().parts.empty()) {
      log::info("{}", describe_mixture(dataset->info(), options.steps * division.global_size,
                                       loading.dropped_last_frames));
    }
    if (const std::string line = describe_division(division, options); !line.empty())
      log::info("{}", line);

    run_training(learner, [&loader] { return loader.next(); }, division.passes(), hooks);
    folder_.announce_end(learner);
  }

 private:
  std::vector<std::unique_ptr<Hook>> make_hooks(Policy& policy, Learner& learner,
                                                std::int64_t frames) {
    std::vector<std::unique_ptr<Hook>> hooks;
    WeightAverage* average = folder_.average_to_evaluate();
    if (!split.held_out.empty()) {
      const Validation::Settings settings{
          .loader = loading, .period = options.eval_steps, .max_samples = options.max_eval_samples};
      const auto validation = [&] {
        return std::make_unique<Validation>(policy, *dataset, split.held_out, settings);
      };
      hooks.push_back(validation());
      if (average != nullptr) hooks.push_back(average->apply_to(validation(), "_ema"));
    }
    add_run_hooks(hooks, {.options = &options,
                          .folder = &folder_,
                          .policy = &policy,
                          .trainee = &learner,
                          .simulator = simulator_.get(),
                          .epoch_samples = frames});
    hooks.push_back(std::make_unique<MemoryLog>(options.output_dir, memory_, learner.device()));
    add_profiler(hooks, {.options = options.profile,
                         .output_dir = options.output_dir,
                         .total_steps = options.steps,
                         .placement = policy.parameters().placement(),
                         .blocks = &policy.parameters().block_set()});
    return hooks;
  }

  std::unique_ptr<Simulator> simulator_;
  RunFolder folder_{options};
  RunPosition start_;
  Json memory_;
};

}  // namespace

int train_command(Arguments arguments) {
  std::optional<TrainOptions> options = parse_train_options(arguments);
  if (!options) return 0;
  doctor::require_fit_for_training(options->policy.device, options->runtime, options->doctor);
  start_rank(options->runtime, options->launch, options->policy.device);
  rule_out_for_training(*options, nullptr);
  Remote remote(options->remote);
  options->mirror = &remote;
  return remote.sync_after([&options] {
    if (options->is_ppo()) {
      train_by_ppo(std::move(*options));
    } else {
      TrainJob(std::move(*options)).run();
    }
    return 0;
  });
}

}  // namespace sinew
