#include <ATen/ATen.h>
#include <gtest/gtest.h>

#include <limits>
#include <memory>
#include <string>

#include "envs/hover/swarm.h"
#include "formats/safetensors.h"
#include "support/hover.h"
#include "support/support.h"

namespace sinew::hover {
namespace {

using test::fly_through;
using test::joined;
using test::realistic_hover;
using test::rotor_actions;

std::unique_ptr<VectorEnv> swarm_on(const std::string& path, const HoverOptions& options,
                                    const VectorEnvRequest& request) {
  if (path == "tensor") return make_tensor_swarm(options.settings(), request);
  SpeedupOptions speedups;
  speedups[Speedup::kVectorPhysics] = path == "vector";
  const test::ScopedSpeedups chosen(speedups);
  return make_host_swarm(options.settings(), request);
}

// Columns of a saved drone.
constexpr int kSavedHeight = 2;
constexpr int kSavedSpin = 6;
constexpr int kSavedTarget = 9;
constexpr int kSavedArrival = 16;
constexpr int kSavedInverseMass = 17;
constexpr int kSavedTargetsReached = 21;

class HoverSwarm : public ::testing::TestWithParam<std::string> {
 protected:
  static std::unique_ptr<VectorEnv> swarm(const HoverOptions& options,
                                          const VectorEnvRequest& request) {
    return swarm_on(GetParam(), options, request);
  }
};

INSTANTIATE_TEST_SUITE_P(Path, HoverSwarm, ::testing::Values("scalar", "vector", "tensor"),
                         [](const auto& info) { return info.param; });

/// One of the flights that tools/fixtures saved from Genesis.
void expect_as_in_genesis(const std::string& path, const char* flight) {
  const SafetensorsFile file(test::fixture("hover/genesis.safetensors"));
  const auto saved = [&](const char* name) {
    return file.read(fmt::format("{}.{}", flight, name));
  };
  const at::Tensor actions = saved("actions");
  const at::Tensor targets = saved("targets");
  const auto drone = swarm_on(path, {}, {.staggers_episodes = false});
  const auto aim_at = [&](const at::Tensor& target) {
    const NamedTensors state = drone->state();
    state.at("drones")[0].narrow(0, kSavedTarget, 3).copy_(target);
    state.at("drones")[0][kSavedArrival] = 0;
    drone->restore(state);
  };
  aim_at(targets[0]);
  const at::Tensor seen = at::empty_like(saved("observations"));
  drone->observe(seen.slice(0, 0, 1));
  const at::Tensor columns = at::empty({actions.size(0), 3, 1});
  for (std::int64_t t = 0; t < actions.size(0); ++t) {
    // Genesis's random targets are not ours, so its own take their place.
    if (t > 0 && !at::equal(targets[t], targets[t - 1])) aim_at(targets[t]);
    const at::Tensor next = seen.slice(0, t + 1, t + 2);
    drone->step(actions.slice(0, t, t + 1), {next, columns[t][0], columns[t][1], columns[t][2]});
    if (columns[t][1].item<float>() > 0) {
      aim_at(targets[t + 1]);
      drone->observe(next);
    }
  }
  EXPECT_TRUE(test::close(seen, saved("observations"), 1e-4));
  EXPECT_TRUE(test::close(columns.select(1, 0).flatten(), saved("rewards"), 1e-6));
  EXPECT_TRUE(at::equal(columns.select(1, 1).flatten() > 0, saved("ended")));
  const at::Tensor reached = drone->state().at("drones")[0][kSavedTargetsReached];
  EXPECT_EQ(reached.item<float>(), saved("arrived").sum().item<float>());
}

TEST_P(HoverSwarm, FliesAsGenesisDoes) {
  for (const char* flight : {"gentle", "tumble", "crash", "stray", "arrival"}) {
    SCOPED_TRACE(flight);
    expect_as_in_genesis(GetParam(), flight);
  }
}

TEST(HoverPaths, AgreeThroughArrivalsCrashesAndTimeOuts) {
  const at::Tensor actions = rotor_actions(90, 21, 0.6);
  const VectorEnvRequest request{.first = 5, .count = 21, .seed = 7};
  for (const HoverOptions& options : {HoverOptions{.episode_length = 80}, realistic_hover()}) {
    const auto plain = swarm_on("scalar", options, request);
    const at::Tensor expected = joined(fly_through(*plain, actions));
    const EpisodeSums sums = plain->take_episode_sums();
    EXPECT_GT(sums.at(options.target ? "targets_reached" : "crashes"), 0);
    EXPECT_GT(sums.at("episodes"), sums.at("crashes"));
    for (const char* path : {"vector", "tensor"}) {
      SCOPED_TRACE(path);
      const auto other = swarm_on(path, options, request);
      EXPECT_TRUE(test::close(joined(fly_through(*other, actions)), expected, 1e-5));
      for (const auto& [name, sum] : other->take_episode_sums()) {
        EXPECT_NEAR(sum, sums.at(name), 1e-5) << name;
      }
      EXPECT_TRUE(at::equal(other->state().at("random"), plain->state().at("random")));
      EXPECT_TRUE(test::close(other->state().at("drones"), plain->state().at("drones"), 1e-4));
    }
  }
}

TEST(HoverPaths, ADroneDoesNotDependOnItsLaneShardOrThread) {
  constexpr std::int64_t kCount = 4203;
  const at::Tensor actions = rotor_actions(30, kCount, 0.6);
  for (const char* path : {"scalar", "vector"}) {
    const auto whole = swarm_on(path, realistic_hover(), {.count = kCount, .seed = 2});
    const at::Tensor expected = joined(fly_through(*whole, actions));
    for (const auto& [first, count] : {std::pair{0, 1}, {3, 13}, {2090, 70}, {4200, 3}}) {
      const auto shard =
          swarm_on(path, realistic_hover(), {.first = first, .count = count, .seed = 2});
      EXPECT_TRUE(at::equal(joined(fly_through(*shard, actions.narrow(1, first, count))),
                            expected.narrow(1, first, count)))
          << path << " from " << first;
    }
  }
}

TEST_P(HoverSwarm, GoesOnExactlyFromASavedState) {
  const at::Tensor actions = rotor_actions(30, 11, 0.6);
  const auto original = swarm(realistic_hover(), {.count = 11, .seed = 1});
  const Transition before = fly_through(*original, actions.slice(0, 0, 13));
  NamedTensors state = original->state();
  const at::Tensor expected = joined(fly_through(*original, actions.slice(0, 13)));

  const auto resumed = swarm(realistic_hover(), {.count = 11, .seed = 99});
  resumed->restore(state);
  const at::Tensor seen = at::empty({11, kObservationSize});
  resumed->observe(seen);
  EXPECT_TRUE(at::equal(seen, before.observations[12]));
  EXPECT_TRUE(at::equal(joined(fly_through(*resumed, actions.slice(0, 13))), expected));

  for (auto& [name, rows] : state) rows = rows.slice(0, 6);
  const auto part = swarm_on("vector", realistic_hover(), {.first = 6, .count = 5});
  part->restore(state);
  EXPECT_TRUE(test::close(joined(fly_through(*part, actions.slice(0, 13).slice(1, 6))),
                          expected.slice(1, 6), GetParam() == "vector" ? 0 : 1e-5));
}

TEST_P(HoverSwarm, RefusesAStateThatItCannotHaveSaved) {
  const auto drones = swarm({}, {.count = 3});
  const NamedTensors delayed = swarm({.action_delay = 1}, {.count = 3})->state();
  EXPECT_TRUE(test::fails_with([&] { drones->restore(delayed); }, {"--env.action_delay"}));
  EXPECT_TRUE(test::fails_with([&] { drones->restore({}); }, {"--env.type"}));
  const NamedTensors spoiled = drones->state();
  spoiled.at("drones")[1][0] = std::numeric_limits<float>::quiet_NaN();
  EXPECT_TRUE(test::fails_with([&] { drones->restore(spoiled); }, {"NaN"}));
}

TEST_P(HoverSwarm, ResetsAndCountsWhatIsNotFinite) {
  HoverOptions options = realistic_hover();
  options.sensor_noise = 0;
  const VectorEnvRequest request{.count = 5, .staggers_episodes = false};
  const at::Tensor actions = rotor_actions(8, 5, 0.3);
  const at::Tensor unharmed = joined(fly_through(*swarm(options, request), actions));

  const auto drones = swarm(options, request);
  const at::Tensor at_start = at::empty({5, kObservationSize});
  drones->observe(at_start);
  const NamedTensors state = drones->state();
  state.at("drones")[0].narrow(0, kSavedSpin, 3).fill_(1e30);
  drones->restore(state);
  actions[3][1][2] = std::numeric_limits<float>::quiet_NaN();
  actions[4][2][0] = -std::numeric_limits<float>::infinity();
  const Transition all = fly_through(*drones, actions);

  EXPECT_TRUE(joined(all).isfinite().all().item<bool>());
  EXPECT_TRUE(drones->state().at("drones").isfinite().all().item<bool>());
  for (const auto& [step, drone] : {std::pair{0, 0}, {3, 1}, {4, 2}}) {
    EXPECT_EQ(all.rewards[step][drone].item<float>(), 0);
    EXPECT_EQ(all.truncated[step][drone].item<float>(), 1);
    EXPECT_TRUE(at::equal(all.observations[step][drone], at_start[drone]));
  }
  EXPECT_EQ(all.ended.sum().item<float>(), 3);
  EXPECT_TRUE(at::equal(joined(all).slice(1, 3), unharmed.slice(1, 3)));
  const EpisodeSums sums = drones->take_episode_sums();
  EXPECT_EQ(sums.at("faults"), 3);
  EXPECT_EQ(sums.at("crashes"), 0);
  EXPECT_EQ(drones->take_episode_sums().at("faults"), 0);
}

TEST_P(HoverSwarm, CutsOffAtTheLimitAndTellsThatFromACrash) {
  const auto drones = swarm({.episode_length = 6}, {.count = 2, .staggers_episodes = false});
  const NamedTensors state = drones->state();
  state.at("drones")[1][kSavedHeight] = 0.05;
  drones->restore(state);
  const Transition all = fly_through(*drones, at::full({8, 2, kActionSize}, 0.25));
  const at::Tensor cut = at::zeros({8, 2});
  cut[5][0] = cut[6][1] = 1;
  EXPECT_TRUE(at::equal(all.truncated, cut));
  cut[0][1] = 1;
  EXPECT_TRUE(at::equal(all.ended, cut));

  // A last step has the yaw's term, and its action's change from zero.
  EXPECT_NEAR(all.rewards[5][0].item<float>(), 0.01 * (0.01 - (1e-4 * 0.25)), 1e-9);
  EXPECT_NEAR(all.rewards[0][1].item<float>(), all.rewards[5][0].item<float>() - 0.1, 1e-7);
  // No action of one episode is shown in the next.
  EXPECT_TRUE(at::equal(all.observations.select(1, 0).select(1, 16).slice(0, 4),
                        at::tensor({0.25F, 0.0F, 0.0F, 0.25F})));

  const EpisodeSums sums = drones->take_episode_sums();
  EXPECT_EQ(sums.at("episodes"), 3);
  EXPECT_EQ(sums.at("episode_length"), 13);
  EXPECT_EQ(sums.at("crashes"), 1);
  const at::Tensor counted = all.rewards.slice(0, 0, 7).sum() - all.rewards[6][0];
  EXPECT_NEAR(sums.at("episode_reward"), counted.item<float>(), 1e-6);
}

TEST(HoverPaths, StaggerOnlyTheFirstEpisode) {
  const auto drones = swarm_on("vector", {.episode_length = 10}, {.count = 1000});
  const at::Tensor ended = fly_through(*drones, at::zeros({20, 1000, kActionSize})).ended;
  EXPECT_TRUE(test::close(ended.sum(1), at::full({20}, 100.0), 35));
  EXPECT_TRUE(at::equal(ended.slice(0, 0, 10), ended.slice(0, 10)));
}

TEST(HoverPaths, DrawTargetsMassesAndNoiseAsDocumented) {
  constexpr std::int64_t kCount = 20'000;
  const auto drones =
      swarm_on("vector", {.sensor_noise = 0.02, .mass_spread = 0.2}, {.count = kCount});
  const at::Tensor saved = drones->state().at("drones");
  const at::Tensor excess = (1 / (saved.select(1, kSavedInverseMass) * kMass) - 1) / 0.2;
  const at::Tensor draws =
      at::stack({saved.select(1, kSavedTarget), saved.select(1, kSavedTarget + 1), excess});
  EXPECT_LE(draws.abs().max().item<float>(), 1.00001);
  EXPECT_TRUE(test::close(draws.mean(1), at::zeros({3}), 0.02));
  EXPECT_TRUE(test::close(at::cov(draws), at::eye(3) / 3, 0.01));

  const at::Tensor still = at::zeros({2, kCount, kActionSize});
  const at::Tensor noise =
      (fly_through(*drones, still).observations -
       fly_through(*swarm_on("vector", {.mass_spread = 0.2}, {.count = kCount}), still)
           .observations) /
      0.02;
  EXPECT_EQ(noise.slice(2, 13).abs().max().item<float>(), 0);
  const at::Tensor measured = noise.slice(2, 0, 13).transpose(1, 2).flatten(0, 1);
  EXPECT_TRUE(test::close(measured.mm(measured.t()) / kCount, at::eye(26), 0.05));
}

TEST(HoverPaths, RefuseTensorsOfAnotherSize) {
  const auto drones = swarm_on("vector", {}, {.count = 3});
  EXPECT_TRUE(test::fails_with([&] { fly_through(*drones, at::zeros({1, 2, kActionSize})); },
                               {"3 drones", "[2, 4]"}));
}

}  // namespace
}  // namespace sinew::hover
