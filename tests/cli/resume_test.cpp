// One command line, given again and again as a cluster's scheduler would.

#include <algorithm>
#include <csignal>
#include <cstring>
#include <map>

#include "cli/commands.h"
#include "data/recordings.h"
#include "support/ranks.h"
#include "train/checkpoints.h"

namespace sinew::test {
namespace {

using Line = std::vector<std::string>;

class ResumeAuto : public ::testing::Test {
 protected:
  void SetUp() override { record_toys(folder_ / "data", 8); }

  [[nodiscard]] Line command(const fs::path& output, const Line& more) const {
    Line line{"train",
              fmt::format("--dataset.root={}", folder_ / "data"),
              fmt::format("--output_dir={}", folder_ / output),
              "--resume=auto",
              "--threads=1",
              "--log_freq=1",
              "--batch_size=2",
              "--feature_cache.disk_mb=0"};
    line.insert(line.end(), more.begin(), more.end());
    return line;
  }

  /// A large epsilon keeps Adam from magnifying rounding.
  [[nodiscard]] Line small(const fs::path& output, Line more) const {
    more.insert(
        more.begin(),
        {"--policy.type=pi05", "--policy.size=tiny", "--policy.image_resolution=[8,8]",
         "--use_policy_training_preset=false", "--optimizer.eps=0.01", "--scheduler.type=none"});
    return command(output, more);
  }

  static int status_of(const Line& line) {
    ::testing::internal::CaptureStdout();
    const int status = run_program(line);
    ::testing::internal::GetCapturedStdout();
    return status;
  }

  ::testing::AssertionResult stops(const Line& line, int status,
                                   std::initializer_list<std::string_view> parts) {
    log_.warnings.clear();
    if (const int actual = status_of(line); actual != status || log_.warnings.size() != 1) {
      return ::testing::AssertionFailure() << fmt::format("status {}: {}", actual, log_.warnings);
    }
    return contains(log_.warnings.back(), parts);
  }

  [[nodiscard]] std::vector<double> curve(const fs::path& output) const {
    std::vector<double> losses;
    for (const Json& row : read_json_lines(folder_ / output / "metrics.jsonl")) {
      losses.push_back(row["loss"].get<double>());
      EXPECT_EQ(row["step"], losses.size());
    }
    return losses;
  }

  /// Takes a finished run of three steps back to its second, and gives it the same line again.
  void expect_to_go_on_exactly(const Line& line, const fs::path& output) {
    ASSERT_EQ(status_of(line), 0) << fmt::format("{}", log_.warnings);
    const fs::path last = folder_ / output / "checkpoints/000003";
    const Json record = read_json(last / "checkpoint.json");
    const std::vector<double> losses = curve(output);
    fs::remove_all(last);
    ASSERT_EQ(status_of(line), 0) << fmt::format("{}", log_.warnings);
    const Json again = read_json(last / "checkpoint.json");
    EXPECT_EQ(again["attempts"].size(), 2);
    for (const auto& [name, sum] : record["files"].items()) EXPECT_EQ(again["files"][name], sum);
    EXPECT_EQ(again["measurements"], record["measurements"]);
    EXPECT_EQ(curve(output), losses);
  }

  TemporaryFolder folder_;
  CapturedLog log_;
};

TEST_F(ResumeAuto, GoesOnWithANewModelAFineTuneAndARecipe) {
  expect_to_go_on_exactly(small("new", {"--steps=3", "--save_freq=2", "--ema.decay=0.9",
                                        "--dataset.eval_split=0.2", "--best_metric=eval_loss_ema"}),
                          "new");
  const Json measured = read_json(folder_ / "new/checkpoints/best/checkpoint.json")["measurements"];
  EXPECT_NE(measured.at("eval_loss_ema"), measured.at("eval_loss"));

  expect_to_go_on_exactly(
      command("tuned", {"--steps=3", "--save_freq=2", "--policy.n_action_steps=2", "--policy.path",
                        folder_ / "new/checkpoints/last/pretrained_model_ema"}),
      "tuned");

  write_json(folder_ / "recipe.json",
             {{"resume", "auto"},
              {"output_dir", folder_ / "cooked"},
              {"dataset", {{"root", folder_ / "data"}}},
              {"policy", {{"type", "act"}, {"size", "tiny"}, {"chunk_size", 3}, {"device", "cpu"}}},
              {"steps", 3},
              {"save_freq", 2},
              {"batch_size", 2},
              {"log_freq", 1}});
  expect_to_go_on_exactly({"train", "--threads=1", "--config_path", folder_ / "recipe.json"},
                          "cooked");
}

TEST_F(ResumeAuto, WarnsOnlyIfAFlagChangesTheSamples) {
  ASSERT_EQ(status_of(small("run", {"--steps=1", "--dataset.episodes=[0,1,2]"})), 0);
  log_.warnings.clear();
  ASSERT_EQ(status_of(small("run", {"--steps=2", "--dataset.episodes=[0,1,2]"})), 0);
  EXPECT_EQ(log_.warnings, std::vector<std::string>());
  EXPECT_TRUE(stops(small("run", {"--steps=3", "--dataset.episodes=[0,1]"}), 0,
                    {"other samples", "(--dataset.episodes changed)", "--policy.path="}));
}

TEST_F(ResumeAuto, GoesOnWithAMixtureHoweverItWasSpelled) {
  record_toys(folder_ / "more", 4);
  const Json listed = Json::array({"data", "more"});
  const Json entries{{{"root", "data"}}, {{"root", "more"}}};
  const Json places{{{"root", folder_ / "data"}}, {{"root", folder_ / "more"}}};
  const std::map<std::string, Json> spellings{
      {"names", {{"root", folder_ / ""}, {"repo_id", listed}, {"weights", {1, 3}}}},
      {"relative", {{"root", folder_ / ""}, {"mixture", entries}}},
      {"episodes", {{"episodes", {1}}, {"mixture", places}}}};
  for (const auto& [name, dataset] : spellings) {
    SCOPED_TRACE(name);
    write_json(folder_ / "recipe.json", {{"dataset", dataset}});
    Line line =
        small(name, {"--steps=3", "--save_freq=2", "--config_path", folder_ / "recipe.json"});
    std::erase_if(line, [](const std::string& word) { return word.starts_with("--dataset."); });
    expect_to_go_on_exactly(line, name);
  }
}

// Before there were ranks, a run had no lock, a checkpoint no record, and its options fewer keys.
TEST_F(ResumeAuto, GoesOnExactlyWithARunOfTheFirstLayoutAndKeepsItsCheckpoints) {
  ASSERT_EQ(status_of(small("straight", {"--steps=3", "--save_freq=1"})), 0);
  const fs::path old = folder_ / "old/checkpoints/000001";
  make_folder(old);
  fs::copy(folder_ / "straight/checkpoints/000001", old, fs::copy_options::recursive);
  fs::remove(old / "checkpoint.json");
  replace_symlink(old.parent_path() / "last", old.filename());
  write_json(old / "training_state/training_step.json",
             {{"version", 1}, {"step", 1}, {"samples", 2}});
  fs::copy(fixture("first_train_config.json"), old / "pretrained_model/sinew_train_config.json",
           fs::copy_options::overwrite_existing);
  Json lerobot = read_json(old / "pretrained_model/train_config.json");
  lerobot.erase("peft");
  write_json(old / "pretrained_model/train_config.json", lerobot);

  ASSERT_EQ(status_of({"train", "--resume=true", "--output_dir", folder_ / "old", "--keep_last=1"}),
            0)
      << fmt::format("{}", log_.warnings);
  for (const char* file : {"checkpoints/last/pretrained_model/model.safetensors",
                           "checkpoints/last/training_state/optimizer_state.safetensors"}) {
    EXPECT_TRUE(read_file(folder_ / "old" / file) == read_file(folder_ / "straight" / file));
  }
  EXPECT_TRUE(fs::exists(old));
  EXPECT_FALSE(fs::exists(old.parent_path() / "000002"));
}

TEST_F(ResumeAuto, LeavesAFinishedRunAloneAndGoesOnForMoreSteps) {
  ASSERT_EQ(status_of(small("run", {"--steps=2"})), 0);
  const auto written = [&] { return fs::last_write_time(folder_ / "run/metrics.jsonl"); };
  const auto before = written();
  const fs::path moments = "run/checkpoints/000002/training_state/optimizer_state.safetensors";
  fs::rename(folder_ / moments, folder_ / "aside");
  ASSERT_EQ(status_of(small("run", {"--steps=2"})), 0);
  EXPECT_EQ(written(), before);
  EXPECT_TRUE(stops(small("run", {"--steps=3"}), 1, {"optimizer_state.safetensors is missing"}));
  write_file(folder_ / moments, std::string(fs::file_size(folder_ / "aside"), 0));
  EXPECT_TRUE(stops(small("run", {"--steps=3"}), 1, {"optimizer_state.safetensors is damaged"}));
  EXPECT_EQ(written(), before);
  fs::rename(folder_ / "aside", folder_ / moments);
  EXPECT_TRUE(stops(small("run", {"--steps=3", "--policy.type=act"}), 2, {"a run of pi05"}));
  ASSERT_EQ(status_of({"train", "--resume", "--output_dir", folder_ / "run", "--steps=3"}), 0);
  EXPECT_EQ(curve("run").size(), 3);
}

TEST_F(ResumeAuto, StartsAgainAfterAnEarlyKillButNeverInAnothersFolder) {
  write_file(folder_ / "mine/metrics.jsonl", "mine");
  EXPECT_TRUE(stops(small("mine", {}), 1, {"already exists"}));
  EXPECT_EQ(read_file(folder_ / "mine/metrics.jsonl"), "mine");
  {
    const RunLock other_job(folder_ / "run");
    write_file(folder_ / "run/metrics.jsonl", "{\"step\": 1, \"loss\": 9}\n{\"step\": 2, \"lo");
    write_file(folder_ / "run/checkpoints/.000002.7-0.tmp/half", "");
    EXPECT_TRUE(stops(small("run", {}), 1, {"Another job is training"}));
    EXPECT_TRUE(fs::exists(folder_ / "run/checkpoints/.000002.7-0.tmp"));
  }
  EXPECT_TRUE(stops(small("run", {"--resume=false"}), 1, {"already exists"}));
  ASSERT_EQ(status_of(small("run", {"--steps=1"})), 0);
  ASSERT_EQ(curve("run").size(), 1);
  EXPECT_NE(curve("run").front(), 9);
  EXPECT_FALSE(fs::exists(folder_ / "run/checkpoints/.000002.7-0.tmp"));

  fs::remove_all(folder_ / "run/checkpoints");
  replace_symlink(folder_ / "run/checkpoints", folder_ / "unmounted");
  EXPECT_TRUE(stops(small("run", {"--steps=2"}), 1, {"checkpoints", "broken symbolic link"}));
  EXPECT_EQ(curve("run").size(), 1);
}

TEST_F(ResumeAuto, MistakesStopBeforeAnythingIsWritten) {
  EXPECT_TRUE(stops(small("run", {"--resume=maybe"}), 2, {"true, false or auto"}));
  EXPECT_TRUE(stops({"train", "--resume=auto"}, 2, {"--output_dir"}));
  EXPECT_TRUE(stops(small("run", {"--save_checkpoint=false"}), 2, {"needs checkpoints"}));
  EXPECT_TRUE(stops(small("run", {"--best_metric=pc_success"}), 2, {"measures nothing"}));
  EXPECT_TRUE(stops(small("run", {"--ema.decay=0.9", "--ema.max_decay=0.5"}), 2, {"a constant"}));
  EXPECT_FALSE(fs::exists(folder_ / "run"));
}

TEST_F(ResumeAuto, AKilledRankCostsOnlyTheStepsSinceTheLastCheckpoint) {
  Program job(small("run", {"--save_freq=2", "--keep_last=1", "--nproc=2", "--parallel=fsdp"}));
  const std::string log = job.wait_for_log("checkpoints/000004");
  const std::size_t process = log.find("process ", log.find("rank 1:")) + std::strlen("process ");
  ASSERT_EQ(kill(std::stoi(log.substr(process)), SIGKILL), 0);
  ASSERT_NE(job.wait().status, 0);
  const std::int64_t saved = CheckpointRecord::read(last_checkpoint(folder_ / "run"))->step;
  ASSERT_GE(saved, 4);
  // The checkpoint before the one that is being written is always complete.
  EXPECT_LE(std::ssize(curve("run")) - saved, 4);

  const std::string steps = fmt::format("--steps={}", saved + 2);
  const Finished restart = run_sinew(
      small("run", {"--save_freq=2", "--keep_last=1", "--nproc=3", "--parallel=fsdp", steps}));
  ASSERT_EQ(restart.status, 0) << restart.err;
  EXPECT_TRUE(contains(restart.err, {fmt::format("Resuming after step {}", saved)}));
  EXPECT_EQ(std::distance(fs::directory_iterator(folder_ / "run/checkpoints"), {}), 2);
  ASSERT_EQ(status_of(small("straight", {steps, "--batch_size=4"})), 0);
  EXPECT_TRUE(close(at::tensor(curve("run")), at::tensor(curve("straight")), 0, 1e-4));
}

}  // namespace
}  // namespace sinew::test
