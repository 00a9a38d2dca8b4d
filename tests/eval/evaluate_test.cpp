#include "eval/evaluate.h"

#include <gtest/gtest.h>

#include <chrono>
#include <cmath>
#include <csignal>
#include <map>
#include <set>
#include <thread>

#include "base/interrupt.h"
#include "base/text.h"
#include "eval/counting.h"
#include "eval/journal.h"
#include "formats/video.h"
#include "policies/inputs.h"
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
  policy_.declared.inputs[0].name = "observation.images.front";
  EXPECT_TRUE(test::fails_with(run, {"images.front", "images.top", "--rename_map"}));
  policy_.declared.action.shape = {7};
  EXPECT_TRUE(test::fails_with(run, {"7 values", "counting takes 1"}));
  simulator_.declared.has_expert = false;
  EXPECT_TRUE(test::fails_with([&] { evaluate(simulator_, nullptr, {}); },
                               {"--policy.path", "libero_object"}));
}

TEST_F(EvaluateTest, AnotherPictureSizeRunsAfterAWarningWithTheFlags) {
  const test::CapturedLog log;
  simulator_.declared.protocol = {{"observation_height", 8}};
  policy_.declared.inputs[0].shape = {6, 4, 3};
  check_policy_fits(policy_.declared, simulator_.declared);
  EXPECT_TRUE(log.warnings.empty()) << "a VLA scales its pictures";
  policy_.declared.reads_instruction = false;
  check_policy_fits(policy_.declared, simulator_.declared);
  ASSERT_EQ(log.warnings.size(), 1);
  EXPECT_TRUE(test::contains(log.warnings[0], {"8 x 8", "_height=6 --env.observation_width=4"}));
}

TEST_F(EvaluateTest, FaultsFailTheirOwnEpisodesAndSayWhy) {
  const test::CapturedLog log;
  const EvalRun run{.eval = {.n_episodes = 8}, .seed = 0, .videos_dir = folder_ / "videos"};
  const EvalResults sound = evaluate(simulator_, &policy_, run);
  policy_.batch_sizes.clear();
  policy_.on_predict = [&](at::Tensor& chunks) {
    if (policy_.batch_sizes.size() == 1) chunks[1][1] = std::nan("");
    checked_actions(chunks);
  };
  simulator_.on_step = [](std::int64_t seed, std::int64_t steps, StepResult& step) {
    if (seed == 2 && steps == 4) step.fault = "it diverged";
  };
  const EvalResults results = evaluate(simulator_, &policy_, run);
  write_results(folder_.path(), results);
  const Json details = read_json(folder_ / "eval_details.json");
  EXPECT_EQ(details["episodes"][1]["fault"], "the action is NaN or infinite");
  EXPECT_EQ(details["episodes"][2]["fault"], "it diverged");
  EXPECT_EQ(details["overall"]["faults"], 2);
  EXPECT_EQ(details["overall"]["successes"], score(sound.episodes).successes - 2);
  for (const int i : {0, 3, 4, 5, 6, 7}) {
    EXPECT_EQ(details["episodes"][i], episode_to_json(sound.episodes[i], folder_.path()));
  }
  EXPECT_EQ(read_video(results.episodes[2].video).size(0), 4) << "the wreck is not drawn";
  EXPECT_TRUE(
      test::contains(format_results(results), {"2 of the failures", "episode 1 of near_0"}));
}

TEST_F(EvaluateTest, WithoutASpectatorAVideoIsTheCamerasSideBySide) {
  const test::CapturedLog log;
  const test::ScopedThreads threads(3);
  simulator_.has_spectator = false;
  simulator_.declared.tasks[0].max_steps = 60;
  simulator_.declared.observations.push_back(
      {.name = "observation.images.side", .dtype = "image", .shape = {8, 8, 3}});
  simulator_.on_step = [](auto, auto, StepResult& step) { step.terminated = false; };
  const EvalResults results =
      evaluate(simulator_, nullptr, {.eval = {.n_episodes = 2}, .videos_dir = folder_.path()});
  const at::Tensor video = read_video(results.episodes[1].video);
  ASSERT_EQ(video.sizes().vec(), (std::vector<std::int64_t>{61, 8, 16, 3}));
  for (int step = 0; step <= 60; ++step) {
    EXPECT_NEAR(video[step][4][12][0].item<int>(), 40 * step % 256, 7) << step;
  }
}

TEST_F(EvaluateTest, AVideoThatCannotBeWrittenEndsTheRun) {
  write_file(folder_ / "videos", "a file");
  for (const bool overlap : {false, true}) {
    const EvalRun run{.eval = {.overlap = overlap}, .videos_dir = folder_ / "videos"};
    EXPECT_TRUE(test::fails_with([&] { evaluate(simulator_, &policy_, run); }, {"videos"}));
  }
}

TEST_F(EvaluateTest, TheProtocolsActionsPerCallHoldUnlessTheUserChose) {
  const auto used = [&](std::int64_t wanted, bool keeps) {
    simulator_.declared.actions_per_call = wanted;
    policy_.seen_states.clear();
    const EvalResults results = evaluate(
        simulator_, &policy_, {.eval = {.n_episodes = 1}, .seed = 3, .keeps_action_steps = keeps});
    const int second_call = policy_.seen_states.at(1).item<int>();
    EXPECT_EQ(results.protocol["policy"]["n_action_steps"], second_call);
    return second_call;
  };
  EXPECT_EQ(used(3, false), 3);
  EXPECT_EQ(used(9, false), 4);
  EXPECT_EQ(used(3, true), 2);
}

TEST_F(EvaluateTest, OnlySpeedupsThatCanApplyAreListed) {
  const auto listed = [&](c10::Device device) {
    return dump_json(eval_protocol(simulator_.declared, &policy_.declared,
                                   {.placement = {.device = device}})["policy"]["speedups"]);
  };
  EXPECT_TRUE(test::contains(listed(c10::kCPU), {"pack_weights", "skip_padding"}));
  EXPECT_TRUE(test::contains(listed(c10::kCUDA), {"cuda_graphs"}));
  EXPECT_FALSE(test::contains(listed(c10::kCUDA), {"pack_weights"}));
  for (const char* name : {"cuda_graphs", "fused_optimizer", "frame_cache", "fold_batch_norm",
                           "fast_physics", "npu_attention", "npu_grouped_matmul"}) {
    EXPECT_FALSE(test::contains(listed(c10::kCPU), {name}));
  }
}

TEST_F(EvaluateTest, SuitesAndTasksHaveTheirOwnScores) {
  simulator_.declared.tasks = {{"near", 0, 5}, {"near", 3, 5}, {"far", 1, 2}};
  const EvalResults results = evaluate(simulator_, nullptr, {.eval = {.n_episodes = 4}, .seed = 0});
  write_results(folder_.path(), results);
  const Json details = read_json(folder_ / "eval_details.json");
  EXPECT_EQ(details["per_group"][0]["n_episodes"], 8);
  EXPECT_EQ(details["per_task"][1]["task_id"], 3);
  EXPECT_EQ(details["per_task"][1]["successes"], 1);
  EXPECT_NEAR(details["per_group"][1]["pc_success_ci95"][1].get<double>(), 48.99, 0.01);
  EXPECT_TRUE(
      test::contains(format_results(results), {"3/8   (13.7-69.4)  near", "(0.0-49.0)  far"}));
}

TEST_F(EvaluateTest, OverlappingGivesTheSameResultsAndAlwaysTheSameBatches) {
  policy_.noise = 1;
  simulator_.declared.tasks = {{"near", 0, 5}, {"near", 3, 5}, {"far", 1, 5}};
  std::atomic<std::uint64_t> draws = 0;
  simulator_.on_step = [&](auto, auto, auto&) {
    std::this_thread::sleep_for(std::chrono::microseconds(Random(draws++, "delay").below(200)));
  };
  for (const std::optional<std::int64_t> limit : {std::optional<std::int64_t>(), {1}, {2}}) {
    std::vector<double> batches;
    policy_.on_predict = [&](at::Tensor& chunks) {
      batches.push_back(chunks.sum().item<double>());
    };
    const auto run = [&](int threads, bool overlap) {
      const test::ScopedThreads scope(threads);
      batches.clear();
      return rewards_of(evaluate(simulator_, &policy_,
                                 {.eval = {.n_episodes = 7, .batch_size = 4, .overlap = overlap},
                                  .max_parallel_tasks = limit}));
    };
    const std::vector<double> rewards = run(2, false);
    EXPECT_EQ(run(1, true), rewards);
    const std::vector<double> first_batches = batches;
    for (const int threads : {2, 5, 5}) {
      EXPECT_EQ(run(threads, true), rewards);
      EXPECT_EQ(batches, first_batches);
    }
  }
}

TEST_F(EvaluateTest, SimulationsStepAndTheNextTaskIsPreparedWhileThePolicyRuns) {
  const test::ScopedThreads two(2);
  simulator_.declared.tasks = {{"near", 0, 5}, {"far", 1, 5}};
  std::atomic<bool> has_stepped = false;
  std::atomic<bool> is_prepared = false;
  simulator_.on_reset = [&](const EpisodeStart& start) {
    is_prepared = is_prepared || start.task == 1;
  };
  simulator_.on_step = [&](auto, auto, auto&) { has_stepped = true; };
  policy_.on_predict = [&](at::Tensor&) {
    if (policy_.batch_sizes.size() != 2) return;
    for (int wait = 0; wait < 5000 && !(has_stepped && is_prepared); ++wait) {
      std::this_thread::sleep_for(std::chrono::milliseconds(1));
    }
    EXPECT_TRUE(has_stepped);
    EXPECT_TRUE(is_prepared);
  };
  evaluate(simulator_, &policy_, {.eval = {.n_episodes = 9, .batch_size = 1, .overlap = true}});
}

TEST_F(EvaluateTest, NoMoreTasksAreInProgressThanAllowed) {
  const test::ScopedThreads three(3);
  simulator_.declared.tasks = {{"a", 0, 9}, {"a", 1, 9}, {"a", 2, 9}, {"a", 3, 9}, {"a", 4, 9}};
  const auto largest_batch = [&](std::optional<std::int64_t> limit) {
    policy_.batch_sizes.clear();
    policy_.on_predict = [&](at::Tensor& chunks) {
      EXPECT_EQ(simulator_.live_envs, chunks.size(0));
    };
    const EvalRun run{.eval = {.n_episodes = 2, .batch_size = 8}, .max_parallel_tasks = limit};
    EXPECT_EQ(evaluate(simulator_, &policy_, run).episodes.size(), 10);
    return std::ranges::max(policy_.batch_sizes);
  };
  EXPECT_EQ(largest_batch({}), 8);
  EXPECT_EQ(largest_batch(3), 6);
  EXPECT_EQ(largest_batch(1), 2);
  EXPECT_EQ(largest_batch(0), 2);
}

class ResumeTest : public EvaluateTest {
 protected:
  ResumeTest() {
    policy_.noise = 1;
    simulator_.declared.tasks = {{"near", 0, 5}, {"far", 1, 5}};
  }

  /// A signal comes with reset number `stop_at`. Returns the number of resets.
  int run_in(const fs::path& folder, int stop_at = 0) {
    const InterruptGuard guard;
    std::atomic<int> resets = 0;
    simulator_.on_reset = [&](const EpisodeStart&) {
      if (++resets == stop_at) std::raise(SIGTERM);
    };
    EvalJournal journal(folder);
    run_.videos_dir = folder / "videos";
    run_.journal = &journal;
    EvalResults results = evaluate(simulator_, &policy_, run_);
    results.eval_s = 0;
    write_results(folder, results);
    if (!results.interrupted) journal.remove();
    return resets;
  }

  [[nodiscard]] std::map<fs::path, std::string> files() const {
    std::map<fs::path, std::string> contents;
    for (const fs::directory_entry& entry : fs::recursive_directory_iterator(output_)) {
      if (entry.is_regular_file()) contents[entry.path()] = read_file(entry.path());
    }
    return contents;
  }

  test::CapturedLog log_;
  EvalRun run_{.eval = {.n_episodes = 6, .batch_size = 3, .max_episodes_rendered = 2}};
  fs::path output_ = folder_ / "run";
  fs::path journal_ = output_ / kEvalJournalFile;
};

TEST_F(ResumeTest, OnlyWhatIsLeftRunsAndTheFilesEqualAnUninterruptedRuns) {
  ASSERT_EQ(run_in(output_), 12);
  const auto whole = files();
  for (const int stop_at : {1, 5, 12}) {
    fs::remove_all(output_);
    run_in(output_, stop_at);
    const std::int64_t finished = std::ssize(read_json_lines(journal_)) - 1;
    EXPECT_GE(finished, stop_at - 3);
    // What a kill leaves behind.
    append_to_file(journal_, R"({"task_group": "near", "task_)");
    write_file(output_ / "videos/near_0/.eval_episode_1.mp4.77-0.tmp", "half");
    EXPECT_EQ(run_in(output_), 12 - finished);
    EXPECT_TRUE(files() == whole) << stop_at;
  }
}

TEST_F(ResumeTest, AnyCutOfTheJournalCostsOnlyTheEpisodesCutOff) {
  run_.eval.max_episodes_rendered = 0;
  run_in(output_, 9);
  const std::string text = read_file(journal_);
  run_in(output_);
  const auto whole = files();
  for (int trial = 0; trial < 12; ++trial) {
    const std::string kept = text.substr(0, Random(1, "cut", trial).below(std::ssize(text)));
    write_file(journal_, kept, Durability::kProcess);
    run_in(output_, 4);
    EXPECT_GE(read_json_lines(journal_).size(), std::ranges::count(kept, '\n') + 1);
    run_in(output_);
    EXPECT_TRUE(files() == whole) << trial;
  }
}

TEST_F(ResumeTest, ALostVideoOrADamagedLineIsRunAgain) {
  const test::ScopedThreads one(1);
  run_in(output_, 9);
  const std::int64_t finished = std::ssize(read_json_lines(journal_)) - 1;
  fs::resize_file(output_ / "videos/near_0/eval_episode_0.mp4", 0);
  write_file(journal_, replace_all(read_file(journal_), R"("episode":2,)", "\x01"));
  EXPECT_EQ(run_in(output_), 12 - finished + 2);
  EXPECT_TRUE(test::contains(log_.warnings.at(0), {"damaged"}));
}

TEST_F(ResumeTest, OtherSettingsAndASecondProcessAreRefused) {
  run_.checkpoint = {{"digest", "a"}};
  run_in(output_, 7);
  const auto before = files();
  const auto run = [&] { run_in(output_); };
  {
    const EvalJournal other(output_);
    EXPECT_TRUE(test::fails_with(run, {"Another `sinew eval`"}));
  }
  const EvalRun earlier = run_;
  run_.seed = 7;
  run_.checkpoint = {{"digest", "b"}};
  simulator_.declared.tasks[1].max_steps = 4;
  EXPECT_TRUE(test::fails_with(run, {"seed was 1000, and is now 7", "weights", "far_1.max_steps"}));
  EXPECT_TRUE(files() == before);

  run_ = earlier;
  simulator_.declared.tasks[1].max_steps = 5;
  const std::string text = read_file(journal_);
  write_file(journal_, replace_all(text, R"("version":1)", R"("version":2)"));
  EXPECT_TRUE(test::fails_with(run, {"version 2"}));
  write_file(journal_, text);
  run_.eval.batch_size = 1;
  const test::ScopedThreads more(at::get_num_threads() + 1);
  EXPECT_LT(run_in(output_), 12);
  EXPECT_TRUE(test::fails_with(run, {"already exists"})) << "it is complete";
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
