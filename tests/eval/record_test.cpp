#include "eval/record.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <csignal>
#include <numeric>

#include "base/interrupt.h"
#include "data/dataset.h"
#include "eval/counting.h"
#include "support/support.h"

namespace sinew {
namespace {

Batch every_frame(const fs::path& root) {
  const std::unique_ptr<Dataset> dataset = open_dataset(root);
  std::vector<std::int64_t> frames(dataset->info().frame_count());
  std::iota(frames.begin(), frames.end(), 0);
  return dataset->read(frames, {.features = feature_names(dataset->info().features)});
}

class RecordTest : public ::testing::Test {
 protected:
  test::Counting simulator_;
  test::TemporaryFolder folder_;
  RecordOptions options_{.dataset = {.root = folder_ / "data", .num_episodes = 40}, .seed = 0};
};

TEST_F(RecordTest, StoresTheCleanActionAndExecutesANoisyOne) {
  options_.action_noise = 0.5;
  const Recording recording = record(simulator_, nullptr, options_);
  const Batch frames = every_frame(options_.dataset.root);
  EXPECT_EQ(recording.frames, frames.size());
  EXPECT_EQ(frames.size(), 8 * (2 + 3 + 4 + 5 + 5));
  EXPECT_EQ(frames.task[2], "count <b>again</b>");
  EXPECT_EQ(frames.at("next.success").sum().item<int>(), recording.score.successes);

  const at::Tensor steps = frames.at("frame_index").to(at::kFloat);
  EXPECT_TRUE(frames.at(kState).flatten().equal(steps));
  EXPECT_TRUE(frames.at(test::kCountingCamera).amax({1, 2, 3}).equal(40 * steps));
  EXPECT_TRUE(frames.at(kAction).flatten().equal(steps + 1));
  EXPECT_NEAR((frames.at("next.reward") - steps).std().item<double>(), 0.5, 0.1);
}

TEST_F(RecordTest, APolicyIsRecordedUndisturbed) {
  simulator_.on_reset = [](const EpisodeStart& start) { EXPECT_FALSE(start.varied); };
  test::CountingPolicy policy;
  policy.noise = 1;
  record(simulator_, &policy, options_);
  const Batch frames = every_frame(options_.dataset.root);
  EXPECT_TRUE(frames.at(kAction).flatten().equal(frames.at("next.reward")));
  EXPECT_FALSE(frames.at(kAction).equal(frames.at(kState) + 1));
}

TEST_F(RecordTest, TheShareOfVariedStartsIsAsAsked) {
  std::atomic<int> varied = 0;
  simulator_.on_reset = [&](const EpisodeStart& start) { varied += start.varied ? 1 : 0; };
  options_.varied_starts = 0.25;
  record(simulator_, nullptr, options_);
  EXPECT_NEAR(varied, 10, 6);
}

TEST_F(RecordTest, TheExpertIsDisturbedAsItsSimulatorSays) {
  std::atomic<int> varied = 0;
  simulator_.on_reset = [&](const EpisodeStart& start) { varied += start.varied ? 1 : 0; };
  simulator_.declared.expert_varied_starts = 1;
  simulator_.declared.expert_action_noise = 2;
  record(simulator_, nullptr, options_);
  const Batch frames = every_frame(options_.dataset.root);
  EXPECT_EQ(varied, 40);
  EXPECT_NEAR(
      (frames.at("next.reward").flatten() - frames.at(kAction).flatten()).std().item<double>(), 2,
      0.4);
}

TEST_F(RecordTest, FailuresAreReplacedUntilEachTaskHasItsShare) {
  const test::CapturedLog log;
  const test::ScopedThreads one(1);
  simulator_.declared.tasks = {{"near", 0, 9}, {"near", 1, 9}};
  std::vector<std::size_t> tasks;
  simulator_.on_reset = [&](const EpisodeStart& start) { tasks.push_back(start.task); };
  simulator_.on_step = [](std::int64_t seed, auto, StepResult& step) {
    if (seed == 4) step.fault = "it diverged";
  };
  options_.dataset.num_episodes = 7;
  options_.only_successful = true;
  // Seeds 0, 3, 4 and 6 fail: the first task keeps 1, 2, 5 and 7, and the second 1, 2 and 5.
  const Recording recording = record(simulator_, nullptr, options_);
  EXPECT_EQ(recording.left_out, 7);
  EXPECT_EQ(tasks, (std::vector<std::size_t>{0, 0, 0, 0, 1, 1, 1, 0, 0, 1, 0, 1, 0, 1}));
  const Batch frames = every_frame(options_.dataset.root);
  EXPECT_EQ(frames.at("next.success").sum().item<int>(), 7);
  EXPECT_EQ(frames.size(), (3 + 4 + 2 + 4) + (4 + 5 + 3));
}

TEST_F(RecordTest, AHopelessTaskIsGivenUp) {
  const test::CapturedLog log;
  simulator_.declared.tasks[0].max_steps = 1;
  options_.only_successful = true;
  options_.dataset.num_episodes = 5;
  EXPECT_TRUE(test::fails_with([&] { record(simulator_, nullptr, options_); }, {"no dataset"}));
  EXPECT_TRUE(test::contains(log.warnings.at(0), {"near_0 was given up", "20 episodes"}));
}

TEST_F(RecordTest, FilesDoNotDependOnThreads) {
  for (const int threads : {1, 3}) {
    const test::ScopedThreads scope(threads);
    options_.action_noise = 0.25;
    options_.dataset.root = folder_ / std::to_string(threads);
    record(simulator_, nullptr, options_);
  }
  int compared = 0;
  for (const fs::directory_entry& file : fs::recursive_directory_iterator(folder_ / "1")) {
    if (!file.is_regular_file()) continue;
    const fs::path twin = folder_ / "3" / fs::relative(file, folder_ / "1");
    EXPECT_TRUE(read_file(file) == read_file(twin)) << twin;
    ++compared;
  }
  EXPECT_GE(compared, 5);
}

TEST_F(RecordTest, ASignalLeavesAShorterCompleteDataset) {
  const test::ScopedThreads one(1);
  const InterruptGuard guard;
  simulator_.on_reset = [](const EpisodeStart& start) {
    if (start.episode == 7) std::raise(SIGTERM);
  };
  EXPECT_TRUE(record(simulator_, nullptr, options_).interrupted);
  EXPECT_EQ(open_dataset(options_.dataset.root)->info().episodes.size(), 7);
  EXPECT_TRUE(fs::exists(options_.dataset.root / "meta/stats.json"));
}

TEST_F(RecordTest, WarnsWhenItUsesTheSeedsOfEvaluation) {
  const test::CapturedLog log;
  options_.seed = 961;
  record(simulator_, nullptr, options_);
  ASSERT_EQ(log.warnings.size(), 1);
  EXPECT_TRUE(test::contains(log.warnings[0], {"961 to 1000", "--seed=1001"}));
}

TEST_F(RecordTest, WarnsWhenItUsesTheStoredStartsOfEvaluation) {
  const test::CapturedLog log;
  for (const bool stored : {false, true}) {
    simulator_.declared.protocol["init_states"] = stored;
    options_.dataset.root = folder_ / (stored ? "stored" : "new");
    record(simulator_, nullptr, options_);
    ASSERT_EQ(log.warnings.size(), stored ? 1 : 0);
  }
  EXPECT_TRUE(test::contains(log.warnings[0], {"--env.init_states=false"}));
}

TEST_F(RecordTest, NoMoreEpisodesAreInProgressThanFitTheMemory) {
  const test::CapturedLog log;
  const test::ScopedThreads threads(3);
  constexpr std::int64_t kEpisodeBytes = std::int64_t{5} * 8 * 8 * 3;
  options_.memory_bytes = 3 * kEpisodeBytes - 1;
  const auto largest_batch = [&](const char* root) {
    test::CountingPolicy policy;
    options_.dataset.root = folder_ / root;
    EXPECT_EQ(record(simulator_, &policy, options_).score.n_episodes, 40);
    return std::ranges::max(policy.batch_sizes);
  };
  EXPECT_EQ(largest_batch("chosen"), 2);
  EXPECT_TRUE(log.warnings.empty());
  options_.batch_size = 4;
  EXPECT_EQ(largest_batch("given"), 4);
  ASSERT_EQ(log.warnings.size(), 1);
  EXPECT_TRUE(test::contains(log.warnings[0], {"4 episodes at once", "--batch_size"}));

  options_.memory_bytes = kEpisodeBytes;
  options_.dataset.root = folder_ / "expert";
  simulator_.on_reset = [&](const EpisodeStart&) { EXPECT_EQ(simulator_.live_envs, 1); };
  EXPECT_EQ(record(simulator_, nullptr, options_).score.n_episodes, 40);
}

}  // namespace
}  // namespace sinew
