#include "cli/ppo.h"

#include "base/log.h"
#include "base/progress.h"
#include "base/system.h"
#include "cli/ranks.h"
#include "cli/run_folder.h"
#include "cli/run_hooks.h"
#include "device/card.h"
#include "parallel/world.h"
#include "train/loop.h"
#include "train/ppo/learner.h"

namespace sinew {
namespace {

TrainingData describe_for_ppo(const EnvSpec& spec) {
  TrainingData data{.features = vector_observations(spec)};
  if (data.features.empty()) {
    fail_usage(
        "PPO's policy reads no pictures, and {} gives nothing else. Choose other observations with "
        "--env.obs_type.",
        spec.type);
  }
  if (data.features.size() < spec.observations.size()) {
    log::warn(
        "PPO's policy reads no pictures, so of what {} gives it sees only {}. --env.obs_type may "
        "offer more.",
        spec.type, fmt::join(feature_names(data.features), ", "));
  }
  data.features.push_back(spec.action);
  const auto count = static_cast<std::size_t>(spec.action.value_count());
  data.statistics[kAction] = {{"min", std::vector(count, spec.action_range.low)},
                              {"max", std::vector(count, spec.action_range.high)}};
  return data;
}

std::unique_ptr<PolicyPlan> plan_for_ppo(const TrainOptions& options, const EnvSpec& env) {
  const auto require_mlp = [](const std::string& type) {
    if (type.empty() || type == "mlp") return;
    fail_usage(
        "PPO trains policies of the type mlp, and this one is {}. Leave out --policy.type and "
        "--policy.path, or name a run of PPO or a model_N.pt of rsl_rl.",
        type);
  };
  require_mlp(options.policy.type);
  auto plan = plan_policy(options.policy, std::nullopt, describe_for_ppo(env));
  require_mlp(plan->spec().type);
  return plan;
}

void require_room_for_rollout(const TrainOptions& options, const EnvSpec& env, c10::Device device) {
  const Card* card = card_of(device);
  const auto available = static_cast<double>(
      card != nullptr ? card->free_bytes() : available_memory_bytes() / world().local_size());
  // Every rank shuffles the samples of all.
  const double needed =
      ppo::Collector::rollout_sizes(env, options.ppo).bytes() +
      (card != nullptr ? 0 : 16 * static_cast<double>(options.ppo.rollout_size()));
  if (needed <= available) return;
  fail_usage(
      "A rollout needs about {}, and {} is available. Lower --ppo.num_envs or "
      "--ppo.num_steps_per_env.",
      format_bytes(needed), format_bytes(available));
}

std::vector<std::unique_ptr<Hook>> make_ppo_hooks(const TrainOptions& options, RunFolder& folder,
                                                  Policy& policy, const Simulator& simulator,
                                                  Trainee& trainee) {
  std::vector<std::unique_ptr<Hook>> hooks;
  add_run_hooks(hooks, {.options = &options,
                        .folder = &folder,
                        .policy = &policy,
                        .trainee = &trainee,
                        .simulator = options.env_eval_freq > 0 ? &simulator : nullptr});
  add_profiler(hooks, {.options = options.profile,
                       .output_dir = options.output_dir,
                       .total_steps = options.steps,
                       .placement = policy.parameters().placement(),
                       .is_ppo = true});
  return hooks;
}

}  // namespace

void train_by_ppo(TrainOptions options) {
  const std::unique_ptr<Simulator> simulator = make_simulator(options.env);
  const EnvSpec& env = simulator->spec();
  const std::unique_ptr<PolicyPlan> plan = plan_for_ppo(options, env);
  RunFolder folder(options);
  folder.choose_metric(/*has_held_out=*/false, /*has_rollouts=*/options.env_eval_freq > 0);
  const std::int64_t done =
      options.resume ? read_position(options.resumed_checkpoint / kStateFolder).step : 0;
  if (done >= options.steps) {
    folder.leave_finished(done);
    return;
  }
  require_room_for_rollout(options, env, plan->parameters().placement().device);
  require_same_checkpoint(options.policy);
  folder.claim(*plan);

  const std::unique_ptr<Policy> policy = plan->build(PolicyUse::kTraining, options.seed);
  ppo::Learner learner(dynamic_cast<mlp::ActorCritic&>(*policy), *simulator, options.ppo,
                       options.steps, options.seed);
  folder.restore(learner);
  if (options.resume) log::info("Resuming after step {} from {}", done, options.resumed_checkpoint);
  const auto hooks = make_ppo_hooks(options, folder, *policy, *simulator, learner);
  log::info(
      "PPO in {}: {} rollouts of {} steps in {} simulations, {:.3g} M steps in all, on {} threads. "
      "Output: {}",
      env.type, options.steps, options.ppo.num_steps_per_env, options.ppo.num_envs,
      static_cast<double>(options.steps) * static_cast<double>(options.ppo.rollout_size()) / 1e6,
      thread_count(), options.output_dir);
  run_training(learner, [&learner](StepReport& report) { learner.step(report); }, hooks);
  folder.announce_end(learner);
}

}  // namespace sinew
