#include <ATen/ATen.h>
#include <ATen/Parallel.h>

#include "formats/safetensors.h"
#include "kernels/simd/mlp_loops.h"
#include "support/ranks.h"
#include "support/slider.h"
#include "train/ppo/learner.h"

namespace sinew::test {
namespace {

/// One update of the real rsl_rl, from tools/fixtures/make_ppo.py.
class RslUpdate {
 public:
  explicit RslUpdate(const std::string& name) : file_(fixture("ppo/" + name + ".safetensors")) {
    Json values{{"reward_scale", 1}};
    for (const auto& [key, text] : file_.metadata()) values[key] = parse_json(text, key);
    mlp::Config config{.actor_hidden_dims = values["hidden_dims"],
                       .critic_hidden_dims = values["hidden_dims"],
                       .activation = values["activation"],
                       .std_type = values["std_type"],
                       .obs_normalization = values["obs_normalization"]};
    for (const char* key : {"hidden_dims", "activation", "std_type", "obs_normalization"}) {
      values.erase(key);
    }
    Options options;
    settings_.describe(options);
    options.apply(values, name);
    policy_.emplace(PolicySpec{.inputs = {{.name = kState, .shape = {17}}},
                               .action = {.name = kAction, .shape = {4}}},
                    config, -1, 1);
    policy_->parameters().load([&](const Parameter& parameter,
                                   const at::Tensor& to) { file_.read_into(parameter.name, to); },
                               WeightUse::kTraining);
  }

  /// Each rank takes its share of the simulations.
  void expect_the_same() {
    const ppo::Share share = ppo::Share::of_this_rank(settings_.num_envs);
    const auto own = [&](const char* name) {
      return file_.read(name).narrow(1, share.first, share.count).to(at::kFloat).contiguous();
    };
    const auto networks = ppo::make_networks(*policy_, settings_);
    ppo::Rollout rollout{.observations = own("observations"),
                         .actions = own("actions") - own("means"),
                         .means = at::empty_like(own("means")),
                         .deviation = policy_->deviation().detach().clone(),
                         .rewards = own("rewards"),
                         .ended = own("dones"),
                         .truncated = own("time_outs")};
    networks->act(rollout.observations.slice(0, 0, -1).flatten(0, 1), rollout.means.flatten(0, 1),
                  rollout.actions.flatten(0, 1));
    rollout.values = networks->values(rollout.observations.flatten(0, 1)).view({-1, share.count});
    estimate_advantages(rollout, settings_);
    EXPECT_TRUE(close(rollout.actions, own("actions"), 2e-6));
    EXPECT_TRUE(close(rollout.returns, own("returns"), 5e-6));
    EXPECT_TRUE(close(rollout.advantages, own("advantages"), 5e-6));
    expect_the_update(*networks, rollout);
  }

 private:
  void expect_the_update(ppo::Networks& networks, const ppo::Rollout& rollout) {
    Optimizer optimizer(policy_->parameters(), ppo::adam());
    const at::Tensor order = file_.read("permutation");
    double rate = settings_.learning_rate;
    const auto figures =
        ppo::Updater(*policy_, networks, optimizer, settings_)
            .update(rollout, std::span(order.const_data_ptr<std::int64_t>(), order.numel()), rate);
    EXPECT_DOUBLE_EQ(rate, file_.read("after.learning_rate").item<double>());
    for (const std::string name : {"value_loss", "surrogate_loss"}) {
      EXPECT_NEAR(figures.at(name), file_.read("after." + name).item<double>(), 2e-6) << name;
    }
    EXPECT_NEAR(figures.at("kl"), file_.read("minibatch.kl").mean().item<double>(), 1e-6);
    for (const Parameter& parameter : policy_->parameters().all()) {
      const at::Tensor after = file_.read("after." + parameter.name);
      EXPECT_TRUE(close(parameter.value.detach(), after, 2e-6)) << parameter.name;
      EXPECT_FALSE(close(file_.read(parameter.name), after, 1e-4)) << parameter.name;
    }
  }

  SafetensorsFile file_;
  ppo::Settings settings_;
  std::optional<mlp::ActorCritic> policy_;
};

void expect_rsl_rls_updates() {
  for (const bool is_fast : {true, false}) {
    const ScopedSpeedups speedups({.all = is_fast});
    for (const char* name : {"genesis", "fixed_rate"}) {
      SCOPED_TRACE(fmt::format("{}, fast: {}", name, is_fast));
      RslUpdate(name).expect_the_same();
    }
  }
}

TEST(Ppo, UpdatesAsRslRlDoes) { expect_rsl_rls_updates(); }

TEST(Ppo, UpdatesAsRslRlDoesOnThreeRanks) {
  if (runs_as_rank(3)) expect_rsl_rls_updates();
}

TEST(Ppo, FusesOnlyNetworksThatFitTheCache) {
  const auto is_fused = [](std::int64_t width) {
    mlp::ActorCritic policy(
        {.inputs = {{.name = kState, .shape = {17}}}, .action = {.name = kAction, .shape = {4}}},
        {.actor_hidden_dims = {width, width}}, -1, 1);
    policy.parameters().initialize(0, WeightUse::kTraining);
    return ppo::make_networks(policy, {})->acts_in_parallel();
  };
  EXPECT_EQ(is_fused(256), kernels::simd::mlp_loops() != nullptr);
  EXPECT_FALSE(is_fused(1024));
}

struct SliderRun {
  explicit SliderRun(bool breaks, double rate = 1e-2)
      : slider(breaks),
        policy({.inputs = slider.spec().observations, .action = slider.spec().action},
               {.init_std = 0.5, .obs_normalization = true}, 0, 10) {
    policy.parameters().initialize(0, WeightUse::kTraining);
    learner.emplace(policy, slider,
                    ppo::Settings{.num_envs = 33,
                                  .num_steps_per_env = 32,
                                  .num_learning_epochs = 4,
                                  .num_mini_batches = 2,
                                  .gamma = 0.9,
                                  .lam = 0.8,
                                  .reward_scale = 1,
                                  .learning_rate = rate},
                    /*total_steps=*/20, /*seed=*/5);
  }

  StepReport step(int count) {
    StepReport report;
    for (int i = 0; i < count; ++i) learner->step(report = {});
    return report;
  }

  Slider slider;
  mlp::ActorCritic policy;
  std::optional<ppo::Learner> learner;
};

TEST(Ppo, LearnsInAnOrdinarySimulator) {
  SliderRun run(/*breaks=*/false);
  EXPECT_LT(run.step(1).figures["episode_success"], 0.7);
  StepReport last = run.step(19);
  EXPECT_GT(last.figures["episode_success"], 0.97);
  EXPECT_LT(last.figures["episode_length"], 5);
  EXPECT_DOUBLE_EQ(last.lr, 1e-2 / 20);
  EXPECT_TRUE(last.measurements.empty());
}

TEST(Ppo, CountsSimulationsThatBreakAndLearnsFromTheRest) {
  const CapturedLog log;
  SliderRun run(/*breaks=*/true);
  StepReport last = run.step(20);
  EXPECT_GT(last.measurements["faults"], 10);
  EXPECT_GT(last.figures["episode_success"], 0.75);
  ASSERT_EQ(log.warnings.size(), 1);
  EXPECT_TRUE(contains(log.warnings[0], {"NaN", "reset", "faults"}));
}

TEST(Ppo, StopsAtAGradientThatIsNotFinite) {
  SliderRun run(/*breaks=*/false, /*rate=*/1e30);
  EXPECT_TRUE(fails_with([&] { run.step(2); }, {"NaN or infinity", "--ppo.learning_rate"}));
  for (const auto& [name, value] : run.policy.parameters().values()) {
    EXPECT_TRUE(value.isfinite().all().item<bool>()) << name;
  }
}

TEST(Ppo, GivesTheSameBitsOnAnyThreadsAndNearlyThoseOfItsPlainTwin) {
  const auto weights_after = [](int threads, bool is_fast) {
    const ScopedSpeedups speedups({.all = is_fast});
    const int before = at::get_num_threads();
    at::set_num_threads(threads);
    SliderRun run(/*breaks=*/false, /*rate=*/1e-3);
    run.step(2);
    at::set_num_threads(before);
    std::vector<at::Tensor> values;
    for (const Parameter* parameter : ppo::TrainedParameters(run.policy).all) {
      values.push_back(parameter->value.detach().flatten());
    }
    return at::cat(values);
  };
  const at::Tensor alone = weights_after(1, true);
  EXPECT_TRUE(weights_after(3, true).equal(alone));
  EXPECT_TRUE(close(weights_after(2, false), alone, 1e-4));
}

}  // namespace
}  // namespace sinew::test
