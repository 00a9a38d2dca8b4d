#include <ATen/ATen.h>
#include <gtest/gtest.h>

#include <csignal>
#include <set>
#include <string>
#include <thread>
#include <vector>

#include "base/interrupt.h"
#include "cli/commands.h"
#include "data/dataset.h"
#include "device/runtime.h"
#include "eval/journal.h"
#include "formats/safetensors.h"
#include "policies/registry.h"
#include "support/support.h"

namespace sinew {
namespace {

/// `sinew record`, `eval` and `replay` on the built-in task.
class SimulationCommands : public ::testing::Test {
 protected:
  static std::string run(int (*command)(Arguments), std::vector<std::string> flags) {
    flags.emplace_back("--env.type=tabletop");
    ::testing::internal::CaptureStdout();
    try {
      EXPECT_EQ(command(flags), 0);
    } catch (...) {
      ::testing::internal::GetCapturedStdout();
      throw;
    }
    return ::testing::internal::GetCapturedStdout();
  }

  [[nodiscard]] std::string path_flag(std::string_view name, const fs::path& relative) const {
    return fmt::format("--{}={}", name, (folder_ / relative).string());
  }

  /// Saves an untrained small policy for the dataset in `data`.
  void save_new_policy(std::uint64_t seed = 1) const {
    const std::unique_ptr<Dataset> dataset = open_dataset(folder_ / "data");
    const DatasetInfo& info = dataset->info();
    const std::vector<std::string> names{kState, kAction};
    make_folder(folder_ / "policy");
    plan_policy({.type = "pi05", .size = "tiny"}, {},
                {info.features, dataset->statistics(names), info.tasks})
        ->build(PolicyUse::kTraining, seed)
        ->save(folder_ / "policy", folder_ / "policy");
  }

  test::TemporaryFolder folder_;
  test::CapturedLog log_;
};

TEST_F(SimulationCommands, ASpeedupNamedForRolloutsIsTriedAfterTheFirstStep) {
  run(record_command, {path_flag("dataset.root", "data"), "--dataset.num_episodes=1"});
  const auto train = [&](const std::string& name) {
    run(train_command,
        {path_flag("dataset.root", "data"), path_flag("output_dir", name), "--policy.type=pi05",
         "--policy.size=tiny", "--batch_size=1", "--steps=2", "--log_freq=1", "--threads=1",
         "--eval.n_episodes=1", "--env.episode_length=2", "--save_checkpoint=false",
         fmt::format("--opt.{}=true", name)});
    return read_json_lines(folder_ / name / "metrics.jsonl");
  };
  EXPECT_TRUE(test::fails_with([&] { train("skip_unused_actions"); }, {"cannot apply"}));
  EXPECT_FALSE(fs::exists(folder_ / "skip_unused_actions/metrics.jsonl"));
  const std::vector<Json> lines = train("reuse_tables");
  EXPECT_FALSE(lines.at(0).contains("pc_success"));
  EXPECT_TRUE(lines.at(1).contains("pc_success"));
  start_runtime({.threads = 1, .precision = "fp32"});
}

TEST_F(SimulationCommands, AnUndisturbedRecordingReplaysExactly) {
  run(record_command, {path_flag("dataset.root", "data"), "--dataset.num_episodes=2", "--seed=5",
                       "--action_noise=0", "--varied_starts=0", "--dataset.fps=10"});
  const std::unique_ptr<Dataset> dataset = open_dataset(folder_ / "data");
  const std::vector<std::string> names{kAction, kState, "observation.images.wrist"};
  const Batch frames =
      dataset->read(frames_of(dataset->info(), std::vector<std::int64_t>{1}), {names});
  write_safetensors(folder_ / "in", {{kAction, frames.at(kAction)}});

  EXPECT_TRUE(test::contains(
      run(replay_command,
          {path_flag("input", "in"), path_flag("output", "out"), "--seed=5", "--episode=1"}),
      {"red cube\": success"}));
  const Batch played = read_batch(folder_ / "out");
  EXPECT_EQ(played.task.front(), frames.task.front());
  for (const std::string& name : {names[1], names[2]}) {
    EXPECT_TRUE(played.at(name).slice(0, 0, -1).equal(frames.at(name))) << name;
  }
}

TEST_F(SimulationCommands, APastedLeRobotLineEvaluatesACheckpoint) {
  run(record_command, {path_flag("dataset.root", "data"), "--dataset.num_episodes=3"});
  save_new_policy();
  const std::string printed = run(
      eval_command,
      {path_flag("policy.path", "policy"), path_flag("output_dir", "eval"), "--eval.batch_size=2",
       "--eval.n_episodes=3", "--eval.use_async_envs=false", "--policy.use_amp=false",
       "--policy.device=cpu", "--policy.n_action_steps=3", "--env.max_parallel_tasks=1",
       "--env.episode_length=2", "--trust_remote_code=false", "--job_name=pasted"});
  EXPECT_TRUE(test::contains(printed, {"0 of 3 episodes", "pick up the blue cube"}));
  EXPECT_TRUE(test::contains(fmt::format("{}", log_.warnings), {"--eval.use_async_envs"}));

  const Json protocol = read_json(folder_ / "eval/eval_details.json")["protocol"];
  EXPECT_EQ(protocol["policy"]["n_action_steps"], 3);
  EXPECT_EQ(protocol["env"]["engine"], "MuJoCo 3.3.2");
  const std::string applied = dump_json(protocol["policy"]["speedups"]);
  EXPECT_TRUE(test::contains(applied, {"reuse_tables", "skip_padding"}));
  EXPECT_FALSE(test::contains(applied, {"skip_masked_cameras"}));
  EXPECT_TRUE(test::contains(read_file(folder_ / "eval/speedups.json"), {"no camera is absent"}));
  EXPECT_TRUE(fs::exists(folder_ / "eval/videos/tabletop_0/eval_episode_2.mp4"));

  EXPECT_TRUE(test::contains(
      run(record_command, {path_flag("policy.path", "policy"), path_flag("dataset.root", "own"),
                           "--dataset.num_episodes=2", "--env.episode_length=5"}),
      {"2 episodes (10 frames, 0 successful)"}));
}

TEST_F(SimulationCommands, AnInterruptedEvaluationGoesOnOnlyWithTheSameWeights) {
  run(record_command, {path_flag("dataset.root", "data"), "--dataset.num_episodes=3"});
  save_new_policy();
  const fs::path journal = folder_ / "my eval" / kEvalJournalFile;
  const std::vector<std::string> flags{path_flag("policy.path", "policy"),
                                       path_flag("output_dir", "my eval"),
                                       "--env.type=tabletop",
                                       "--env.episode_length=1",
                                       "--eval.n_episodes=100000",
                                       "--eval.max_episodes_rendered=0"};
  const auto run_beyond = [&](std::uintmax_t bytes) {
    const InterruptGuard guard;
    const std::jthread stopper([&](const std::stop_token& stop) {
      while (!stop.stop_requested() && (!fs::exists(journal) || fs::file_size(journal) <= bytes)) {
        std::this_thread::sleep_for(std::chrono::milliseconds(1));
      }
      std::raise(SIGTERM);
    });
    EXPECT_EQ(eval_command(flags), 1);
  };
  run_beyond(4000);
  EXPECT_TRUE(test::contains(log_.warnings.back(), {"To go on: sinew eval", "my eval'"}));
  const std::string earlier = read_file(journal);

  save_new_policy(2);
  EXPECT_TRUE(test::fails_with([&] { run_beyond(earlier.size()); }, {"weights", "--output_dir"}));
  save_new_policy();
  run_beyond(earlier.size());
  EXPECT_TRUE(read_file(journal).starts_with(earlier));
  std::set<Json> episodes;
  for (Json& line : read_json_lines(journal)) {
    EXPECT_TRUE(episodes.insert(line["episode"]).second) << "run twice: " << line;
  }
}

TEST_F(SimulationCommands, NothingIsOverwrittenOrGuessed) {
  write_file(folder_ / "used/notes.txt", "mine");
  const auto refused = [&](int (*command)(Arguments), const std::vector<std::string>& flags,
                           std::string_view part) {
    return test::fails_with([&] { run(command, flags); }, {part});
  };
  EXPECT_TRUE(refused(eval_command, {"--expert", path_flag("output_dir", "used")}, "--output_dir"));
  EXPECT_TRUE(refused(eval_command, {}, "--policy.path"));
  EXPECT_TRUE(refused(eval_command, {"--expert", "--policy.n_action_steps=1"}, "--policy.path"));
  EXPECT_TRUE(refused(record_command, {path_flag("dataset.root", "new"), "--dataset.fps=30"},
                      "must be 10"));
  EXPECT_TRUE(refused(eval_command, {"--expert", "--eval.recording=true"}, "sinew record"));
  EXPECT_TRUE(refused(record_command, {path_flag("dataset.root", "used")}, "--dataset.root"));
  EXPECT_TRUE(refused(record_command, {path_flag("dataset.root", "new"), "--policy.type=pi05"},
                      "--policy.path"));
  EXPECT_TRUE(refused(replay_command,
                      {path_flag("input", "used/notes.txt"), path_flag("output", "used/notes.txt")},
                      "would replace"));
  EXPECT_EQ(read_file(folder_ / "used/notes.txt"), "mine");
  EXPECT_FALSE(fs::exists(folder_ / "new"));
}

}  // namespace
}  // namespace sinew
