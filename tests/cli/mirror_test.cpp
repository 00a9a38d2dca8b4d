// Runs whose disk is lost, and whose bucket misbehaves.

#include <algorithm>
#include <atomic>
#include <chrono>
#include <csignal>
#include <ranges>
#include <set>
#include <thread>

#include "base/json.h"
#include "cli/commands.h"
#include "data/recordings.h"
#include "support/ranks.h"
#include "support/s3.h"

namespace sinew::test {
namespace {

using Words = std::vector<std::string>;

bool is_put_of(const ProxiedRequest& request, std::string_view part) {
  return request.method == "PUT" && request.target.find(part) != std::string::npos;
}

class Mirroring : public ::testing::Test {
 protected:
  [[nodiscard]] Words ppo(const fs::path& output, const Words& more) const {
    Words line{"train", "--algorithm=ppo", "--env.type=hover", "--threads=1", "--log_freq=1",
               "--ppo.num_envs=16", "--save_freq=2", "--ppo.num_steps_per_env=8",
               "--ppo.num_learning_epochs=1", "--ppo.num_mini_batches=1",
               // The default depends on --steps, which the tests raise.
               "--ppo.schedule=adaptive"};
    if (!output.empty()) line.push_back(fmt::format("--output_dir={}", folder_ / output));
    line.insert(line.end(), more.begin(), more.end());
    return line;
  }

  [[nodiscard]] Words mirrored(const fs::path& output, Words more) const {
    more.insert(more.begin(), {"--remote.url=" + bucket_.url("run1"), "--resume=auto"});
    return ppo(output, more);
  }

  int status_of(const Words& line) {
    log_.warnings.clear();
    ::testing::internal::CaptureStdout();
    const int status = run_program(line);
    ::testing::internal::GetCapturedStdout();
    return status;
  }

  [[nodiscard]] std::string warnings() const {
    return fmt::to_string(fmt::join(log_.warnings, "\n"));
  }

  [[nodiscard]] std::string object(const std::string& key) const {
    return bucket_.store().get_text(key).value_or("no such object");
  }

  /// The steps' folders that have any object whose key ends so.
  [[nodiscard]] std::set<int> steps_in_bucket(std::string_view end = "") const {
    const std::string prefix = "run1/checkpoints/";
    std::set<int> steps;
    for (const std::string& key : bucket_.keys(prefix + "0")) {
      if (key.ends_with(end)) steps.insert(std::stoi(key.substr(prefix.size())));
    }
    return steps;
  }

  [[nodiscard]] std::string weights(const fs::path& output) const {
    return read_file(folder_ / output / "checkpoints/last/pretrained_model/model.safetensors");
  }

  [[nodiscard]] Json curve(const fs::path& output) const {
    Json points;
    for (const Json& row : read_json_lines(folder_ / output / "metrics.jsonl")) {
      points.push_back({row["step"], row["loss"]});
    }
    return points;
  }

  void expect_unbroken(const fs::path& output, int steps, Words more = {}) {
    more.push_back(fmt::format("--steps={}", steps));
    ASSERT_EQ(run_sinew(ppo("unbroken", more)).status, 0);
    EXPECT_TRUE(weights(output) == weights("unbroken"));
    EXPECT_EQ(curve(output), curve("unbroken"));
  }

  static bool eventually(const std::function<bool()>& condition) {
    for (int i = 0; i < 6000 && !condition(); ++i) {
      std::this_thread::sleep_for(std::chrono::milliseconds(10));
    }
    return condition();
  }

  TestBucket bucket_;
  TemporaryFolder folder_;
  CapturedLog log_;
};

TEST_F(Mirroring, AnEmptyDiskGoesOnAfterAKillInMidUpload) {
  ASSERT_EQ(status_of(mirrored("run", {"--steps=2"})), 0) << warnings();
  std::atomic<bool> is_stuck = false;
  bucket_.set_faults([&](const ProxiedRequest& request) {
    if (!is_put_of(request, "optimizer_state")) return Fault();
    is_stuck = true;
    return Fault{Fault::Kind::kStall};
  });
  {
    const Program killed(mirrored("run", {"--steps=4", "--keep_last=1"}));
    ASSERT_TRUE(eventually([&] { return is_stuck && steps_in_bucket().contains(4); }));
  }
  bucket_.set_faults({});
  EXPECT_EQ(steps_in_bucket("checkpoint.json"), std::set{2});
  fs::remove_all(folder_ / "run");

  ASSERT_EQ(status_of(mirrored("run", {"--steps=7", "--save_freq=5", "--keep_last=1"})), 0);
  EXPECT_TRUE(contains(warnings(), {"Passing over", "000004", "incomplete"}));
  EXPECT_EQ(steps_in_bucket(), std::set{7});
  expect_unbroken("run", 7);
  EXPECT_EQ(object("run1/metrics.jsonl"), read_file(folder_ / "run/metrics.jsonl"));
  const std::string log = object("run1/logs/rank-0.0001.log");
  EXPECT_EQ(log, read_file(folder_ / "run/logs/rank-0.0001.log"));
  EXPECT_TRUE(contains(log, {"step:1 ", "step:7 "}));
}

TEST_F(Mirroring, ImitationGoesOnWithItsBestCheckpoint) {
  record_toys(folder_ / "data", 8);
  const auto line = [&](const char* output, const Words& more) {
    Words words{"train",
                fmt::format("--dataset.root={}", folder_ / "data"),
                fmt::format("--output_dir={}", folder_ / output),
                "--policy.type=pi05",
                "--policy.size=tiny",
                "--policy.image_resolution=[8,8]",
                "--use_policy_training_preset=false",
                "--optimizer.eps=0.01",
                "--scheduler.type=none",
                "--feature_cache.disk_mb=0",
                "--threads=1",
                "--log_freq=1",
                "--batch_size=2",
                "--save_freq=1",
                "--keep_last=1",
                "--dataset.eval_split=0.2",
                "--resume=auto"};
    words.insert(words.end(), more.begin(), more.end());
    return words;
  };
  const std::string remote = "--remote.url=" + bucket_.url("run1");
  ASSERT_EQ(status_of(line("run", {remote, "--steps=1"})), 0) << warnings();
  // No later step can be better than this.
  const fs::path record = folder_ / "run/checkpoints/000001/checkpoint.json";
  Json edited = read_json(record);
  edited["measurements"]["eval_loss"] = 0;
  write_json(record, edited);
  ASSERT_EQ(status_of(line("run", {remote, "--steps=2"})), 0) << warnings();
  fs::remove_all(folder_ / "run");

  ASSERT_EQ(status_of(line("run", {remote, "--steps=4"})), 0) << warnings();
  EXPECT_EQ(fs::read_symlink(folder_ / "run/checkpoints/best"), "000001");
  EXPECT_EQ(steps_in_bucket(), (std::set{1, 4}));
  EXPECT_EQ(parse_json(object("run1/checkpoints/links.json"), ""),
            (Json{{"version", 1}, {"best", "000001"}, {"last", "000004"}}));
  ASSERT_EQ(status_of(line("unbroken", {"--steps=4"})), 0);
  EXPECT_TRUE(weights("run") == weights("unbroken"));
  EXPECT_EQ(curve("run"), curve("unbroken"));
}

TEST_F(Mirroring, MarkersGoLastAndLeaveFirstAndNothingElseIsDeleted) {
  ASSERT_EQ(status_of(mirrored("run", {"--steps=2", "--keep_last=1"})), 0) << warnings();
  const Words others{"run1/checkpoints/000002/notes.txt", "run1/notes.txt", "run1.txt",
                     "run10/checkpoints/000002/checkpoint.json"};
  for (const std::string& key : others) bucket_.store().put_text(key, key);
  const std::size_t earlier = bucket_.requests().size();
  ASSERT_EQ(status_of(mirrored("run", {"--steps=4", "--keep_last=1"})), 0) << warnings();

  Words changes;
  for (const ProxiedRequest& request : bucket_.requests() | std::views::drop(earlier)) {
    const std::size_t at = request.target.find("/checkpoints/0");
    if (at == std::string::npos || (request.method != "PUT" && request.method != "DELETE"))
      continue;
    changes.push_back(request.method + request.target.substr(at));
  }
  const auto marker = std::ranges::find(changes, "PUT/checkpoints/000004/checkpoint.json");
  ASSERT_GT(changes.end() - marker, 2) << fmt::format("{}", changes);
  EXPECT_EQ(marker[1], "DELETE/checkpoints/000002/checkpoint.json");
  for (auto change = changes.begin(); change != changes.end(); ++change) {
    EXPECT_TRUE(change->starts_with(change <= marker ? "PUT/checkpoints/000004/"
                                                     : "DELETE/checkpoints/000002/"))
        << *change;
  }
  for (const std::string& key : others) EXPECT_EQ(object(key), key);
  EXPECT_EQ(bucket_.keys("run1/checkpoints/000002/").size(), 1);
}

TEST_F(Mirroring, TheUsersFilesGoUpOnceAndTheBucketKeepsItsOwnNumber) {
  ASSERT_EQ(status_of(ppo("run", {"--steps=6"})), 0);
  write_file(folder_ / "run/my notes/笔记 1.txt", "one");
  write_file(folder_ / "run/.draft.1-2.tmp", "half");
  write_file(folder_ / "private.txt", "mine");
  fs::create_symlink(folder_ / "private.txt", folder_ / "run/link");
  const Words line = mirrored("run", {"--steps=6", "--remote.keep_last=2"});
  ASSERT_EQ(status_of(line), 0) << warnings();
  EXPECT_TRUE(contains(warnings(), {"run/link", "not mirrored"}));
  EXPECT_EQ(steps_in_bucket(), (std::set{4, 6}));
  EXPECT_TRUE(fs::exists(folder_ / "run/checkpoints/000002"));
  EXPECT_EQ(object("run1/my notes/笔记 1.txt"), "one");
  for (const char* start :
       {"run1/link", "run1/.draft", "run1/.sinew-run", "run1/checkpoints/last"}) {
    EXPECT_EQ(bucket_.keys(start), Words());
  }

  write_file(folder_ / "run/my notes/笔记 1.txt", "two");
  const std::size_t earlier = bucket_.requests().size();
  ASSERT_EQ(status_of(line), 0) << warnings();
  EXPECT_EQ(object("run1/my notes/笔记 1.txt"), "two");
  for (const ProxiedRequest& request : bucket_.requests() | std::views::drop(earlier)) {
    EXPECT_FALSE(is_put_of(request, "/checkpoints/0") || is_put_of(request, "metrics"))
        << request.target;
  }
}

TEST_F(Mirroring, ACheckpointThatIsDeletedWhileItGoesUpStillArrives) {
  std::atomic<bool> has_waited = false;
  std::string first;
  bucket_.set_faults([&](const ProxiedRequest& request) {
    if (is_put_of(request, "/checkpoints/0") && first.empty()) {
      first = request.target.substr(request.target.find("checkpoints/"), 18);
      has_waited = eventually([&] { return !fs::exists(folder_ / "run" / first); });
    }
    return Fault();
  });
  const Program running(
      mirrored("run", {"--steps=999999", "--keep_last=1", "--remote.keep_last=0"}));
  ASSERT_TRUE(eventually([&] { return has_waited.load(); }));
  EXPECT_TRUE(eventually(
      [&] { return bucket_.store().head("run1/" + first + "/checkpoint.json").has_value(); }));
  EXPECT_TRUE(
      bucket_.store().head("run1/" + first + "/training_state/optimizer_state.safetensors"));
  bucket_.set_faults({});
}

TEST_F(Mirroring, CheckpointsArriveThoughEachIsGoneWithinOneRequest) {
  bucket_.set_faults([&](const ProxiedRequest& request) {
    if (request.target.find(".sinew-mirror.json") == std::string::npos) return Fault();
    std::error_code error;
    const fs::path last = fs::canonical(folder_ / "run/checkpoints/last", error);
    EXPECT_TRUE(error || eventually([&] { return !fs::exists(last); }));
    return Fault();
  });
  const Program running(
      mirrored("run", {"--steps=999999", "--keep_last=1", "--remote.keep_last=0"}));
  EXPECT_TRUE(eventually([&] { return steps_in_bucket("checkpoint.json").size() >= 2; }));
  bucket_.set_faults({});
}

TEST_F(Mirroring, ADiskThatIsBehindCatchesUpAndADamagedCheckpointIsPassedOver) {
  ASSERT_EQ(status_of(mirrored("behind", {"--steps=2"})), 0) << warnings();
  ASSERT_EQ(status_of(mirrored("ahead", {"--steps=6"})), 0) << warnings();
  const std::string key = "run1/checkpoints/000006/pretrained_model/model.safetensors";
  std::string damaged = object(key);
  damaged.back() ^= 1;
  bucket_.store().put_text(key, damaged);

  ASSERT_EQ(status_of(mirrored("behind", {"--steps=6"})), 0) << warnings();
  EXPECT_TRUE(contains(warnings(), {"Passing over", "000006", "damaged"}));
  EXPECT_TRUE(contains(fmt::format("{}", log_.infos), {"Resuming after step 4"}));
  EXPECT_EQ(curve("behind"), curve("ahead"));
  EXPECT_TRUE(object(key) == weights("ahead"));

  for (const int step : {2, 4, 6}) {
    bucket_.store().remove(
        fmt::format("run1/checkpoints/00000{}/pretrained_model/config.json", step));
  }
  EXPECT_EQ(status_of(mirrored("new", {"--steps=6"})), 1);
  EXPECT_TRUE(contains(warnings(), {"config.json is missing", "No checkpoint in"}));
}

TEST_F(Mirroring, AnEarlierCheckpointInTheBucketCanBeNamedAndAbandonsTheLaterOnes) {
  ASSERT_EQ(status_of(mirrored("run", {"--steps=2"})), 0) << warnings();
  ASSERT_EQ(status_of(mirrored("run", {"--steps=6"})), 0) << warnings();
  const std::string config = "run1/checkpoints/000002/pretrained_model/train_config.json";
  ASSERT_EQ(
      status_of({"train", "--resume=true", "--config_path=" + bucket_.url(config), "--steps=3",
                 "--remote.url=" + bucket_.url("run1"), "--output_dir", folder_ / "back"}),
      0)
      << warnings();
  ASSERT_EQ(status_of(mirrored("again", {"--steps=3"})), 0) << warnings();
  EXPECT_EQ(fs::read_symlink(folder_ / "again/checkpoints/last"), "000003");
}

TEST_F(Mirroring, AnotherRunsPlaceIsRefused) {
  ASSERT_EQ(status_of(mirrored("first", {"--steps=2"})), 0) << warnings();
  const Words keys = bucket_.keys();
  EXPECT_EQ(status_of(mirrored("second", {"--steps=2", "--resume=false"})), 1);
  EXPECT_TRUE(contains(warnings(), {"already holds a run", "--resume=auto"}));
  ASSERT_EQ(status_of(ppo("second", {"--steps=2", "--seed=5"})), 0);
  EXPECT_EQ(status_of(mirrored("second", {"--steps=4"})), 1);
  EXPECT_TRUE(contains(warnings(), {"another run"}));
  EXPECT_EQ(bucket_.keys(), keys);

  EXPECT_EQ(status_of(ppo("first", {"--steps=3", "--resume=true"})), 0);
  EXPECT_TRUE(contains(warnings(), {"no longer mirrored", bucket_.url("run1")}));
  EXPECT_EQ(bucket_.keys(), keys);
}

TEST_F(Mirroring, ARunThatHasLostItsOnlyMarkerDoesNotStartAgain) {
  ASSERT_EQ(status_of(mirrored("run", {"--steps=2"})), 0) << warnings();
  bucket_.store().remove("run1/checkpoints/000002/checkpoint.json");
  EXPECT_EQ(status_of(mirrored("new", {"--steps=4"})), 1);
  EXPECT_TRUE(contains(warnings(), {"No checkpoint in"}));
  EXPECT_EQ(object("run1/metrics.jsonl"), read_file(folder_ / "run/metrics.jsonl"));
}

TEST_F(Mirroring, AnotherProgramsMetricsAreNotReplaced) {
  bucket_.store().put_text("run1/metrics.jsonl", "theirs");
  EXPECT_EQ(status_of(mirrored("run", {"--steps=2"})), 1);
  EXPECT_TRUE(contains(warnings(), {"already holds a run"}));
  EXPECT_EQ(object("run1/metrics.jsonl"), "theirs");
}

TEST_F(Mirroring, AJobThatWasReplacedStopsWriting) {
  Program earlier(mirrored("earlier", {"--steps=999999", "--save_freq=999999"}));
  earlier.wait_for_log("step:1 ");
  ASSERT_EQ(status_of(mirrored("later", {"--steps=2"})), 0) << warnings();
  kill(earlier.pid(), SIGTERM);
  const Finished end = earlier.wait();
  EXPECT_EQ(end.status, 1);
  EXPECT_TRUE(contains(end.err, {"Another job has started to mirror", "in a new place"}));
  EXPECT_EQ(steps_in_bucket(), std::set{2});
}

TEST_F(Mirroring, ABucketThatCannotBeUsedStopsTheCommandFirst) {
  const auto expect_refusal = [&](const Words& more, int status, std::string_view part) {
    EXPECT_EQ(status_of(mirrored("run", more)), status);
    EXPECT_TRUE(contains(warnings(), {part}));
    EXPECT_FALSE(fs::exists(folder_ / "run"));
  };
  expect_refusal({"--remote.url=s3://no-such-bucket/run"}, 1, "no-such-bucket");
  expect_refusal({"--remote.url=s3://me:hunter2hunter2@bucket/run"}, 2, "--remote.url");
  EXPECT_EQ(warnings().find("hunter2"), std::string::npos);
  expect_refusal({"--remote.ranks=[1]"}, 2, "names rank 1");
  bucket_.set_away(true);
  expect_refusal({"--remote.retry_s=0"}, 1, bucket_.name());
}

TEST_F(Mirroring, FaultsAndAnOutageAreSurvivedAndSigtermSendsTheNewestCheckpoint) {
  Program running(mirrored("run", {"--steps=999999", "--keep_last=1", "--remote.interval_s=0.1",
                                   "--save_freq=50", "--remote.retry_s=0.3"}));
  running.wait_for_log("Mirrored ");
  bucket_.set_away(true);
  running.wait_for_log("Cannot mirror");
  const std::vector<Fault> faults{Fault::reply(500, "InternalError"),
                                  Fault::reply(503, "SlowDown"),
                                  {Fault::Kind::kCutRequest},
                                  {Fault::Kind::kCutReply}};
  bucket_.set_faults([faults, count = std::size_t{0}](const ProxiedRequest& /*request*/) mutable {
    ++count;
    return count % 5 == 0 && count <= 40 ? faults[count / 5 % faults.size()] : Fault();
  });
  bucket_.set_away(false);
  running.wait_for_log("works again");
  kill(running.pid(), SIGTERM);
  const Finished end = running.wait();
  EXPECT_EQ(end.status, 0) << end.err;
  EXPECT_EQ(end.err.find("Cannot mirror"), end.err.rfind("Cannot mirror"));
  const std::string last = fs::read_symlink(folder_ / "run/checkpoints/last");
  EXPECT_EQ(steps_in_bucket(), std::set{std::stoi(last)});
  EXPECT_TRUE(object("run1/checkpoints/" + last + "/pretrained_model/model.safetensors") ==
              weights("run"));
}

TEST_F(Mirroring, AFailedFinalSyncNamesTheCommandThatFinishesIt) {
  bucket_.set_faults([](const ProxiedRequest& request) {
    return is_put_of(request, "optimizer_state") ? Fault::reply(503, "SlowDown") : Fault();
  });
  EXPECT_EQ(status_of(mirrored("run", {"--steps=4", "--remote.final_wait_s=0.5"})), 1);
  const Words by_hand{"sync", folder_ / "run", bucket_.url("run1")};
  EXPECT_TRUE(
      contains(warnings(), {"final sync", fmt::format("sinew {}", fmt::join(by_hand, " "))}));
  EXPECT_EQ(steps_in_bucket("checkpoint.json"), std::set<int>());

  bucket_.set_faults({});
  ASSERT_EQ(status_of(by_hand), 0) << warnings();
  ASSERT_EQ(status_of(mirrored("elsewhere", {"--steps=6", "--resume=true"})), 0) << warnings();
  expect_unbroken("elsewhere", 6);
}

TEST_F(Mirroring, AnErrorReachesTheBucketsLog) {
  ASSERT_EQ(status_of(mirrored("run", {"--steps=2"})), 0) << warnings();
  write_file(folder_ / "run/checkpoints/000004", "in the way");
  ASSERT_EQ(status_of(mirrored("run", {"--steps=4"})), 1);
  EXPECT_TRUE(contains(object("run1/logs/rank-0.0001.log"), {"Cannot write", "000004"}));
}

TEST_F(Mirroring, TwoRanksGoOnAndTheLeaderSyncsWhenTheOtherIsKilled) {
  ASSERT_EQ(run_sinew(mirrored("run", {"--steps=2", "--nproc=2"})).status, 0);
  fs::remove_all(folder_ / "run");
  ASSERT_EQ(run_sinew(mirrored("run", {"--steps=4", "--nproc=2"})).status, 0);
  expect_unbroken("run", 4, {"--nproc=2"});

  Program running(mirrored("run", {"--steps=999999", "--save_freq=999999", "--nproc=2"}));
  const std::string log = running.wait_for_log("step:9 ");
  write_file(folder_ / "run/late.txt", "late");
  // Longer than a supervisor would wait for a rank that is doing nothing.
  bucket_.set_faults([](const ProxiedRequest& request) {
    if (is_put_of(request, "metrics")) std::this_thread::sleep_for(std::chrono::seconds(2));
    return Fault();
  });
  const std::string_view before_id = "process ";
  kill(std::stoi(log.substr(log.find(before_id, log.find("rank 1: ")) + before_id.size())),
       SIGKILL);
  EXPECT_EQ(running.wait().status, 1);
  EXPECT_EQ(object("run1/late.txt"), "late");
  EXPECT_EQ(object("run1/metrics.jsonl"), read_file(folder_ / "run/metrics.jsonl"));
}

TEST_F(Mirroring, ARecipeMayNameTheBucketAndModelArtsTheFolder) {
  write_json(folder_ / "recipe.json",
             {{"resume", "auto"}, {"remote", {{"url", bucket_.url("run1")}, {"keep_last", 1}}}});
  const Words line = ppo("", {"--steps=4", "--config_path", folder_ / "recipe.json"});
  const fs::path output = folder_ / "outputs/train_url_0";
  make_folder(output);
  const std::string mount = fmt::format("MA_MOUNT_PATH={}", folder_.path());
  const Finished first = run_sinew(line, {mount});
  ASSERT_EQ(first.status, 0) << first.err;
  EXPECT_EQ(steps_in_bucket(), std::set{4});
  EXPECT_FALSE(read_json(output / "checkpoints/last/pretrained_model/sinew_train_config.json")
                   .contains("remote"));

  const Finished second = run_sinew(line, {mount, fmt::format("train_url={}", folder_ / "named")});
  EXPECT_TRUE(contains(second.err, {"already done 4 steps"}));
  EXPECT_TRUE(weights("named") == weights(output));
}

TEST_F(Mirroring, AnEvaluationIsMirroredButNotOverAnother) {
  ASSERT_EQ(status_of(mirrored("run", {"--steps=1"})), 0);
  const auto line = [&](const char* output, const char* prefix = "eval") {
    return Words{"eval",
                 "--env.type=hover",
                 "--eval.n_episodes=1",
                 "--eval.max_episodes_rendered=0",
                 fmt::format("--policy.path={}", folder_ / "run/checkpoints/last/pretrained_model"),
                 fmt::format("--output_dir={}", folder_ / output),
                 "--remote.url=" + bucket_.url(prefix)};
  };
  ASSERT_EQ(status_of(line("one")), 0) << warnings();
  EXPECT_EQ(object("eval/eval_info.json"), read_file(folder_ / "one/eval_info.json"));
  EXPECT_EQ(bucket_.keys("eval/eval_journal"), Words());
  EXPECT_EQ(status_of(line("two")), 1);
  EXPECT_TRUE(contains(warnings(), {"another evaluation"}));
  EXPECT_EQ(status_of(line("three", "run1")), 1);
  EXPECT_TRUE(contains(warnings(), {"holds a training run"}));
  EXPECT_EQ(object("run1/logs/rank-0.0001.log"), read_file(folder_ / "run/logs/rank-0.0001.log"));
}

}  // namespace
}  // namespace sinew::test
