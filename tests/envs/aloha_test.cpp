#include "envs/aloha/aloha.h"

#include <ATen/ATen.h>
#include <gtest/gtest.h>

#include <algorithm>
#include <array>
#include <string>
#include <vector>

#include "base/random.h"
#include "envs/aloha/task.h"
#include "envs/registry.h"
#include "support/support.h"

namespace sinew::aloha {
namespace {

constexpr const char* kTop = "observation.images.top";

/// A floating hand with gym-aloha's names. Its first three joints are its x, y and z.
constexpr const char* kFloatingHand = R"(
<body gravcomp="1">
  <inertial pos="0 0 0" mass="1" diaginertia=".1 .1 .1"/>
  <joint name="{0}0" axis="1 0 0"/><joint name="{0}1" axis="0 1 0"/><joint name="{0}2"/>
  <joint name="{0}3" type="hinge" axis="1 0 0"/>
  <joint name="{0}4" type="hinge" axis="0 1 0" ref="-.3"/>
  <joint name="{0}5" type="hinge"/>
  <body gravcomp="1"><joint name="{0}6" axis="0 1 0"/>
    <geom name="vx300s_{0}/10_left_gripper_finger" size=".01 .004 .01"/></body>
  <body gravcomp="1"><joint name="{0}7" axis="0 1 0"/>
    <geom name="vx300s_{0}/10_right_gripper_finger" size=".01 .004 .01"/></body>
</body>)";

constexpr const char* kLoneCube =
    R"(<body><freejoint/><geom name="red_box" size=".02 .02 .02" rgba="1 0 0 1"/></body>)";

constexpr const char* kPegAndSocket = R"(
<body><freejoint/><geom name="red_peg" size=".06 .01 .01"/></body>
<body pos="1 0 0"><freejoint/>
  <geom name="socket-1" pos="0 0 -.02" size=".06 .02 .002"/>
  <geom name="socket-2" pos="0 0 .02" size=".06 .02 .002"/>
  <geom name="socket-3" pos="0 .02 0" size=".06 .002 .02"/>
  <geom name="socket-4" pos="0 -.02 0" size=".06 .002 .02"/>
  <geom name="pin" size=".03 .01 .01"/>
</body>)";

std::string miniature_scene(const char* objects) {
  std::string hands;
  std::string servos;
  for (const char* side : {"left", "right"}) {
    hands += fmt::format(kFloatingHand, side);
    for (int joint = 0; joint < kArmWidth; ++joint) {
      servos += fmt::format(R"(<position joint="{}{}" kp="2000"/>)", side, joint);
    }
  }
  return fmt::format(R"(<mujoco><compiler angle="radian"/>
    <visual><quality shadowsize="0"/></visual>
    <default><geom type="box"/><joint type="slide" damping="100" frictionloss=".01"/></default>
    <worldbody><include file="table.xml"/>{}{}</worldbody><actuator>{}</actuator></mujoco>)",
                     hands, objects, servos);
}

class AlohaMiniature : public ::testing::Test {
 protected:
  AlohaMiniature() {
    fs::create_directories(folder());
    write_file(folder() / "table.xml", R"(<mujocoinclude>
      <geom name="table" type="plane" size="2 2 1" rgba=".2 .2 .2 1"/>
      <camera name="top" pos="0 .6 .8" fovy="40"/></mujocoinclude>)");
    write_file(folder() / "bimanual_viperx_transfer_cube.xml", miniature_scene(kLoneCube));
    write_file(folder() / "bimanual_viperx_insertion.xml", miniature_scene(kPegAndSocket));
  }

  [[nodiscard]] fs::path folder() const { return assets_ / "gym_aloha/assets"; }

  [[nodiscard]] std::unique_ptr<Simulator> simulator(Json settings = Json::object()) const {
    settings["assets"] = assets_.path().string();
    return make_simulator({.type = "aloha", .settings = settings});
  }

  [[nodiscard]] std::unique_ptr<Simulator> small_transfer() const {
    return simulator(
        {{"task", "AlohaTransferCube-v0"}, {"observation_height", 48}, {"observation_width", 64}});
  }

 private:
  test::TemporaryFolder assets_;
};

using Place = std::array<double, 3>;

/// Holds the left hand's target there, and gives each step's reward until the episode ends.
std::vector<double> drive_left_hand(Env& env, std::array<float, 3> to, float opening) {
  const std::array<float, 14> action{to[0], to[1], to[2], 0, -0.3F, 0, opening,
                                     0,     -1,    1,     0, -0.3F, 0, 0.25F};
  std::vector<double> rewards;
  for (int step = 0; step < 30; ++step) {
    const StepResult result = env.step(action);
    EXPECT_EQ(result.fault, "");
    EXPECT_EQ(result.success, result.reward == 4);
    rewards.push_back(result.reward);
    if (result.terminated) break;
  }
  return rewards;
}

/// With the left hand, the right hand and the objects at these places, and the fingers 2 cm out.
int reward_at(const Task& task, const std::vector<Place>& places) {
  const MujocoData data(mj_makeData(&task.model()));
  constexpr std::array kAddresses{0, 8, 16, 23};
  for (std::size_t i = 0; i < places.size(); ++i) {
    std::ranges::copy(places[i], data->qpos + kAddresses[i]);
  }
  data->qpos[6] = data->qpos[14] = 0.02;
  data->qpos[7] = data->qpos[15] = -0.02;
  mj_forward(&task.model(), data.get());
  return task.reward(*data);
}

TEST_F(AlohaMiniature, HasLeRobotsNamesAndDefaults) {
  const auto insertion = simulator();
  const EnvSpec& spec = insertion->spec();
  EXPECT_EQ(spec.tasks[0].group, "aloha");
  EXPECT_EQ(spec.tasks[0].max_steps, 400);
  EXPECT_EQ(insertion->make_env()->instruction(), "insertion");
  EXPECT_EQ(feature_names(spec.observations), (std::vector<std::string>{kTop, kState}));
  EXPECT_EQ(spec.observations[0].shape, (std::vector<std::int64_t>{480, 640, 3}));
  EXPECT_EQ(spec.action.value_count(), 14);
  EXPECT_EQ(simulator({{"obs_type", "pixels"}})->spec().observations.size(), 1);
}

// The values are those of gym-aloha's sample_box_pose and sample_insertion_pose.
TEST_F(AlohaMiniature, StartsWherePythonDoes) {
  const auto objects = [&](Goal goal) {
    return at::tensor(Task(goal, folder()).start(1000)).slice(0, 16).view({-1, 7}).slice(1, 0, 3);
  };
  EXPECT_TRUE(test::close(objects(Goal::kTransferCube)[0],
                          at::tensor({0.13071792, 0.42300139, 0.05}), 1e-8));
  EXPECT_TRUE(test::close(objects(Goal::kInsertion).flatten(),
                          at::tensor({0.16535896, 0.42300139, 0.05, -0.15178086, 0.57449491, 0.05}),
                          1e-8));
}

TEST_F(AlohaMiniature, RewardsTheStagesOfATransfer) {
  const Task task(Goal::kTransferCube, folder());
  const Place away{1, 1, 1};
  const Place low{0, 0, 0.019};
  const Place high{0, 0, 0.2};
  EXPECT_EQ(reward_at(task, {away, away, low}), 0);
  EXPECT_EQ(reward_at(task, {away, low, low}), 1);
  EXPECT_EQ(reward_at(task, {away, high, high}), 2);
  EXPECT_EQ(reward_at(task, {low, low, low}), 3);
  EXPECT_EQ(reward_at(task, {high, high, high}), 4);
  // The left hand touches only with the finger that does not count.
  EXPECT_EQ(reward_at(task, {{0, 0.04, 0.2}, high, high}), 2);
}

TEST_F(AlohaMiniature, RewardsTheStagesOfAnInsertion) {
  const Task task(Goal::kInsertion, folder());
  const Place away{1, 1, 1};
  const Place socket{0, 0, 0.2};
  const Place fallen{0, 0, 0.02};
  const Place peg{0.3, 0, 0.2};
  const Place on_peg{0.3, 0.01, 0.2};
  EXPECT_EQ(reward_at(task, {socket, away, peg, socket}), 0);
  EXPECT_EQ(reward_at(task, {fallen, on_peg, peg, fallen}), 1);
  EXPECT_EQ(reward_at(task, {socket, on_peg, peg, socket}), 2);
  EXPECT_EQ(reward_at(task, {away, away, {0.11, 0, 0.21}, socket}), 3);
  EXPECT_EQ(reward_at(task, {away, away, {0.11, 0, 0.03}, fallen}), 0);
  EXPECT_EQ(reward_at(task, {away, away, {0.085, 0, 0.02}, fallen}), 4);
}

TEST_F(AlohaMiniature, SucceedsWhenTheLeftHandLiftsTheCube) {
  const auto transfer = small_transfer();
  const auto env = transfer->make_env();
  env->reset({.seed = 1000});
  EXPECT_EQ(drive_left_hand(*env, {0.13F, 0.423F, 0.2F}, 1).back(), 0);
  const at::Tensor held = at::tensor({0.13F, 0.423F, 0.2F, 0.0F, -0.3F, 0.0F, 1.0F,  //
                                      0.0F, -1.0F, 1.0F, 0.0F, -0.3F, 0.0F, 0.25F});
  EXPECT_TRUE(test::close(env->observe(kState), held, 1e-2));
  EXPECT_EQ(drive_left_hand(*env, {0.13F, 0.423F, 0.02F}, 1).back(), 0);
  EXPECT_EQ(drive_left_hand(*env, {0.13F, 0.423F, 0.02F}, 0).back(), 3);
  const std::vector<double> lifting = drive_left_hand(*env, {0.13F, 0.423F, 0.05F}, 0);
  EXPECT_EQ(std::ranges::count(lifting, 4), 1);
  EXPECT_EQ(env->outcome()["stage"], 4);
}

TEST_F(AlohaMiniature, TheCameraIsUprightAndNotMirrored) {
  const auto transfer = small_transfer();
  const auto env = transfer->make_env();
  env->reset({.seed = 1000});
  const at::Tensor picture = env->observe(kTop).to(at::kInt);
  const at::Tensor red = (picture.select(2, 0) - picture.select(2, 1) > 40).nonzero();
  // The cube lies 13 cm right of the camera and 18 cm below its middle, at 90 pixels a metre.
  EXPECT_TRUE(test::close(red.to(at::kFloat).mean(0), at::tensor({39.3F, 43.2F}), 1));
}

TEST_F(AlohaMiniature, ADivergedEpisodeIsAFaultAndLeavesNoTrace) {
  const auto transfer = small_transfer();
  const auto course = [](Env& env, std::uint64_t seed) {
    Random random(seed, "aloha actions");
    env.reset({.seed = seed});
    std::vector<at::Tensor> states;
    for (int step = 0; step < 20; ++step) {
      std::array<float, 14> action{};
      for (float& value : action) value = static_cast<float>(random.uniform(0, 0.5));
      EXPECT_EQ(env.step(action).fault, "");
      states.push_back(env.observe(kState));
    }
    return at::stack(states);
  };
  const test::CapturedLog log;
  const auto used = transfer->make_env();
  for (std::uint64_t seed = 0; seed < 4; ++seed) {
    EXPECT_TRUE(at::equal(course(*used, seed), course(*transfer->make_env(), seed)));
    if (seed % 2 == 0) continue;
    const StepResult result = used->step(std::array<float, 14>{1e9F});
    EXPECT_TRUE(test::contains(result.fault, {"unstable"}));
    EXPECT_FALSE(result.success);
  }
}

TEST_F(AlohaMiniature, NamesWhatIsWrong) {
  const auto fails = [&](const Json& settings, std::initializer_list<std::string_view> parts) {
    return test::fails_with([&] { (void)simulator(settings); }, parts);
  };
  EXPECT_TRUE(fails({{"task", "AlohaLift-v0"}}, {"AlohaInsertion-v0", "AlohaTransferCube-v0"}));
  write_file(folder() / "bimanual_viperx_insertion.xml", miniature_scene(kLoneCube));
  EXPECT_TRUE(fails(Json::object(), {"bimanual_viperx_insertion.xml", "23 positions"}));
  fs::remove(folder() / "table.xml");
  EXPECT_TRUE(fails(Json::object(), {"table.xml", "gym-aloha"}));
}

}  // namespace
}  // namespace sinew::aloha
