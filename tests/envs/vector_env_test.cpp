#include "envs/vector_env.h"

#include "support/slider.h"
#include "support/support.h"

namespace sinew::test {
namespace {

/// Each step's observations, rewards and two flags side by side: [steps, N, 5].
at::Tensor slide(VectorEnv& env, const at::Tensor& actions) {
  const std::int64_t count = actions.size(1);
  std::vector<at::Tensor> steps;
  for (const at::Tensor& action : actions.unbind()) {
    const Transition result{.observations = at::empty({count, 2}),
                            .rewards = at::empty({count}),
                            .ended = at::empty({count}),
                            .truncated = at::empty({count})};
    env.step(action.contiguous(), result);
    steps.push_back(
        at::column_stack({result.observations, result.rewards, result.ended, result.truncated}));
  }
  return at::stack(steps);
}

at::Tensor random_slides(std::int64_t steps, std::int64_t count) {
  at::Tensor actions = at::empty({steps, count, 1});
  Random(3, "slides").fill_normal(std::span(actions.mutable_data_ptr<float>(), actions.numel()));
  return actions.mul_(4).add_(5);
}

TEST(EnvPool, GoesOnAlikeHoweverItIsDividedOrWhereverItIsRestored) {
  const Slider slider(/*breaks=*/true);
  const at::Tensor actions = random_slides(90, 7);
  const auto whole = slider.make_vector_env({.count = 7, .seed = 1});
  const at::Tensor start = slide(*whole, actions.slice(0, 0, 37));
  NamedTensors state = whole->state();
  const at::Tensor rest = slide(*whole, actions.slice(0, 37));

  const at::Tensor own = actions.slice(1, 2, 5);
  const VectorEnvRequest part{.first = 2, .count = 3, .seed = 1};
  EXPECT_TRUE(
      slide(*slider.make_vector_env(part), own).equal(at::cat({start, rest}).slice(1, 2, 5)));
  for (auto& [name, rows] : state) rows = rows.slice(0, 2, 5);
  const auto restored = slider.make_vector_env(part);
  restored->restore(state);
  EXPECT_TRUE(slide(*restored, own.slice(0, 37)).equal(rest.slice(1, 2, 5)));
  EXPECT_FALSE(slide(*slider.make_vector_env({.count = 7, .seed = 2}), actions.slice(0, 0, 37))
                   .equal(start));
}

TEST(EnvPool, CutsEpisodesOffAndCountsThoseThatBreak) {
  const Slider slider(/*breaks=*/true);
  const auto env = slider.make_vector_env({.count = 1, .seed = 1, .staggers_episodes = false});
  const at::Tensor steps = slide(*env, at::full({Slider::kSteps + 4, 1, 1}, 5.0F)).squeeze(1);
  EXPECT_TRUE(steps.isfinite().all().item<bool>());
  const at::Tensor ends = at::tensor({Slider::kSteps - 1, Slider::kSteps + 2});
  EXPECT_TRUE(steps.select(1, 3).nonzero().flatten().equal(ends));
  EXPECT_TRUE(steps.select(1, 4).nonzero().flatten().equal(ends));
  EXPECT_EQ(env->take_episode_sums(), (EpisodeSums{{"episodes", 2},
                                                   {"episode_reward", 0},
                                                   {"episode_length", Slider::kSteps + 3},
                                                   {"episode_success", 0},
                                                   {"faults", 1}}));
  EXPECT_EQ(env->take_episode_sums().at("episodes"), 0);
}

}  // namespace
}  // namespace sinew::test
