#include "train/ppo/options.h"

#include <algorithm>

#include "base/error.h"

namespace sinew::ppo {

void Settings::describe(Options& options) {
  options.add("num_envs", num_envs, "simulations, on all ranks together").at_least(1).at_most(1e6);
  options.add("num_steps_per_env", num_steps_per_env, "steps of each between two updates")
      .at_least(1)
      .at_most(1e5);
  options.add("num_learning_epochs", num_learning_epochs, "passes of an update over its rollout")
      .at_least(1)
      .at_most(1000);
  options.add("num_mini_batches", num_mini_batches, "optimizer steps in each pass")
      .at_least(1)
      .at_most(1e6);
  options.add("gamma", gamma, "the discount for each step").at_least(0).at_most(1);
  options.add("lam", lam, "lambda of the advantage estimate").at_least(0).at_most(1);
  options.add("reward_scale", reward_scale, "a factor on the rewards that are learned from")
      .above(0)
      .at_most(1e9);
  options.add("clip_param", clip_param, "how far an action's odds, and a clipped value, may move")
      .above(0)
      .at_most(1e9);
  options.add("use_clipped_value_loss", use_clipped_value_loss, "whether values are clipped too");
  options.add("value_loss_coef", value_loss_coef, "the weight of the critic's loss")
      .at_least(0)
      .at_most(1e9);
  options.add("entropy_coef", entropy_coef, "the weight of the bonus for exploring")
      .at_least(0)
      .at_most(1e9);
  options.add("learning_rate", learning_rate, "Adam's, at the start").above(0).at_most(10);
  options
      .add("schedule", schedule,
           "linear lets the rate fall to 0 by --steps; adaptive keeps updates near desired_kl")
      .one_of({"linear", "adaptive", "fixed"});
  options.add("desired_kl", desired_kl, "the KL divergence that adaptive aims at").above(0);
  options.add("max_grad_norm", max_grad_norm, "largest gradient norm of each network").above(0);
}

void Settings::check(int ranks) const {
  if (rollout_size() % num_mini_batches != 0) {
    std::int64_t fewer = std::min(num_mini_batches, rollout_size());
    while (rollout_size() % fewer != 0) --fewer;
    fail_usage(
        "A rollout has {} samples (--ppo.num_envs={} x --ppo.num_steps_per_env={}), which do not "
        "divide into --ppo.num_mini_batches={}. Pass --ppo.num_mini_batches={}, or change one of "
        "the other two.",
        rollout_size(), num_envs, num_steps_per_env, num_mini_batches, fewer);
  }
  if (rollout_size() < 2) {
    fail_usage("Advantages cannot be compared in a rollout of one sample. Raise --ppo.num_envs.");
  }
  if (num_envs < ranks) {
    fail_usage("--ppo.num_envs={} leaves some of the {} ranks without a simulation. Raise it.",
               num_envs, ranks);
  }
}

}  // namespace sinew::ppo
