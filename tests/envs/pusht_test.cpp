#include "envs/pusht/pusht.h"

#include <ATen/ATen.h>
#include <gtest/gtest.h>

#include <array>
#include <cmath>
#include <map>
#include <numbers>
#include <string>
#include <vector>

#define XXH_INLINE_ALL
#include <xxhash.h>

#include "base/random.h"
#include "envs/pusht/canvas.h"
#include "envs/pusht/world.h"
#include "envs/registry.h"
#include "formats/safetensors.h"
#include "support/support.h"

namespace sinew::pusht {
namespace {

constexpr const char* kPicture = "observation.image";
constexpr const char* kCorners = "observation.environment_state";

std::unique_ptr<Simulator> pusht_with(const Json& settings) {
  return make_simulator({.type = "pusht", .settings = settings});
}

std::int64_t picture_digest(const at::Tensor& picture) {
  return static_cast<std::int64_t>(XXH3_64bits(picture.const_data_ptr(), picture.nbytes()));
}

/// Plays one of the episodes that tools/fixtures/make_pusht.py saved from gym-pusht.
void expect_as_in_python(Env& env, std::uint64_t seed) {
  const SafetensorsFile file(test::fixture("pusht/episodes.safetensors"));
  const auto saved = [&](const char* name) { return file.read(fmt::format("{}/{}", seed, name)); };
  const at::Tensor actions = saved(kAction);
  std::vector<at::Tensor> states;
  std::vector<at::Tensor> corners;
  std::vector<std::int64_t> digests;
  std::vector<float> rewards;
  std::vector<float> successes;
  env.reset({.seed = seed});
  for (std::int64_t step = 0;; ++step) {
    states.push_back(env.observe(kState));
    corners.push_back(env.observe(kCorners));
    digests.push_back(picture_digest(env.observe(kPicture)));
    if (step == actions.size(0)) break;
    const StepResult result = env.step({actions.const_data_ptr<float>() + 2 * step, 2});
    EXPECT_EQ(result.terminated, result.success);
    rewards.push_back(static_cast<float>(result.reward));
    successes.push_back(result.success ? 1 : 0);
  }
  EXPECT_TRUE(test::close(at::stack(states), saved(kState), 1e-4));
  EXPECT_TRUE(test::close(at::stack(corners), saved(kCorners), 1e-4));
  EXPECT_TRUE(test::close(at::tensor(rewards), saved("reward"), 1e-6));
  EXPECT_TRUE(at::equal(at::tensor(successes).to(at::kBool), saved("success")));
  EXPECT_TRUE(at::equal(at::tensor(digests), saved("image_digest")));
}

TEST(Pusht, PlaysAndDrawsAsPythonDoesWhateverCameBefore) {
  const auto simulator = make_pusht({});
  const auto env = simulator->make_env();
  // The first three drive the block into walls and through them. The last one succeeds.
  for (const std::uint64_t seed : {1, 4, 5, 1000}) {
    SCOPED_TRACE(seed);
    expect_as_in_python(*env, seed);
  }
  EXPECT_GT(env->outcome()["coverage"].get<double>(), 0.95);
}

TEST(Pusht, HasLeRobotsNamesAndDefaults) {
  const EnvSpec spec = pusht_with(Json::object())->spec();
  EXPECT_EQ(spec.tasks[0].group, "pusht");
  EXPECT_EQ(spec.tasks[0].max_steps, 300);
  EXPECT_EQ(spec.observations[0].shape, (std::vector<std::int64_t>{96, 96, 3}));

  const std::map<std::string, std::vector<std::string>> names{
      {"pixels_agent_pos", {kPicture, kState}},
      {"environment_state_agent_pos", {kState, kCorners}},
      {"pixels", {kPicture}},
      {"state", {kState}}};
  for (const auto& [type, expected] : names) {
    const auto simulator = pusht_with({{"obs_type", type}});
    EXPECT_EQ(feature_names(simulator->spec().observations), expected);
    const auto env = simulator->make_env();
    env->reset({});
    for (const Feature& feature : simulator->spec().observations) {
      EXPECT_EQ(env->observe(feature.name).sizes().vec(), feature.shape) << feature.name;
    }
  }
}

TEST(Pusht, TakesLeRobotsSavedOptionsAndRefusesOthers) {
  const test::CapturedLog log;
  const auto simulator =
      pusht_with({{"task", "PushT-v0"}, {"fps", 10}, {"observation_width", 384}});
  EXPECT_EQ(simulator->spec().observations[0].shape[1], 96);
  EXPECT_EQ(log.warnings.size(), 1);
  EXPECT_TRUE(test::fails_with([] { pusht_with({{"task", "PushT-v1"}}); }, {"PushT-v0"}));
  EXPECT_TRUE(test::fails_with([] { pusht_with({{"obs_type", "depth"}}); }, {"pixels_agent_pos"}));
}

TEST(Pusht, WrapsTheAngleOfItsFiveValueState) {
  const auto simulator = make_pusht({.obs_type = "state"});
  const auto env = simulator->make_env();
  env->reset({.seed = 1000});
  const at::Tensor expected = at::tensor({131.0F, 258.0F, 345.8296F, 281.7479F, 6.100607F});
  EXPECT_TRUE(test::close(env->observe(kState), expected, 1e-3));
}

TEST(Pusht, ShowsPeopleTheTarget) {
  const auto simulator = make_pusht({.visualization_height = 256, .visualization_width = 512});
  const auto env = simulator->make_env();
  const auto is_red = [&] {
    const at::Tensor view = env->spectate();
    EXPECT_EQ(view.sizes().vec(), (std::vector<std::int64_t>{256, 512, 3}));
    return at::equal(view[20][400], at::tensor({255, 0, 0}, at::kByte));
  };
  env->reset({});
  env->step(std::array{400.0F, 40.0F});
  EXPECT_TRUE(is_red());
  env->reset({});
  EXPECT_FALSE(is_red());
}

TEST(Pusht, CoverageIsExactWhereSidesCoincide) {
  EXPECT_NEAR(coverage(goal_block()), 1, 1e-12);
  const Vec turn{std::cos(std::numbers::pi / 4), std::sin(std::numbers::pi / 4)};
  // Ten units along the bar uncover as much of the bar's 30 and the stem's 90.
  const Vec origin = Vec{256, 256} + turn * 10;
  const Block moved{place({{-60, 0}, {60, 30}}, origin, turn),
                    place({{-15, 30}, {15, 120}}, origin, turn)};
  EXPECT_NEAR(coverage(moved), 1 - 1200.0 / 6300, 1e-12);
}

TEST(Pusht, AnyFiniteActionGivesABoundedRewardAndAPicture) {
  const auto simulator = make_pusht({});
  const auto env = simulator->make_env();
  for (std::uint64_t seed = 0; seed < 39; ++seed) {
    Random random(seed, "wild actions");
    env->reset({.seed = seed});
    for (int step = 0; step < 30; ++step) {
      // Mostly at one of the block's corners, and now and then up to 1e38 beyond it.
      const at::Tensor corners = env->observe(kCorners);
      const float* corner = corners.const_data_ptr<float>() + 2 * random.below(8);
      const double reach = step % 10 == 9 ? std::pow(10.0, seed) : 20;
      const StepResult result =
          env->step(std::array{corner[0] + static_cast<float>(random.uniform(-reach, reach)),
                               corner[1] + static_cast<float>(random.uniform(-reach, reach))});
      ASSERT_TRUE(result.reward >= 0 && result.reward <= 1) << seed;
      ASSERT_TRUE(env->observe(kState).isfinite().all().item<bool>()) << seed;
      ASSERT_GT(env->observe(kPicture).to(at::kFloat).mean().item<float>(), 235) << seed;
    }
  }
}

TEST(PushtCanvas, ResizesBilinearlyAtAnySizeAndForgetsEachPicture) {
  constexpr int kSide = 40;
  for (std::uint64_t seed = 0; seed < 20; ++seed) {
    Random random(seed, "canvas");
    const auto draw = [&](int low, int high) {
      return static_cast<int>(random.uniform(low, high));
    };
    const int height = draw(1, 90);
    const int width = draw(1, 90);
    Canvas canvas(kSide, height, width);
    for (int picture = 0; picture < 3; ++picture) {
      const at::Tensor whole = at::full({1, 1, kSide, kSide}, 255.0F);
      for (int i = 0; i < 30; ++i) {
        const int y = draw(0, kSide);
        const int first = draw(-10, kSide + 10);
        const int last = std::max(first, 0) + draw(0, 20);
        const int blue = draw(0, 256);
        canvas.fill_row(y, first, last, blue);
        whole[0][0][y].slice(0, std::max(first, 0), last + 1).fill_(blue);
      }
      const at::Tensor expected = at::upsample_bilinear2d(whole, {height, width}, false)[0][0];
      EXPECT_TRUE(test::close(canvas.take_picture().select(2, 2).to(at::kFloat), expected, 1));
    }
  }
}

}  // namespace
}  // namespace sinew::pusht
