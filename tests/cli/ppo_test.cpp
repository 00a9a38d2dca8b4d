#include <csignal>
#include <sstream>

#include "base/json.h"
#include "cli/commands.h"
#include "formats/safetensors.h"
#include "support/ranks.h"

namespace sinew::test {
namespace {

class PpoCommand : public ::testing::Test {
 protected:
  using Flags = std::vector<std::string>;

  [[nodiscard]] Flags hover(const fs::path& output, const Flags& more) const {
    Flags line{"train",
               "--algorithm=ppo",
               "--env.type=hover",
               "--env.episode_length=40",
               "--ppo.num_envs=20",
               "--ppo.num_steps_per_env=16",
               "--ppo.num_mini_batches=4",
               "--ppo.schedule=adaptive",
               "--log_freq=1",
               "--threads=1",
               fmt::format("--output_dir={}", folder_ / output)};
    line.insert(line.end(), more.begin(), more.end());
    return line;
  }

  static int run(const Flags& line) {
    ::testing::internal::CaptureStdout();
    const int status = run_program(line);
    ::testing::internal::GetCapturedStdout();
    return status;
  }

  [[nodiscard]] fs::path last(const fs::path& output) const {
    return folder_ / output / "checkpoints/last/pretrained_model";
  }

  [[nodiscard]] std::string weights(const fs::path& output) const {
    return read_file(last(output) / "model.safetensors");
  }

  [[nodiscard]] std::vector<Json> metrics(const fs::path& output) const {
    std::istringstream lines(read_file(folder_ / output / "metrics.jsonl"));
    std::vector<Json> rows;
    for (std::string line; std::getline(lines, line);) rows.push_back(parse_json(line, "metrics"));
    return rows;
  }

  TemporaryFolder folder_;
  CapturedLog log_;
};

TEST_F(PpoCommand, ResumesToTheSameBits) {
  ASSERT_EQ(run(hover("whole", {"--steps=9"})), 0);
  ASSERT_EQ(run(hover("parts", {"--steps=3"})), 0);
  EXPECT_NE(weights("parts"), weights("whole"));
  ASSERT_EQ(run({"train", "--resume=true", "--steps=5", "--threads=2",
                 fmt::format("--output_dir={}", folder_ / "parts")}),
            0);
  ASSERT_EQ(run(hover("parts", {"--steps=9", "--resume=auto"})), 0);
  EXPECT_TRUE(weights("parts") == weights("whole"));
  const std::vector<Json> rows = metrics("parts");
  ASSERT_EQ(rows.size(), 9);
  for (const char* key : {"loss", "lr", "kl", "samples", "episode_reward", "crashes"}) {
    EXPECT_EQ(rows.back().at(key), metrics("whole").back().at(key)) << key;
  }
  EXPECT_FALSE(rows.back().contains("epoch"));
  EXPECT_EQ(log_.warnings, Flags{});

  EXPECT_EQ(run(hover("parts", {"--steps=12", "--resume=auto", "--ppo.num_envs=24"})), 1);
  EXPECT_TRUE(contains(log_.warnings.back(), {"--ppo.num_envs", "--policy.path"}));
}

TEST_F(PpoCommand, ResumesWithANewRateButNotAnotherAlgorithm) {
  ASSERT_EQ(run(hover("run", {"--steps=1"})), 0);
  const Flags one_update{"--steps=2", "--resume=auto", "--ppo.learning_rate=2e-5",
                         "--ppo.num_learning_epochs=1", "--ppo.num_mini_batches=1"};
  ASSERT_EQ(run(hover("run", one_update)), 0);
  EXPECT_EQ(metrics("run").back()["lr"], 2e-5);

  EXPECT_EQ(run({"train", "--resume=true", "--algorithm=imitation",
                 fmt::format("--output_dir={}", folder_ / "run")}),
            2);
  EXPECT_TRUE(contains(log_.warnings.back(), {"trained with --algorithm=ppo"}));
}

TEST_F(PpoCommand, SavesOnASignal) {
  Program program(hover("stopped", {"--steps=1000000"}));
  program.wait_for_log("step:3 ");
  kill(program.pid(), SIGTERM);
  EXPECT_TRUE(contains(program.wait().err, {"Stopped after step", "--resume=true"}));
  const std::string steps =
      fmt::format("--steps={}", metrics("stopped").back()["step"].get<int>() + 2);
  ASSERT_EQ(run(hover("stopped", {steps, "--resume=auto"})), 0);
  ASSERT_EQ(run(hover("whole", {steps})), 0);
  EXPECT_TRUE(weights("stopped") == weights("whole"));
}

TEST_F(PpoCommand, GivesOneRanksResultOnSeveralAndResumesOnOthers) {
  ASSERT_EQ(run(hover("one", {"--steps=4"})), 0);
  for (const Flags& more :
       {Flags{"--steps=2", "--nproc=2"}, {"--steps=4", "--nproc=3", "--resume=auto"}}) {
    const Finished finished = run_sinew(hover("many", more));
    ASSERT_EQ(finished.status, 0) << finished.err;
  }
  const SafetensorsFile many(last("many") / "model.safetensors");
  for (const auto& [name, expected] :
       SafetensorsFile(last("one") / "model.safetensors").read_all()) {
    EXPECT_TRUE(close(many.read(name), expected, 2e-4)) << name;
  }
  EXPECT_EQ(metrics("many").back()["ranks"], 3);
  EXPECT_EQ(metrics("many").back()["episode_length"], metrics("one").back()["episode_length"]);
}

TEST_F(PpoCommand, HasTheTrainersHooks) {
  ASSERT_EQ(run(hover("run", {"--steps=7", "--profile", "--env_eval_freq=4", "--eval.n_episodes=2",
                              "--eval.max_episodes_rendered=0", "--save_freq=1", "--keep_last=2",
                              "--ema.enable=true"})),
            0);
  EXPECT_TRUE(metrics("run")[3].contains("pc_crash"));
  const Json summary = read_json(folder_ / "run/profile_summary.json");
  for (const char* phase : {"data", "backward", "optimizer"}) {
    EXPECT_GT(summary["phases_ms"][phase], 0) << phase;
  }
  EXPECT_EQ(dump_json(summary["findings"]).find("batch_size"), std::string::npos);
  EXPECT_FALSE(fs::exists(folder_ / "run/checkpoints/000001"));
  EXPECT_TRUE(fs::exists(folder_ / "run/checkpoints/best"));
}

TEST_F(PpoCommand, RefusesWithTheFlagToChange) {
  ASSERT_EQ(run(hover("trained", {"--steps=1"})), 0);
  const std::string trained = fmt::format("--policy.path={}", last("trained"));
  const std::vector<std::pair<Flags, std::string>> cases{
      {{"--ppo.num_mini_batches=7"}, "Pass --ppo.num_mini_batches=5"},
      {{"--ppo.gamma=1.5"}, "--ppo.gamma"},
      {{"--ppo.entropy_coef=1e300"}, "--ppo.entropy_coef"},
      {{"--ppo.value_loss_coef=1e300"}, "--ppo.value_loss_coef"},
      {{"--best_metric=avg_sum_reward"}, "--env_eval_freq"},
      {{"--ppo.num_envs=1000000", "--ppo.num_steps_per_env=100000"}, "Lower --ppo.num_envs"},
      {{"--batch_size=64"}, "--ppo.num_mini_batches"},
      {{"--optimizer.lr=0.1"}, "--ppo.learning_rate"},
      {{"--dataset.root=data"}, "--dataset.root does not go"},
      {{"--policy.type=act"}, "Leave out --policy.type"},
      {{"--algorithm=imitation"}, "needs --algorithm=ppo"},
      {{"--env.type=pusht", "--env.obs_type=pixels"}, "--env.obs_type"},
      {{"--env.type=pusht", "--env.obs_type=state", trained}, "--policy.path"}};
  for (const auto& [flags, remedy] : cases) {
    log_.warnings.clear();
    EXPECT_NE(run(hover("refused", flags)), 0) << flags[0];
    EXPECT_TRUE(contains(fmt::to_string(fmt::join(log_.warnings, "\n")), {remedy}));
    EXPECT_FALSE(fs::exists(folder_ / "refused")) << flags[0];
  }
  EXPECT_EQ(run({"train", "--algorithm=ppo"}), 2);
  EXPECT_TRUE(contains(log_.warnings.back(), {"--env.type=hover"}));
  EXPECT_EQ(run({"train", "--env.type=hover"}), 2);
  EXPECT_TRUE(contains(log_.warnings.back(), {"--dataset.root", "--algorithm=ppo"}));
}

TEST_F(PpoCommand, RunsItsRecipes) {
  for (const std::string name : {"hover_genesis", "tabletop_reach"}) {
    ASSERT_EQ(run({"train", fmt::format("--config_path={}.yaml", fixture("../../recipes") / name),
                   "--steps=1", "--ppo.num_envs=4", "--ppo.num_steps_per_env=8",
                   fmt::format("--output_dir={}", folder_ / name)}),
              0);
    EXPECT_EQ(metrics(name).back()["samples"], 32);
  }
  const SafetensorsFile file(last("hover_genesis") / "model.safetensors");
  EXPECT_EQ(file.read("critic.mlp.2.weight").numel(), 128 * 128);
  EXPECT_EQ(log_.warnings, Flags{});
}

}  // namespace
}  // namespace sinew::test
