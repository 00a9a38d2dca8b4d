#include "data/writer.h"

#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <thread>

#include "base/random.h"
#include "data/convert.h"
#include "data/lerobot/layout.h"
#include "data/recordings.h"

namespace sinew::test {
namespace {

TEST(Writer, EpisodesReadBack) {
  const TemporaryFolder folder;
  record_toys(folder / "set", 5, toy_settings(/*with_video=*/true));
  const auto dataset = open_dataset(folder / "set");
  EXPECT_EQ(dataset->info().format, "LeRobot v3.0");
  EXPECT_EQ(dataset->info().episodes.size(), 5);
  EXPECT_EQ(dataset->info().remarks, std::vector<std::string>());
  EXPECT_EQ(dataset->info().feature(kState).names, (std::vector<std::string>{"x", "y", "z"}));
  EXPECT_TRUE(holds_toys(*dataset));
  EXPECT_TRUE(dataset->column(dataset->info().feature("index")).equal(at::arange(24)));
  EXPECT_FALSE(fs::exists(folder / "set/recording"));
  EXPECT_FALSE(fs::exists(folder / "set/meta/episodes.jsonl"));
}

TEST(Writer, TablesAndVideosMoveToNewFilesIndependently) {
  const TemporaryFolder folder;
  WriterSettings settings = toy_settings(/*with_video=*/true);
  settings.data_files_size_in_mb = 0.002;
  settings.video_files_size_in_mb = 0.002;
  record_toys(folder.path(), 7, settings);
  EXPECT_GT(lerobot::list_tables(folder / "data").size(), 2);
  EXPECT_TRUE(fs::exists(folder / "videos" / kVideoCamera / "chunk-000/file-001.mp4"));
  EXPECT_TRUE(holds_toys(*open_dataset(folder.path())));
}

TEST(Writer, StoresQuantilesOfAllFramesNotMeansOfEpisodes) {
  const TemporaryFolder folder;
  record_toys(folder.path(), 6);
  const auto dataset = open_dataset(folder.path());
  const Statistics stored = dataset->stored_statistics();
  const at::Tensor state = dataset->column(dataset->info().feature(kState)).to(at::kDouble);
  const auto of_state = [&](const char* name) { return at::tensor(stored.at(kState).at(name)); };
  EXPECT_TRUE(close(of_state("q01"), state.quantile(0.01, 0), 1e-9));
  EXPECT_TRUE(close(of_state("q90"), state.quantile(0.9, 0), 1e-9));
  EXPECT_TRUE(close(of_state("std"), state.std(0, /*unbiased=*/false), 1e-9));
  const at::Tensor pixels =
      dataset->column(dataset->info().feature(kPngCamera)).view({-1, 3}).to(at::kDouble) / 255;
  EXPECT_TRUE(close(at::tensor(stored.at(kPngCamera).at("mean")), pixels.mean(0), 1e-9));
  EXPECT_TRUE(close(at::tensor(stored.at(kPngCamera).at("q10")), pixels.quantile(0.1, 0), 1e-9));
}

TEST(Writer, ThreadsMayEncodeAtOnce) {
  const TemporaryFolder folder;
  DatasetWriter writer(folder.path(), toy_settings(/*with_video=*/true));
  std::vector<EncodedEpisode> encoded(4);
  {
    std::vector<std::jthread> threads;
    threads.reserve(encoded.size());
    for (int i = 0; i < 4; ++i) {
      threads.emplace_back([&, i] { encoded[i] = writer.encode(toy_episode(i)); });
    }
  }
  for (int i = 0; i < 4; ++i) EXPECT_EQ(writer.add(encoded[i]), i);
  writer.finish();
  EXPECT_TRUE(holds_toys(*open_dataset(folder.path())));
}

TEST(Writer, RefusesBadEpisodesAndGoesOn) {
  const TemporaryFolder folder;
  DatasetWriter writer(folder.path(), toy_settings());
  Batch nan = toy_episode(0);
  nan.tensors[kAction][2][1] = NAN;
  EXPECT_TRUE(fails_with([&] { writer.add(nan); }, {"NaN", "'action'", "frame 2"}));
  Batch narrow = toy_episode(0);
  narrow.tensors[kState] = at::zeros({4, 2});
  EXPECT_TRUE(fails_with([&] { writer.add(narrow); }, {kState, "[4, 2]", "[4, 3]"}));
  EXPECT_EQ(writer.add(toy_episode(0)), 0);
  writer.finish();
  EXPECT_TRUE(holds_toys(*open_dataset(folder.path())));
  EXPECT_TRUE(fails_with([&] { record_toys(folder.path(), 1); }, {"--dataset.root"}));
}

TEST(Writer, AnUnfinishedRecordingOpensWithoutItsTornLine) {
  const TemporaryFolder folder;
  {
    DatasetWriter writer(folder / "set", toy_settings(/*with_video=*/true));
    for (int i = 0; i < 3; ++i) writer.add(toy_episode(i));
  }
  append_to_file(folder / "set/meta/episodes.jsonl", R"({"episode_index":3,"ta)");
  const auto unfinished = open_dataset(folder / "set");
  EXPECT_EQ(unfinished->info().episodes.size(), 3);
  EXPECT_TRUE(holds_toys(*unfinished));
  convert_dataset(*unfinished, folder / "whole");
  const auto whole = open_dataset(folder / "whole");
  EXPECT_EQ(whole->info().format, "LeRobot v3.0");
  EXPECT_EQ(whole->info().frame_count(), unfinished->info().frame_count());
  EXPECT_TRUE(holds_toys(*whole));
}

/// Records in a child process that reports each finished episode with one byte, and kills it some
/// time after the `wait_for`-th. Returns how many it had reported.
std::int64_t kill_recording(const fs::path& root, std::int64_t total, std::int64_t wait_for,
                            std::chrono::microseconds delay) {
  std::array<int, 2> pipe_ends{};
  EXPECT_EQ(pipe(pipe_ends.data()), 0);
  const pid_t child = fork();
  if (child == 0) {
    DatasetWriter writer(root, toy_settings(/*with_video=*/wait_for % 2 == 0));
    for (std::int64_t i = 0; i < total; ++i) {
      writer.add(toy_episode(i));
      if (write(pipe_ends[1], "+", 1) != 1) _exit(1);
    }
    writer.finish();
    _exit(0);
  }
  ::close(pipe_ends[1]);
  std::int64_t reported = 0;
  for (char byte = 0; read(pipe_ends[0], &byte, 1) == 1;) {
    if (++reported != wait_for) continue;
    std::this_thread::sleep_for(delay);
    kill(child, SIGKILL);
  }
  waitpid(child, nullptr, 0);
  ::close(pipe_ends[0]);
  return reported;
}

TEST(Writer, KillingItLosesNoFinishedEpisode) {
  // OpenMP's threads do not survive a fork.
  const int threads = at::get_num_threads();
  at::set_num_threads(1);
  Random random(1, "kill");
  for (int trial = 0; trial < 24; ++trial) {
    const TemporaryFolder folder;
    const std::int64_t total = 5 + (trial % 2);
    const std::int64_t wait_for = trial < 12 ? 1 + random.below(total) : total;
    const std::int64_t reported = kill_recording(folder.path(), total, wait_for,
                                                 std::chrono::microseconds(random.below(8000)));
    const auto dataset = open_dataset(folder.path());
    EXPECT_GE(reported, wait_for);
    EXPECT_GE(std::ssize(dataset->info().episodes), reported);
    EXPECT_TRUE(holds_toys(*dataset));
  }
  at::set_num_threads(threads);
}

TEST(Writer, AFailedWriteKeepsTheFinishedEpisodes) {
  const TemporaryFolder folder;
  DatasetWriter writer(folder.path(), toy_settings());
  // A limit on the size of files fails writes as a full disk does.
  const auto handler = std::signal(SIGXFSZ, SIG_IGN);
  rlimit usual{};
  getrlimit(RLIMIT_FSIZE, &usual);
  const rlimit small{.rlim_cur = 10'000, .rlim_max = usual.rlim_max};
  setrlimit(RLIMIT_FSIZE, &small);
  std::int64_t finished = 0;
  const auto record = [&] {
    for (; finished < 100; ++finished) writer.add(toy_episode(finished));
  };
  const auto result = fails_with(record, {folder.path().native(), ".parquet"});
  setrlimit(RLIMIT_FSIZE, &usual);
  std::signal(SIGXFSZ, handler);

  EXPECT_TRUE(result);
  EXPECT_TRUE(fails_with([&] { writer.finish(); }, {"keeps its finished episodes"}));
  const auto dataset = open_dataset(folder.path());
  EXPECT_GT(finished, 2);
  EXPECT_GE(std::ssize(dataset->info().episodes), finished);
  EXPECT_TRUE(holds_toys(*dataset));
}

}  // namespace
}  // namespace sinew::test
