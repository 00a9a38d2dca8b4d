#include "eval/evaluate.h"

#include <gtest/gtest.h>

#include <cmath>
#include <csignal>
#include <set>

#include "base/interrupt.h"
#include "eval/counting.h"
#include "formats/video.h"
#include "support/support.h"

namespace sinew {
namespace {

std::vector<double> rewards_of(const EvalResults& results) {
  std::vector<double> rewards;
  rewards.reserve(results.episodes.size());
  for (const EpisodeResult& episode : results.episodes) rewards.push_back(episode.sum_reward);
  return rewards;
}

class EvaluateTest : public ::testing::Test {
 protected:
  test::Counting simulator_;
  test::CountingPolicy policy_;
  test::TemporaryFolder folder_;
};

TEST_F(EvaluateTest, EvalInfoEqualsLeRobotsOnTheSameTask) {
  simulator_.declared.tasks = {{"near", 0, 5}, {"near", 3, 5}, {"far", 1, 5}};
  EvalResults results = evaluate(
      simulator_, &policy_,
      {.eval = {.n_episodes = 4, .max_episodes_rendered = 1}, .videos_dir = folder_ / "videos"});
  results.eval_s = 0;
  for (EpisodeResult& episode : results.episodes) {
    if (episode.video.empty()) continue;
    EXPECT_TRUE(fs::exists(episode.video));
    episode.video = fs::relative(episode.video, folder_.path());
  }
  write_results(folder_.path(), results);

  const Json ours = read_json(folder_ / "eval_info.json").flatten();
  const Json theirs = read_json(test::fixture("eval/eval_info.json")).flatten();
  ASSERT_EQ(ours.size(), theirs.size());
  for (auto mine = ours.begin(), other = theirs.begin(); mine != ours.end(); ++mine, ++other) {
    ASSERT_EQ(mine.key(), other.key());
    ASSERT_EQ(mine->type(), other->type()) << mine.key();
    if (mine->is_number_float()) {
      EXPECT_DOUBLE_EQ(mine->get<double>(), other->get<double>()) << mine.key();
    } else {
      EXPECT_EQ(*mine, *other) << mine.key();
    }
  }
}

TEST_F(EvaluateTest, DetailsHoldRowsScoresAndTheProtocol) {
  write_results(folder_.path(), evaluate(simulator_, &policy_,
                                         {.eval = {.n_episodes = 6, .max_episodes_rendered = 2},
                                          .seed = 30,
                                          .videos_dir = folder_ / "videos"}));
  const Json details = read_json(folder_ / "eval_details.json");
  EXPECT_EQ(details["version"], 1);
  EXPECT_EQ(details["episodes"][1], parse_json(R"({
      "task_group": "near", "task_id": 0, "episode": 1, "seed": 31,
      "instruction": "count <b>again</b>", "success": true, "steps": 3, "sum_reward": 6.0,
      "max_reward": 3.0, "outcome": {"counted": 3}, "video": "videos/near_0/eval_episode_1.mp4"})",
                                               "the test"));
  EXPECT_EQ(details["episodes"][2]["video"], nullptr);
  EXPECT_EQ(details["episodes"][4]["steps"], 5);
  EXPECT_EQ(details["overall"]["successes"], 3);
  EXPECT_EQ(details["per_instruction"][1]["instruction"], "count <b>again</b>");
  EXPECT_EQ(details["per_instruction"][1]["successes"], 2);
  EXPECT_EQ(details["protocol"]["seed"], 30);
  EXPECT_EQ(details["protocol"]["env"]["tasks"][0]["max_steps"], 5);
  EXPECT_EQ(details["protocol"]["policy"]["n_action_steps"], 2);

  const at::Tensor video = read_video(folder_ / "videos/near_0/eval_episode_1.mp4");
  ASSERT_EQ(video.sizes().vec(), (std::vector<std::int64_t>{4, 32, 48, 3}));
  for (int step = 0; step < 4; ++step) {
    EXPECT_NEAR(video[step][16][8][0].item<int>(), 90, 6);
    EXPECT_NEAR(video[step][8][40][0].item<int>(), 40 * step, 6);
  }
}

TEST_F(EvaluateTest, AHistoryStartsRepeatedAndOnlyItsFramesAreDrawn) {
  simulator_.declared.tasks[0].max_steps = 6;
  const auto histories = [&](std::int64_t history_steps, std::int64_t n_action_steps) {
    policy_.declared.history_steps = history_steps;
    policy_.declared.n_action_steps = n_action_steps;
    policy_.seen_states.clear();
    simulator_.pictures_drawn = 0;
    // Episodes of six and of two steps, one after the other in the same place of the batch.
    evaluate(simulator_, &policy_, {.eval = {.n_episodes = 2, .batch_size = 1}, .seed = 4});
    return at::cat(policy_.seen_states).flatten().to(at::kInt);
  };
  EXPECT_TRUE(histories(2, 4).equal(at::tensor({0, 0, 3, 4, 0, 0})));
  EXPECT_EQ(simulator_.pictures_drawn, 4);
  EXPECT_TRUE(histories(4, 2).equal(at::tensor({0, 0, 0, 0, 0, 0, 1, 2, 1, 2, 3, 4, 0, 0, 0, 0})));
}

TEST_F(EvaluateTest, APolicyWithoutCamerasHasNoneDrawn) {
  const test::CapturedLog log;
  policy_.declared.inputs = {{.name = kState, .shape = {1}}};
  EXPECT_EQ(evaluate(simulator_, &policy_, {.eval = {.n_episodes = 3}}).episodes.size(), 3);
  EXPECT_EQ(policy_.batch_sizes.front(), 3);
  EXPECT_EQ(simulator_.pictures_drawn, 0);
}

TEST_F(EvaluateTest, BatchSizeThreadsAndOtherEpisodesChangeNoNoise) {
  policy_.noise = 1;
  const auto run = [&](std::int64_t batch_size, int threads, std::uint64_t seed) {
    const test::ScopedThreads scope(threads);
    return rewards_of(
        evaluate(simulator_, &policy_,
                 {.eval = {.n_episodes = 23, .batch_size = batch_size}, .seed = seed}));
  };
  const std::vector<double> alone = run(1, 1, 0);
  EXPECT_EQ(std::set(alone.begin(), alone.end()).size(), 23);
  EXPECT_EQ(run(5, 2, 0), alone);
  EXPECT_EQ(run(100, 3, 0), alone);
  EXPECT_EQ(run(4, 2, 9).front(), alone[9]);
}

TEST_F(EvaluateTest, CamerasAreDrawnOnlyForCallsAndBatchesStayFull) {
  evaluate(simulator_, &policy_, {.eval = {.n_episodes = 5, .batch_size = 2}, .seed = 0});
  // Episodes of 2, 3, 4, 5 and 5 steps need 1, 2, 2, 3 and 3 calls.
  EXPECT_EQ(simulator_.pictures_drawn, 11);
  EXPECT_EQ(policy_.batch_sizes, (std::vector<std::int64_t>{2, 2, 2, 2, 2, 1}));
  evaluate(simulator_, nullptr, {});
  EXPECT_EQ(simulator_.pictures_drawn, 11);
}

TEST_F(EvaluateTest, ASignalKeepsOnlyTheEpisodesBeforeTheFirstUnfinishedOne) {
  const test::ScopedThreads one(1);
  const InterruptGuard guard;
  // One slot finishes seeds 2 and 5 and begins seed 6, while the others still run 3 and 4.
  simulator_.on_reset = [](const EpisodeStart& start) {
    if (start.seed == 6) std::raise(SIGINT);
  };
  const EvalResults results =
      evaluate(simulator_, &policy_, {.eval = {.batch_size = 3}, .seed = 2});
  EXPECT_TRUE(results.interrupted);
  ASSERT_EQ(results.episodes.size(), 1);
  EXPECT_EQ(results.episodes[0].seed, 2);
}

TEST_F(EvaluateTest, APolicyThatDoesNotFitIsRefused) {
  const auto run = [&] { evaluate(simulator_, &policy_, {}); };
  policy_.noise = std::nan("");
  EXPECT_TRUE(test::fails_with(run, {"step 0", "not finite"}));
  policy_.declared.inputs[0].name = "observation.images.front";
  EXPECT_TRUE(test::fails_with(run, {"images.front", "images.top", "--rename_map"}));
  policy_.declared.action.shape = {7};
  EXPECT_TRUE(test::fails_with(run, {"7 values", "counting takes 1"}));
  simulator_.declared.has_expert = false;
  EXPECT_TRUE(test::fails_with([&] { evaluate(simulator_, nullptr, {}); }, {"--policy.path"}));
}

TEST(WilsonInterval, MatchesPublishedValues) {
  // Newcombe (1998), Statistics in Medicine 17, table II, method 3.
  const auto expect = [](int successes, int trials, double low, double high) {
    EXPECT_NEAR(wilson_interval(successes, trials)[0], low, 5e-5);
    EXPECT_NEAR(wilson_interval(successes, trials)[1], high, 5e-5);
  };
  expect(81, 263, 0.2553, 0.3662);
  expect(15, 148, 0.0624, 0.1605);
  expect(0, 20, 0, 0.1611);
  expect(1, 29, 0.0061, 0.1718);
  for (int trials = 1; trials < 200; ++trials) EXPECT_EQ(wilson_interval(trials, trials)[1], 1);
}

}  // namespace
}  // namespace sinew
