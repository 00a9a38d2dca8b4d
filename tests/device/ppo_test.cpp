#include <ATen/ATen.h>

#include "device/cards.h"
#include "envs/registry.h"
#include "train/ppo/learner.h"

namespace sinew::test {
namespace {

struct HoverTraining {
  HoverTraining(c10::Device device, std::int64_t steps)
      : simulator(make_simulator({.type = "hover"})),
        policy({.inputs = simulator->spec().observations, .action = simulator->spec().action},
               {.obs_normalization = true}, -1, 1) {
    policy.parameters().place({.device = device});
    policy.parameters().initialize(0, WeightUse::kTraining);
    learner.emplace(policy, *simulator,
                    ppo::Settings{.num_envs = 16,
                                  .num_steps_per_env = steps,
                                  .num_mini_batches = 2,
                                  .learning_rate = 1e-4},
                    /*total_steps=*/10, /*seed=*/0);
  }

  /// How far one step moves each trained parameter, on the CPU.
  NamedTensors step(StepReport& report) {
    const ppo::TrainedParameters trained(policy);
    NamedTensors moves;
    for (const Parameter* parameter : trained.all) {
      moves[parameter->name] = -parameter->value.detach().cpu();
    }
    learner->step(report);
    for (const Parameter* parameter : trained.all) {
      moves[parameter->name] += parameter->value.detach().cpu();
    }
    return moves;
  }

  std::unique_ptr<Simulator> simulator;
  mlp::ActorCritic policy;
  std::optional<ppo::Learner> learner;
};

class PpoOnCard : public CardTest {};

TEST_P(PpoOnCard, LearnsAsOnTheCpu) {
  StepReport on_card;
  StepReport on_cpu;
  const NamedTensors moves = HoverTraining(device(), 8).step(on_card);
  for (const auto& [name, expected] : HoverTraining(c10::kCPU, 8).step(on_cpu)) {
    const auto error = (moves.at(name) - expected).norm().item<double>();
    EXPECT_LT(error, 0.1 * expected.norm().item<double>()) << name;
  }
  for (const char* name : {"loss", "value_loss", "grad_norm", "kl", "step_reward"}) {
    const double expected = on_cpu.figures.at(name);
    EXPECT_NEAR(on_card.figures.at(name), expected, 1e-2 * std::abs(expected)) << name;
  }
}

TEST_P(PpoOnCard, NeverWaitsForTheCardWithinARollout) {
  const auto waits = [&](std::int64_t steps) {
    HoverTraining training(device(), steps);
    StepReport report;
    return count([&] { training.learner->step(report); }).waits;
  };
  EXPECT_EQ(waits(6), waits(2));
}

ON_BOTH_CARDS(PpoOnCard);

}  // namespace
}  // namespace sinew::test
