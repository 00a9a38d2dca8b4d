#include "support/hover.h"

#include <ATen/ATen.h>
#include <gtest/gtest.h>

#include "device/cards.h"

namespace sinew::test {
namespace {

class HoverOnCard : public CardTest {};
ON_BOTH_CARDS(HoverOnCard);

TEST_P(HoverOnCard, FliesAsOnTheCpuAndNeverWaits) {
  const auto simulator = make_hover(realistic_hover());
  const at::Tensor actions = rotor_actions(12, 9, 0.6);
  const auto on_cpu = simulator->make_vector_env({.count = 9});
  const at::Tensor expected = joined(fly_through(*on_cpu, actions));
  const EpisodeSums sums = on_cpu->take_episode_sums();
  ASSERT_GT(sums.at("episodes"), 0);

  for (const bool uses_graphs : {false, true}) {
    SpeedupOptions speedups;
    speedups[Speedup::kCudaGraphs] = uses_graphs;
    const ScopedSpeedups chosen(speedups);
    const auto drones = simulator->make_vector_env({.count = 9, .device = device()});
    const at::Tensor on_card = actions.to(device());
    Transition all;
    EXPECT_EQ(count([&] { all = fly_through(*drones, on_card); }).waits, 0);
    EXPECT_TRUE(close(joined(all), expected, 1e-5));
    for (const auto& [name, sum] : drones->take_episode_sums()) {
      EXPECT_NEAR(sum, sums.at(name), 1e-5) << name;
    }
    EXPECT_TRUE(at::equal(drones->state().at("random"), on_cpu->state().at("random")));
  }
}

}  // namespace
}  // namespace sinew::test
