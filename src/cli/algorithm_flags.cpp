#include "cli/algorithm_flags.h"

#include <algorithm>
#include <array>
#include <string_view>

#include "parallel/world.h"
#include "train/checkpoint_record.h"
#include "train/trainee.h"

namespace sinew {
namespace {

/// A flag or a group of flags that PPO has no use for.
struct ImitationFlag {
  const char* name;
  std::string_view advice;
};

constexpr std::string_view kSetTheMinibatch =
    "A minibatch has --ppo.num_envs x --ppo.num_steps_per_env / --ppo.num_mini_batches samples";
constexpr std::string_view kSetTheRate = "Use --ppo.learning_rate and --ppo.schedule";
constexpr std::string_view kRollOut = "Use --env_eval_freq to evaluate along the way";

constexpr std::array<ImitationFlag, 14> kImitationFlags{{
    {"dataset", "PPO learns from --env.type alone"},
    {"rename_map", "The policy takes the simulator's observations as they are"},
    {"feature_cache", "Leave it out"},
    {"peft", "Leave it out: the whole policy is trained"},
    {"memory", "Leave it out: a rollout that does not fit is refused at the start"},
    {"parallel", "Leave it out: the ranks divide the simulations, and each has the whole policy"},
    {"batch_size", kSetTheMinibatch},
    {"global_batch_size", kSetTheMinibatch},
    {"gradient_accumulation_steps", kSetTheMinibatch},
    {"optimizer", kSetTheRate},
    {"scheduler", kSetTheRate},
    {"use_policy_training_preset", kSetTheRate},
    {"eval_steps", kRollOut},
    {"max_eval_samples", kRollOut},
}};

/// The first option of that name or under it that was given, or nothing.
std::string first_given(const Options& options, const std::string& name, const Json& value) {
  if (options.given(name)) return name;
  if (!value.is_object()) return {};
  for (const auto& [key, member] : value.items()) {
    std::string found = first_given(options, fmt::format("{}.{}", name, key), member);
    if (!found.empty()) return found;
  }
  return {};
}

/// Comes before a flag is refused, since that may be the checkpoint's and not the user's.
void require_resumed_algorithm(const TrainOptions& chosen) {
  if (chosen.resumed_checkpoint.empty()) return;
  const bool was_ppo =
      fs::exists(chosen.resumed_checkpoint / kStateFolder / Trainee::kSimulationsFile);
  if (was_ppo == chosen.is_ppo()) return;
  fail_usage(
      "The run was trained with --algorithm={}, and a resumed run keeps it. Leave out --algorithm.",
      was_ppo ? "ppo" : "imitation");
}

void check_imitation(const Options& options, const Json& values, const TrainOptions& chosen) {
  if (const std::string flag = first_given(options, "ppo", values["ppo"]); !flag.empty()) {
    require_resumed_algorithm(chosen);
    fail_usage("--{} needs --algorithm=ppo. Add that, or leave it out.", flag);
  }
  if (!chosen.env.type.empty() && first_given(options, "dataset", values["dataset"]).empty()) {
    fail_usage(
        "No dataset was given. Name one with --dataset.root=DIR or --dataset.repo_id=OWNER/NAME, "
        "or add --algorithm=ppo to learn from the rewards of {}.",
        chosen.env.type);
  }
}

}  // namespace

void fit_to_algorithm(const Options& options, TrainOptions& chosen) {
  const Json values = options.to_json();
  if (!chosen.is_ppo()) {
    check_imitation(options, values, chosen);
    return;
  }
  for (const auto& [name, advice] : kImitationFlags) {
    const std::string flag = first_given(options, name, values[name]);
    if (flag.empty()) continue;
    require_resumed_algorithm(chosen);
    fail_usage("--{} does not go with --algorithm=ppo. {}.", flag, advice);
  }
  if (chosen.env.type.empty()) {
    fail_usage("--algorithm=ppo needs a simulator to learn in, such as --env.type=hover.");
  }
  chosen.ppo.check(world().size());
  if (chosen.policy.path.empty() && chosen.policy.type.empty()) chosen.policy.type = "mlp";
  if (chosen.job_name.empty()) chosen.job_name = "ppo";
  if (!options.given("steps")) chosen.steps = ppo::Settings::kIterations;
  if (!options.given("log_freq"))
    chosen.log_freq = std::clamp<std::int64_t>(chosen.steps / 40, 1, 50);
  if (!options.given("save_freq")) chosen.save_freq = 500;
  if (!options.given("env_eval_freq")) chosen.env_eval_freq = 0;
  if (const std::string& metric = chosen.retention.best_metric;
      metric != "auto" && metric != "none" && chosen.env_eval_freq <= 0) {
    fail_usage("--best_metric={} needs evaluations. Add --env_eval_freq=STEPS.", metric);
  }
}

void drop_other_algorithm(Json& values, const TrainOptions& chosen) {
  if (!chosen.is_ppo()) {
    values.erase("ppo");
    return;
  }
  for (const ImitationFlag& flag : kImitationFlags) values.erase(flag.name);
}

}  // namespace sinew
