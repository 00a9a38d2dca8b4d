#include "policies/ensemble.h"

#include <ATen/ATen.h>

#include "eval/chunk_player.h"
#include "eval/counting.h"
#include "eval/evaluate.h"
#include "formats/safetensors.h"
#include "policies/inputs.h"
#include "support/support.h"

namespace sinew::test {
namespace {

TEST(TemporalEnsemble, EqualsLeRobots) {
  const SafetensorsFile expected(fixture("act/expected.safetensors"));
  const at::Tensor coefficients = expected.read("ensemble/coefficients");
  for (std::int64_t i = 0; i < coefficients.size(0); ++i) {
    TemporalEnsemble ensemble(coefficients[i].item<double>());
    std::vector<at::Tensor> actions;
    for (const at::Tensor& chunk : expected.read("ensemble/chunks").unbind()) {
      actions.push_back(at::tensor(ensemble.next_action(chunk)));
    }
    EXPECT_TRUE(close(at::stack(actions), expected.read("ensemble/actions")[i], 1e-6));
  }
}

TEST(TemporalEnsemble, AnExtremeCoefficientPicksTheOldestOrTheNewest) {
  for (const double coefficient : {1e4, -1e4}) {
    TemporalEnsemble ensemble(coefficient);
    for (int step = 0; step < 4; ++step) {
      EXPECT_EQ(ensemble.next_action(at::full({4, 1}, step + 1, at::kFloat))[0],
                coefficient > 0 ? 1 : step + 1);
    }
  }
}

TEST(TemporalEnsemble, ARolloutAveragesWithinEachEpisode) {
  const Counting simulator;
  CountingPolicy policy;
  policy.declared.n_action_steps = 1;
  policy.declared.ensemble_coefficient = 0;
  policy.noise = 1;
  const EvalResults results = evaluate(
      simulator, &policy, {.eval = {.n_episodes = 3, .batch_size = 1, .max_episodes_rendered = 0}});
  ASSERT_EQ(results.episodes.size(), 3);
  for (const EpisodeResult& episode : results.episodes) {
    // Every prediction for a step is its number plus the draw of the call that made it.
    std::vector<double> draws;
    double reward = 0;
    for (std::int64_t step = 0; step < episode.steps; ++step) {
      draws.push_back(call_stream(call_seed(episode.seed, step)).normal());
      if (std::ssize(draws) > policy.declared.chunk_size) draws.erase(draws.begin());
      reward += static_cast<double>(step + 1) + at::tensor(draws).mean().item<double>();
    }
    EXPECT_NEAR(episode.sum_reward, reward, 1e-4);
  }
}

}  // namespace
}  // namespace sinew::test
