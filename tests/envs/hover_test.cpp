#include "envs/hover/hover.h"

#include <ATen/ATen.h>
#include <gtest/gtest.h>

#include <array>
#include <cmath>
#include <limits>

#include "envs/hover/flight_log.h"
#include "envs/hover/scalar.h"
#include "envs/registry.h"
#include "formats/safetensors.h"
#include "support/hover.h"
#include "support/support.h"

namespace sinew::hover {
namespace {

constexpr scalar::Action kRotorsSlowest{-1, -1, -1, -1};

scalar::Drone drone_after(const HoverOptions& options, const scalar::Action& action, int steps) {
  const Settings settings = options.settings();
  scalar::Drone drone = scalar::first_drone(settings, 0, 0);
  for (int i = 0; i < steps; ++i) fly(drone, action, settings);
  return drone;
}

/// The last step of an episode of the expert's.
StepResult expert_flight(Env& env, std::uint64_t seed, std::int64_t steps) {
  env.reset({.seed = seed});
  for (;;) {
    StepResult result = env.step(env.expert_action());
    if (--steps == 0 || result.terminated) return result;
    EXPECT_FALSE(result.success) << "a crash may yet come";
  }
}

TEST(HoverPhysics, RestingRotorsAlmostHoldTheDrone) {
  const scalar::Drone drone = drone_after({}, {}, 100);
  EXPECT_NEAR(drone.velocity.z, (9.8 * 0.027 / kMass) - 9.81, 2e-5);
  EXPECT_EQ(drone.position.x, 0);
  EXPECT_EQ(drone.attitude.w, 1);
}

TEST(HoverPhysics, AFreeBodyKeepsItsAngularMomentumButForDamping) {
  scalar::Drone drone = drone_after({}, {}, 0);
  drone.spin = {0.5, -0.3, 1};
  const scalar::Vector before = per_axis(drone.spin, kInertia);
  for (int i = 0; i < 100; ++i) move(drone, {});
  const auto& [w, x, y, z] = drone.attitude;
  const scalar::Vector after = scalar::seen_from({w, -x, -y, -z}, per_axis(drone.spin, kInertia));
  EXPECT_LT(std::sqrt(squared_length(after - before) / squared_length(before)), 0.02);
  EXPECT_LT(squared_length(after), squared_length(before));
  EXPECT_LT(w, 0.9);
}

TEST(HoverPhysics, DragGivesATerminalVelocity) {
  const double weight = (kMass * kGravity) - (4 * 0.2 * 0.2 * kRestingThrust);
  EXPECT_NEAR(drone_after({.drag = 0.5}, kRotorsSlowest, 100).velocity.z, -weight / 0.5, 1e-5);
}

TEST(HoverPhysics, ADelayShiftsTheFlightByThatManySteps) {
  const scalar::Action roll{0, 0, 0.1, 0.1};
  for (const int delay : {1, kLongestDelay}) {
    EXPECT_EQ(drone_after({.action_delay = delay}, roll, delay).spin.x, 0);
    EXPECT_EQ(drone_after({.action_delay = delay}, roll, delay + 5).spin.x,
              drone_after({}, roll, 5).spin.x);
  }
}

TEST(HoverPhysics, MotorLagIsATimeConstant) {
  const scalar::Drone lagging = drone_after({.motor_lag_s = 0.05}, kRotorsSlowest, 5);
  EXPECT_NEAR(lagging.rotors[0], std::exp(-1) - 1, 1e-6);
  EXPECT_GT(lagging.velocity.z, 0.8 * drone_after({}, kRotorsSlowest, 5).velocity.z);
}

TEST(HoverPhysics, TheDrawnMassDecidesTheClimb) {
  const scalar::Drone drone = drone_after({.mass_spread = 0.3}, {}, 10);
  EXPECT_GT(std::abs((drone.inverse_mass * kMass) - 1), 0.01);
  EXPECT_NEAR(drone.velocity.z, 0.1 * ((4 * kRestingThrust * drone.inverse_mass) - kGravity), 1e-5);
}

TEST(Hover, CrashesAsGenesisDoesAndThenShowsTheWreck) {
  const SafetensorsFile file(test::fixture("hover/genesis.safetensors"));
  const at::Tensor target = file.read("crash.target").to(at::kDouble);
  const auto* const place = target.const_data_ptr<double>();
  const auto simulator = make_hover({.target = {{place[0], place[1], place[2]}}});
  const auto env = simulator->make_env();
  env->reset({});
  const at::Tensor actions = file.read("crash.actions");
  const at::Tensor observations = file.read("crash.observations");
  const at::Tensor rewards = file.read("crash.rewards");
  for (std::int64_t t = 0; t < actions.size(0); ++t) {
    ASSERT_TRUE(test::close(env->observe(kState), observations[t], 1e-4)) << t;
    const StepResult result = env->step({actions[t].const_data_ptr<float>(), kActionSize});
    ASSERT_NEAR(result.reward, rewards[t].item<float>(), 1e-6) << t;
    ASSERT_EQ(result.terminated, t + 1 == actions.size(0));
  }
  EXPECT_LT(place[2] - (3 * env->observe(kState)[2].item<float>()), kLowestHeight);
  const Json outcome = env->outcome();
  EXPECT_EQ(outcome["crashed"], true);
  EXPECT_EQ(outcome["targets_reached"], 0);
  EXPECT_TRUE(outcome["time_to_target_s"].is_null());
  EXPECT_LT(outcome["path"].back()[2], kLowestHeight);
}

TEST(Hover, AnEpisodeIsThatOfASwarmsFirstDroneWhateverCameBefore) {
  const auto simulator = make_hover(test::realistic_hover());
  const at::Tensor actions = test::rotor_actions(20, 1, 0.5);
  const Transition expected = test::fly_through(
      *simulator->make_vector_env({.seed = 4, .staggers_episodes = false}), actions);
  const auto env = simulator->make_env();
  expert_flight(*env, 1, 10);
  env->reset({.seed = 4});
  for (std::int64_t t = 0; t < 20; ++t) {
    env->step({actions[t].const_data_ptr<float>(), kActionSize});
    EXPECT_TRUE(test::close(env->observe(kState), expected.observations[t][0], 1e-5));
  }
  EXPECT_EQ(env->outcome()["targets"].size(), env->outcome()["targets_reached"].get<int>() + 1);
}

TEST(Hover, TheExpertReachesTargetAfterTarget) {
  const auto simulator = make_hover({});
  const auto env = simulator->make_env();
  for (std::uint64_t seed = 0; seed < 10; ++seed) {
    EXPECT_TRUE(expert_flight(*env, seed, 1501).success);
    const Json outcome = env->outcome();
    const int reached = outcome["targets_reached"];
    EXPECT_GE(reached, 10);
    EXPECT_EQ(outcome["crashed"], false);
    EXPECT_NEAR(outcome["time_to_target_s"].get<double>() * reached, 14, 1.011);
    EXPECT_EQ(outcome["path"].front(), Json({0, 0, 1}));
    EXPECT_NEAR(outcome["path"].size(), 151, 1);
    EXPECT_NEAR(outcome["targets"].size(), reached + 0.5, 0.5);
  }
}

TEST(Hover, StayingAloftIsNoSuccess) {
  const auto simulator = make_hover({.episode_length = 5, .target = {{1, 1, 1}}});
  const StepResult last = expert_flight(*simulator->make_env(), 0, 5);
  EXPECT_FALSE(last.success);
  EXPECT_FALSE(last.terminated);
}

TEST(Hover, TheLogOfALongFlightIsBounded) {
  const auto simulator = make_hover({.episode_length = 70'000});
  const auto env = simulator->make_env();
  expert_flight(*env, 0, 70'000);
  const Json outcome = env->outcome();
  EXPECT_GT(outcome["targets_reached"], FlightLog::kMostPoints);
  EXPECT_EQ(outcome["targets"].size(), FlightLog::kMostPoints);
  EXPECT_NEAR(outcome["path"].size(), FlightLog::kMostPoints, 2);
}

TEST(Hover, AFaultLeavesNoTrace) {
  const auto simulator = make_hover({});
  const auto env = simulator->make_env();
  env->reset({});
  const at::Tensor at_start = env->observe(kState);
  const scalar::Action spoiled{0, std::numeric_limits<float>::quiet_NaN(), 0, 0};
  EXPECT_TRUE(test::contains(env->step(spoiled).fault, {"NaN"}));
  EXPECT_EQ(env->outcome()["path"], Json::parse("[[0, 0, 1]]"));
  env->reset({});
  EXPECT_TRUE(at::equal(env->observe(kState), at_start));
}

TEST(Hover, DrawsTheTargetUnlessToldNotTo) {
  const auto picture = [](bool shows_target) {
    const auto simulator = make_hover({.target = {{0.5, 0.5, 1}},
                                       .visualization_height = 96,
                                       .visualization_width = 128,
                                       .visualize_target = shows_target});
    const auto env = simulator->make_env();
    env->reset({});
    return env->spectate();
  };
  EXPECT_EQ(picture(true).sizes(), (at::IntArrayRef{96, 128, 3}));
  EXPECT_FALSE(at::equal(picture(true), picture(false)));
}

TEST(Hover, RefusesValuesOutOfRangeByTheirFlag) {
  const Json cases = Json::parse(R"([
      ["motor_lag_s", -0.1], ["motor_lag_s", 30], ["action_delay", -1], ["action_delay", 11],
      ["action_delay", 0.5], ["drag", -1], ["drag", 2], ["drag", "nan"], ["sensor_noise", -1],
      ["sensor_noise", 2], ["mass_spread", -0.1], ["mass_spread", 1], ["episode_length", 0],
      ["episode_length", 20000000], ["target", [1, 2]], ["target", [3.5, 0, 1]],
      ["target", [0, -3.5, 1]], ["target", [0, 0, 0]], ["target", [0, 0, 3.5]], ["fps", 50],
      ["visualization_width", 0]])");
  for (const Json& bad : cases) {
    const std::string name = bad[0];
    EXPECT_TRUE(
        test::fails_with([&] { make_simulator({.type = "hover", .settings = {{name, bad[1]}}}); },
                         {"--env." + name}))
        << bad;
  }
}

}  // namespace
}  // namespace sinew::hover
