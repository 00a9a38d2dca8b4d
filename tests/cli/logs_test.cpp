#include <sys/resource.h>

#include <csignal>
#include <set>
#include <sstream>

#include "cli/commands.h"
#include "data/recordings.h"
#include "parallel/channel.h"
#include "storage/mock_hub.h"
#include "support/ranks.h"

namespace sinew::test {
namespace {

class Logs : public ::testing::Test {
 protected:
  using Line = std::vector<std::string>;

  [[nodiscard]] Line train(const Line& more) const {
    Line line{"train",
              "--algorithm=ppo",
              "--env.type=hover",
              "--env.episode_length=10",
              "--ppo.num_envs=4",
              "--ppo.num_steps_per_env=4",
              "--log_freq=1",
              "--threads=1",
              fmt::format("--output_dir={}", folder_ / "run")};
    line.insert(line.end(), more.begin(), more.end());
    return line;
  }

  static Finished run(const Line& line, Line variables = {}) {
    variables.emplace_back("AWS_EC2_METADATA_DISABLED=true");
    return run_sinew(line, variables);
  }

  [[nodiscard]] std::string log_of(int rank, const fs::path& folder = "run/logs") const {
    return read_file(folder_ / folder / fmt::format("rank-{}.0001.log", rank));
  }

  static std::vector<Json> json_lines(const std::string& text) {
    std::istringstream lines(text);
    std::vector<Json> rows;
    for (std::string line; std::getline(lines, line);) rows.push_back(Json::parse(line));
    return rows;
  }

  static bool lacks(std::string_view text, std::string_view part) {
    return text.find(part) == std::string_view::npos;
  }

  TemporaryFolder folder_;
};

TEST_F(Logs, ARunKeepsItsFirstLinesAndAResumedOneAppends) {
  const Finished first =
      run(train({"--steps=2", "--num_workers=2", "--log.level=error", "--log.count=77"}));
  EXPECT_EQ(first.err, "");
  EXPECT_TRUE(contains(log_of(0), {"DEBUG Process ", "WARN  --num_workers", "INFO  step:2 "}));
  EXPECT_FALSE(read_json(folder_ / "run/checkpoints/last/pretrained_model/sinew_train_config.json")
                   .contains("log"));

  write_file(folder_ / "quiet.json", R"({"log": {"nodes": "none"}})");
  EXPECT_EQ(run(train({"--steps=3", "--resume=auto", "--tensorboard=false",
                       fmt::format("--config_path={}", folder_ / "quiet.json")}))
                .err,
            "");
  EXPECT_TRUE(contains(log_of(0), {"step:2 ", "Resuming after step 2", "step:3 "}));
  EXPECT_EQ(std::distance(fs::directory_iterator(folder_ / "run/tensorboard"), {}), 1);
}

TEST_F(Logs, ARefusedCommandLeavesNothingInTheWayOfTheNext) {
  for (const char* flag :
       {"--log.nodes=1-", "--log.devices=", "--log.prefix=a/b", "--log.dir=obs://bucket/logs",
        "--log.levl=info", "--log.count=0", "--ppo.num_envs=0"}) {
    const CapturedLog log;
    ASSERT_EQ(run_program(train({"--steps=1", flag})), 2) << flag;
    EXPECT_TRUE(contains(log.warnings.back(), {std::string_view(flag).substr(0, 9)}));
    EXPECT_FALSE(fs::exists(folder_ / "run")) << flag;
  }
  make_folder(folder_ / "run");
  const std::string named = fmt::format("--log.dir={}", folder_ / "run");
  const CapturedLog log;
  EXPECT_EQ(run_program(train({named, "--ppo.num_envs=0"})), 2);
  EXPECT_TRUE(contains(log_of(0, "run"), {"ERROR --ppo.num_envs"}));
  EXPECT_EQ(run(train({named, "--steps=1"})).status, 0);
}

TEST_F(Logs, FilesThatCannotBeWrittenEndNoRun) {
  ASSERT_EQ(run(train({"--steps=1", "--tensorboard=false", "--log.file_level=off"})).status, 0);
  for (const char* name : {"logs", "tensorboard"}) {
    ASSERT_FALSE(fs::exists(folder_ / "run" / name));
    write_file(folder_ / "run" / name, "a file");
  }
  const Finished finished = run(train({"--steps=2", "--resume=true", "--tensorboard=true"}));
  EXPECT_EQ(finished.status, 0);
  EXPECT_TRUE(contains(finished.err, {"Cannot write the log", "without TensorBoard", "step:2 "}));
}

TEST_F(Logs, FlagsChooseTheRanksThatPrint) {
  for (const auto& [flag, expected] :
       {std::pair{"--log.devices=1", std::set{1}}, {"--log.devices=all", {0, 1}}}) {
    fs::remove_all(folder_ / "run");
    const Finished finished = run(train({"--steps=1", "--nproc=2", "--log.format", "json", flag}));
    std::set<int> ranks;
    for (const Json& row : json_lines(finished.err)) ranks.insert(row.at("rank").get<int>());
    EXPECT_EQ(ranks, expected) << finished.err;
    EXPECT_TRUE(contains(log_of(1), {"Rank 1 of 2, started by --nproc", "PPO in hover"}));
  }
}

TEST_F(Logs, TheCrashOfAQuietRankIsPrintedAndLandsInTheFiles) {
  const rlimit no_core{};
  setrlimit(RLIMIT_CORE, &no_core);
  Program job(train({"--steps=1000000", "--nproc=2", "--log.devices=1"}));
  const std::string log = job.wait_for_log("[rank 1] PPO in hover");
  kill(std::stoi(log.substr(log.find("process ", log.find("  rank 0:")) + 8)), SIGSEGV);
  EXPECT_TRUE(contains(job.wait().err, {"ERROR", "Rank 0 (", "signal 11"}));
  EXPECT_TRUE(contains(log_of(0), {"crashed with signal 11", "libc.so", "was ended by signal 11"}));
  EXPECT_TRUE(contains(log_of(1), {"ERROR Rank 0 ("}));
}

TEST_F(Logs, ModelArtsNeedsNoFlags) {
  const int port = port_of(listen_for("127.0.0.1", 0));
  const auto container = [&](int index) {
    return Line{"VC_WORKER_HOSTS=127.0.0.1,127.0.0.1",
                "MA_NUM_HOSTS=2",
                "MA_NUM_GPUS=1",
                fmt::format("VC_TASK_INDEX={}", index),
                fmt::format("MASTER_PORT={}", port),
                fmt::format("MA_LOG_DIR={}", folder_ / "job"),
                "AWS_EC2_METADATA_DISABLED=true"};
  };
  Program first(train({"--steps=2"}), container(0));
  EXPECT_TRUE(lacks(run(train({"--steps=2"}), container(1)).err, "PPO in hover"));
  EXPECT_TRUE(contains(first.wait().err, {"2 ranks, started by ModelArts", "step:2 "}));
  EXPECT_TRUE(contains(log_of(0, "job"), {"step:2 "}));
  EXPECT_TRUE(contains(log_of(1, "job"), {"on node 1 is rank 1", "PPO in hover"}));
  EXPECT_FALSE(fs::exists(folder_ / "run/logs"));

  // The nodes' flags for the log may differ, and each rank's own error is told.
  fs::remove_all(folder_ / "run");
  Program second(train({"--policy.path=/no/first"}), container(0));
  const Finished other = run(
      train({"--policy.path=/no/second", "--log.format=json", "--log.nodes=none"}), container(1));
  EXPECT_TRUE(contains(second.wait().err, {"/no/first", "/no/second"}));
  const std::vector<Json> rows = json_lines(other.err);
  ASSERT_FALSE(rows.empty());
  EXPECT_EQ(rows.back()["node"], 1);
  EXPECT_EQ(rows.back()["level"], "error");
  EXPECT_TRUE(contains(log_of(1, "job"), {"ERROR", "/no/second"}));
}

TEST_F(Logs, NoSecretIsPrintedOrStored) {
  // As the Hub, a bucket and their proxy, it refuses everything and repeats what it was sent.
  const MockServer server([](const MockRequest& request) {
    std::string sent = request.target;
    for (const char* name : {"x-amz-security-token", "authorization"}) {
      if (request.headers.contains(name)) sent += " " + request.headers.at(name);
    }
    return MockReply{.status = 403,
                     .headers = {{"X-Error-Message", sent}},
                     .body = "<Error><Code>Odd</Code><Message>" + sent + "</Message></Error>"};
  });
  const std::string host = server.url().substr(std::string_view("http://").size());
  make_folder(folder_ / "job");
  write_file(folder_ / "hub/token", "hf_CANARY_from_the_token_file");
  const std::string key = "CANARY/of+the+secret+access+key";
  Line variables{"HF_TOKEN=hf_CANARY",
                 "AWS_ACCESS_KEY_ID=CANARY-id",
                 "AWS_SECRET_ACCESS_KEY=" + key,
                 "AWS_SESSION_TOKEN=CANARY-session",
                 "OBS_SECRET_ACCESS_KEY=CANARY-of-obs",
                 "HF_HUB_OFFLINE=0",
                 fmt::format("HF_HOME={}", folder_ / "hub"),
                 "HF_ENDPOINT=http://me:CANARY-of-the-hub@" + host,
                 "AWS_ENDPOINT_URL=" + server.url(),
                 "http_proxy=me:CANARY-of-the-proxy@" + host,
                 "no_proxy=",
                 fmt::format("MA_LOG_DIR={}", folder_ / "job")};
  const auto check = [&](Line line, bool succeeds) {
    if (line[0] != "report") line.emplace_back("--log.level=debug");
    const Finished finished = run(line, variables);
    EXPECT_EQ(finished.status == 0, succeeds) << finished.err;
    EXPECT_TRUE(lacks(finished.out + finished.err, "CANARY")) << finished.out << finished.err;
  };
  const auto flag = [this](const char* name, const char* path) {
    return fmt::format("--{}={}", name, folder_ / path);
  };
  const std::string url = "http://me:CANARY@" + host + "/x?X-Amz-Signature=CANARY";
  record_toys(folder_ / "data", 2);
  check(train({"--steps=2", "--job_name=" + key + " " + url, "--env_eval_freq=2",
               "--eval.n_episodes=1", "--eval.max_episodes_rendered=0"}),
        true);
  check({"train", flag("dataset.root", "data"), flag("output_dir", "imitation"), "--steps=3",
         "--policy.type=pi05", "--policy.size=tiny", "--policy.image_resolution=[8,8]",
         "--batch_size=1", "--threads=1", "--dataset.repo_id=" + key, "--profile",
         "--profile-wait=0", "--profile-warmup=1", "--profile-active=1", "--wandb.api_key=CANARY"},
        true);
  check({"eval", flag("policy.path", "run/checkpoints/last/pretrained_model"), "--env.type=hover",
         "--env.episode_length=10", "--eval.n_episodes=1", "--eval.max_episodes_rendered=0",
         flag("output_dir", "eval"), "--job_name=" + url},
        true);
  // As another program may have saved it.
  const fs::path foreign =
      folder_ / "imitation/checkpoints/last/pretrained_model/train_config.json";
  const std::string saved = read_file(foreign);
  write_json(foreign, {{"endpoint", url}, {"key", std::string(590, 'x') + key}});
  check({"report", folder_ / "run", folder_ / "imitation", folder_ / "eval"}, true);
  write_file(foreign, saved);

  check({"eval", "--policy.path=s3://bucket/x", "--env.type=hover", "--remote.retry_s=1"}, false);
  variables.front() = "HF_TOKEN=";
  check({"eval", "--policy.path=someone/private", "--env.type=hover"}, false);
  EXPECT_FALSE(server.requests("someone/private").empty());
  check({"train", "--policy.type=act", "--dataset.root=s3://ID:" + key + "@bucket/x",
         flag("output_dir", "refused")},
        false);
  check(train({"--nproc=2", "--steps=CANARY-session", "--log.format=json"}), false);
  check({"report", url, "CANARY-of-obs", "CANARY-of-the-proxy"}, false);

  fs::remove(folder_ / "hub/token");
  for (const fs::directory_entry& entry : fs::recursive_directory_iterator(folder_.path())) {
    if (entry.is_regular_file()) EXPECT_TRUE(lacks(read_file(entry), "CANARY")) << entry.path();
  }
  EXPECT_TRUE(contains(log_of(0, "job"), {"--job_name=***", "answers 403", "s3://***@bucket"}));
  EXPECT_TRUE(contains(read_file(folder_ / "run/report.html"), {"http://***@"}));
}

}  // namespace
}  // namespace sinew::test
