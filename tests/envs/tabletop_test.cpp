#include "envs/tabletop/tabletop.h"

#include <ATen/ATen.h>
#include <gtest/gtest.h>

#include <array>
#include <map>
#include <vector>

#include "base/random.h"
#include "envs/tabletop/world.h"
#include "support/support.h"

namespace sinew::tabletop {
namespace {

constexpr std::array kCameras{"observation.images.scene", "observation.images.wrist"};

StepResult run_expert(Env& env, double noise = 0, std::uint64_t seed = 0) {
  Random random(seed, "test noise");
  StepResult result;
  for (int step = 0; step < 40 && !result.terminated; ++step) {
    std::vector<float> action = env.expert_action();
    for (float& value : action) value += static_cast<float>(noise * random.normal());
    result = env.step(action);
  }
  return result;
}

/// Pixels in which one channel stands well above the two others.
std::int64_t coloured_pixels(const at::Tensor& picture, int channel) {
  const at::Tensor rgb = picture.to(at::kInt);
  return (rgb.select(2, channel) * 3 - rgb.sum(2) > 120).sum().item<std::int64_t>();
}

class TabletopTest : public ::testing::Test {
 protected:
  test::CapturedLog log_;
  std::unique_ptr<Simulator> simulator_ = make_tabletop({});
  std::unique_ptr<Env> env_ = simulator_->make_env();
};

TEST_F(TabletopTest, TheExpertLiftsTheNamedCubeFromAnyStartDespiteNoise) {
  std::map<std::string, int> instructions;
  for (std::uint64_t seed = 0; seed < 90; ++seed) {
    env_->reset({.seed = seed, .varied = seed % 2 == 1});
    const StepResult result = run_expert(*env_, 0.25, seed);
    ASSERT_TRUE(result.success && result.reward == 1) << seed;
    EXPECT_EQ(env_->instruction(),
              fmt::format("pick up the {} cube", env_->outcome()["lifted"].get<std::string>()));
    ++instructions[env_->instruction()];
  }
  EXPECT_EQ(instructions.size(), 3);
  EXPECT_EQ(instructions["pick up the red cube"], 30);
  EXPECT_EQ(log_.warnings, std::vector<std::string>());
}

TEST_F(TabletopTest, ASwappedInstructionChangesOnlyTheWordsAndObeyingItFails) {
  const std::unique_ptr<Simulator> control = make_tabletop({.swap_instruction = true});
  const std::unique_ptr<Env> swapped = control->make_env();
  for (std::uint64_t seed = 0; seed < 12; ++seed) {
    env_->reset({.seed = seed});
    swapped->reset({.seed = seed});
    EXPECT_NE(swapped->instruction(), env_->instruction());
    EXPECT_EQ(swapped->outcome()["target"], env_->outcome()["target"]);
    EXPECT_TRUE(swapped->observe(kCameras[0]).equal(env_->observe(kCameras[0])));
    const StepResult result = run_expert(*swapped);
    EXPECT_TRUE(result.terminated && !result.success && result.reward == 0);
  }
}

TEST_F(TabletopTest, TheExpertReachesThePointAboveTheCubeThatIsObserved) {
  constexpr const char* kCube = "observation.environment_state";
  const auto reach = make_tabletop({.task = "reach", .obs_type = "environment_state_agent_pos"});
  EXPECT_EQ(feature_names(reach->spec().observations), (std::vector<std::string>{kState, kCube}));
  const std::unique_ptr<Env> env = reach->make_env();
  const auto way = [&] {
    const at::Tensor goal = env->observe(kCube) + at::tensor({0.0F, 0.0F, 0.07F});
    return (goal - env->observe(kState).slice(0, 0, 3)).norm().item<double>();
  };
  for (std::uint64_t seed = 0; seed < 9; ++seed) {
    env->reset({.seed = seed});
    EXPECT_TRUE(env->instruction().starts_with("reach for the "));
    StepResult result;
    for (int step = 0; step < 20 && !result.terminated; ++step) {
      const double before = way();
      result = env->step(env->expert_action());
      EXPECT_EQ(result.success, way() < 0.01) << seed;
      EXPECT_NEAR(result.reward, (10 * (before - way())) + (result.success ? 1 : 0), 1e-5) << seed;
    }
    EXPECT_TRUE(result.success && result.terminated) << seed;
  }
}

TEST_F(TabletopTest, WithOneObjectOnlyTheRedCubeIsSeenAndAskedFor) {
  const std::unique_ptr<Simulator> simple = make_tabletop({.n_objects = 1});
  const std::unique_ptr<Env> env = simple->make_env();
  for (std::uint64_t seed = 0; seed < 6; ++seed) {
    env->reset({.seed = seed, .varied = seed >= 3});
    EXPECT_EQ(env->instruction(), "pick up the red cube");
    const at::Tensor view = env->observe(kCameras[0]);
    EXPECT_EQ(coloured_pixels(view, 1) + coloured_pixels(view, 2), 0);
    EXPECT_TRUE(run_expert(*env).success);
  }
  EXPECT_TRUE(test::fails_with([] { make_tabletop({.swap_instruction = true, .n_objects = 1}); },
                               {"--env.n_objects"}));
}

TEST_F(TabletopTest, AnEpisodeDependsOnItsSeedAlone) {
  const auto last_view = [](Env& env, std::uint64_t seed) {
    env.reset({.seed = seed, .varied = true});
    run_expert(env, 0.25);
    return at::cat({env.observe(kCameras[1]).flatten(), env.observe(kState)});
  };
  const at::Tensor fresh = last_view(*simulator_->make_env(), 7);
  EXPECT_FALSE(last_view(*env_, 10).equal(fresh));
  EXPECT_TRUE(last_view(*env_, 7).equal(fresh));
}

TEST_F(TabletopTest, EveryCubeShowsAtTheStartOnAMidGreyTable) {
  for (std::uint64_t seed = 0; seed < 40; ++seed) {
    env_->reset({.seed = seed});
    for (const char* camera : kCameras) {
      const at::Tensor picture = env_->observe(camera);
      EXPECT_NEAR(picture.median().item<int>(), 128, 2);
      for (int colour = 0; colour < kCubeCount; ++colour) {
        EXPECT_GE(coloured_pixels(picture, colour), 4) << camera << " " << seed;
      }
    }
  }
}

TEST_F(TabletopTest, WildActionsLeaveTheHandWithinReachAndNeverSucceedWithOpenFingers) {
  Random random(3, "wild actions");
  env_->reset({.seed = 3});
  for (int move = 0; move < 60; ++move) {
    std::array<float, 4> action{0, 0, 0, -1};
    for (int axis = 0; axis < 3; ++axis) action[axis] = static_cast<float>(1e6 * random.normal());
    for (int step = 0; step < 12; ++step) ASSERT_FALSE(env_->step(action).success);
    const at::Tensor state = env_->observe(kState);
    ASSERT_LT(state.abs().max().item<float>(), 0.2);
    ASSERT_GT(state[2].item<float>(), 0);
  }
  EXPECT_EQ(log_.warnings, std::vector<std::string>());
}

TEST(Tabletop, ObservationsHaveTheDeclaredShapes) {
  const test::CapturedLog log;
  const auto simulator = make_tabletop({.observation_height = 130, .observation_width = 47});
  const std::unique_ptr<Env> env = simulator->make_env();
  env->reset({});
  for (const Feature& feature : simulator->spec().observations) {
    const at::Tensor value = env->observe(feature.name);
    EXPECT_EQ(value.sizes().vec(), feature.shape);
    EXPECT_EQ(value.scalar_type(), feature.is_camera() ? at::kByte : at::kFloat);
  }
  EXPECT_EQ(env->observe(kCameras[0]).size(0), 130);
}

Placement hand_at(const Point& hand) {
  return {.hand = hand,
          .cubes = {{{0, 0, kCubeHalfSide}, {0.3, 0, kCubeHalfSide}, {-0.3, 0, kCubeHalfSide}}}};
}

TEST(TabletopWorld, InverseKinematicsAgreesWithMujocosForwardKinematics) {
  const MujocoModel model = compile_mjcf(scene_text());
  World world(*model);
  Random random(5, "reach");
  for (int i = 0; i < 200; ++i) {
    const Point hand{random.uniform(kReachLow.x, kReachHigh.x),
                     random.uniform(kReachLow.y, kReachHigh.y),
                     random.uniform(kReachLow.z, kReachHigh.z)};
    world.place(hand_at(hand));
    EXPECT_LT(ground_distance(world.state().hand, hand), 1e-9);
    EXPECT_NEAR(world.state().hand.z, hand.z, 1e-9);
    EXPECT_NEAR(world.data().xquat[4L * mujoco_id(*model, mjOBJ_BODY, "hand")], 1, 1e-9);
  }
}

TEST(TabletopWorld, OnlyFrictionHoldsACube) {
  const MujocoModel model = compile_mjcf(scene_text());
  const auto height_after_lift = [&](bool then_open) {
    World world(*model);
    world.place(hand_at({0, 0, 0.022}));
    for (int step = 0; step < 10; ++step) {
      world.drive({0, 0, 0.022 + (0.01 * step)}, /*grip=*/true, 0.1);
    }
    world.drive(world.state().hand, /*grip=*/!then_open, 1);
    return world.state().cubes[0].z;
  };
  EXPECT_GT(height_after_lift(false), 0.1);
  EXPECT_NEAR(height_after_lift(true), kCubeHalfSide, 1e-3);
  for (int geom = 0; geom < model->ngeom; ++geom) model->geom_friction[3L * geom] = 0.02;
  EXPECT_LT(height_after_lift(false), 0.04);
}

}  // namespace
}  // namespace sinew::tabletop
