#include <gtest/gtest.h>

#include <string>
#include <vector>

#include "cli/commands.h"
#include "data/dataset.h"
#include "policies/registry.h"
#include "storage/mock_hub.h"
#include "support/support.h"
#include "support/tiny_libero.h"

namespace sinew {
namespace {

/// The Hub is a mock, its SmolVLA a small untrained one, and LIBERO is the tests' miniature.
TEST(PublishedPolicy, IsWhatEvalRunsOnLiberoObjectWhenNobodyIsNamed) {
  const test::TemporaryFolder folder;
  const test::CapturedLog log;
  test::MockHub hub;
  const auto run = [&](int (*command)(Arguments), std::vector<std::string> flags) {
    flags.insert(flags.end(), {"--env.assets=" + test::tiny_libero_assets().string(),
                               "--env.task_ids=[0,1]", "--env.episode_length=2",
                               "--env.observation_height=32", "--env.observation_width=32"});
    ::testing::internal::CaptureStdout();
    EXPECT_NO_THROW(EXPECT_EQ(command(flags), 0));
    return ::testing::internal::GetCapturedStdout();
  };

  run(record_command, {"--env.type=libero", "--env.task=libero_object", "--dataset.num_episodes=2",
                       "--dataset.root=" + (folder / "data").string()});
  const std::unique_ptr<Dataset> dataset = open_dataset(folder / "data");
  const DatasetInfo& info = dataset->info();
  ASSERT_EQ(info.tasks.size(), 2);
  const std::vector<std::string> names{kState, kAction};
  make_folder(folder / "policy");
  const std::unique_ptr<Policy> policy =
      plan_policy({.type = "smolvla", .size = "tiny"}, {},
                  {info.features, dataset->statistics(names), info.tasks})
          ->build(PolicyUse::kTraining, 1);
  policy->save(folder / "policy", folder / "policy");
  hub.publish(test::MockHub::files_of(folder / "policy"));

  const std::string printed =
      run(eval_command, {"--eval.n_episodes=1", "--output_dir=" + (folder / "eval").string()});
  EXPECT_TRUE(test::contains(printed, {"0 of 2 episodes", "libero_object", info.tasks[1]}));
  EXPECT_FALSE(hub.server().requests("HuggingFaceVLA/smolvla_libero").empty());
  const Json protocol = read_json(folder / "eval/eval_details.json")["protocol"]["policy"];
  EXPECT_EQ(protocol["path"], "HuggingFaceVLA/smolvla_libero");
  // The names under which lerobot-eval gives LIBERO's observations.
  EXPECT_EQ(protocol["inputs"],
            Json::array({"observation.images.image", "observation.images.image2", kState}));
  EXPECT_TRUE(fs::exists(folder / "eval/videos/libero_object_1/eval_episode_0.mp4"));
}

TEST(PublishedPolicy, OfflineTheErrorNamesOnlyFlagsThatEvalHas) {
  const test::CapturedLog log;
  test::MockHub hub;
  hub.variables.set("HF_HUB_OFFLINE", "1");
  EXPECT_TRUE(
      test::fails_with([] { eval_command({}); }, {"lerobot/libero-assets", "--env.assets=DIR"}));
  EXPECT_FALSE(test::fails_with([] { eval_command({}); }, {"--dataset.root"}));
}

TEST(PublishedOptions, MayNotNameABucketsServer) {
  const test::TemporaryFolder folder;
  const test::CapturedLog log;
  test::MockHub hub;
  write_json(folder / "train_config.json", {{"remote", {{"endpoint", "http://127.0.0.1:1"}}}});
  hub.publish(test::MockHub::files_of(folder.path()));
  const std::vector<std::string> flags{"--config_path=someone/run"};
  EXPECT_TRUE(test::fails_with([&] { train_command(flags); }, {"someone/run", "another server"}));
}

}  // namespace
}  // namespace sinew
