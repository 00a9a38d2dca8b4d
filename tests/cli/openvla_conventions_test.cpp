// What surrounds OpenVLA in `sinew train` and `sinew eval`: its pictures, gripper and files.

#include <ATen/ATen.h>

#include "cli/actor.h"
#include "cli/commands.h"
#include "data/robots.h"
#include "device/runtime.h"
#include "formats/torch_file.h"
#include "support/ranks.h"
#include "support/tiny_libero.h"
#include "support/tiny_openvla.h"

namespace sinew::test {
namespace {

class OpenVlaConventions : public ::testing::Test {
 protected:
  using Words = std::vector<std::string>;

  void TearDown() override { start_runtime({.threads = 1, .precision = "fp32"}); }

  /// With a new folder for its output, which is then `output_`.
  Words command(Words words, const Words& more) {
    output_ = folder_ / std::to_string(++commands_);
    words.insert(words.end(),
                 {fmt::format("--policy.path={}", checkpoint_.path()),
                  fmt::format("--output_dir={}", output_), "--threads=1", "--precision=fp32"});
    words.insert(words.end(), more.begin(), more.end());
    return words;
  }

  void run(const Words& words, int status = 0) const {
    ::testing::internal::CaptureStdout();
    const int actual = run_program(words);
    ::testing::internal::GetCapturedStdout();
    ASSERT_EQ(actual, status) << fmt::format("{}", log_.warnings);
  }

  Words libero(const Words& more = {}) {
    return command(
        {"eval", "--env.type=libero", "--env.task=libero_object", "--env.task_ids=[0]",
         fmt::format("--env.assets={}", tiny_libero_assets()), "--env.renderer=cpu",
         "--env.episode_length=2", "--eval.n_episodes=1", "--eval.max_episodes_rendered=0"},
        more);
  }

  Json protocol_of(const Words& more = {}) {
    run(libero(more));
    return read_json(output_ / "eval_details.json")["protocol"];
  }

  /// Gives the checkpoint these sets of statistics.
  void name_statistics(const Words& keys, bool is_gripper_scaled = false) const {
    checkpoint_.edit_json("dataset_statistics.json", [&](Json& file) {
      Json statistics = file.front();
      statistics["action"]["mask"].back() = is_gripper_scaled;
      file.clear();
      for (const std::string& key : keys) file[key] = statistics;
    });
  }

  Words train(const Words& more) {
    if (!fs::exists(folder_ / "arm")) record_arm(folder_ / "arm");
    return command({"train", fmt::format("--dataset.root={}", folder_ / "arm"), "--steps=1",
                    "--batch_size=2", "--log_freq=1", "--policy.chunk_size=2"},
                   more);
  }

  [[nodiscard]] fs::path saved() const { return output_ / "checkpoints/last/pretrained_model"; }

  TemporaryFolder folder_;
  CapturedLog log_;
  TinyOpenVla checkpoint_{/*is_oft=*/true};
  fs::path output_;
  int commands_ = 0;
};

TEST_F(OpenVlaConventions, APublishedCheckpointMeetsLiberoAsInItsOwnScript) {
  name_statistics({"libero_goal_no_noops", "libero_object_no_noops"});
  Json protocol = protocol_of();
  EXPECT_EQ(protocol["env"]["protocol"], "openvla");
  EXPECT_EQ(protocol["env"]["through_jpeg"], true);
  EXPECT_EQ(protocol["env"]["rendered_width"], 256);
  EXPECT_EQ(protocol["policy"]["unnorm_key"], "libero_object_no_noops");
  EXPECT_EQ(protocol["policy"]["center_crop"], true);
  EXPECT_EQ(protocol["policy"]["gripper_converted"], true);
  EXPECT_EQ(protocol["policy"]["n_action_steps"], 8);

  protocol = protocol_of(
      {"--env.protocol=lerobot", "--policy.center_crop=false", "--policy.unnorm_key=libero_goal"});
  EXPECT_FALSE(protocol["env"].contains("through_jpeg"));
  EXPECT_EQ(protocol["policy"]["unnorm_key"], "libero_goal_no_noops");
  EXPECT_EQ(protocol["policy"]["center_crop"], false);
  EXPECT_EQ(protocol["policy"]["gripper_converted"], true);

  run(libero({"--env.task=libero_object,libero_goal"}), 2);
  EXPECT_TRUE(contains(log_.warnings.back(), {"one suite at a time"}));
  name_statistics({"libero_goal_no_noops"});
  run(libero());
  EXPECT_TRUE(
      contains(log_.warnings.back(), {"libero_goal_no_noops", "--env.task is libero_object"}));
}

TEST_F(OpenVlaConventions, APolicyOfLeRobotsDataIsLeftAlone) {
  name_statistics({"libero"}, /*is_gripper_scaled=*/true);
  const Json protocol = protocol_of();
  EXPECT_EQ(protocol["env"]["protocol"], "lerobot");
  EXPECT_EQ(protocol["policy"]["center_crop"], false);
  EXPECT_EQ(protocol["policy"]["gripper_converted"], false);
  EXPECT_EQ(protocol_of({"--policy.gripper_is_openness=true"})["policy"]["gripper_converted"],
            true);
}

TEST_F(OpenVlaConventions, ACameraThatIsLeftOverIsReportedOnce) {
  name_statistics({"libero_object_no_noops"});
  run(libero({"--policy.num_images_in_input=1"}));
  const auto is_about_it = [](const std::string& warning) {
    return warning.starts_with("The policy does not use");
  };
  EXPECT_EQ(std::ranges::count_if(log_.warnings, is_about_it), 1);
}

TEST_F(OpenVlaConventions, TheDigestCoversPtFiles) {
  const auto digest = [](const fs::path& path) {
    return ActorFlags{.policy = {.path = path}}.describe_checkpoint()["digest"];
  };
  const Json before = digest(checkpoint_.path());
  EXPECT_EQ(digest(fs::relative(checkpoint_.path())), before);
  fs::copy(fixture("prismatic/proprio_projector--10_checkpoint.pt"), checkpoint_.path());
  EXPECT_NE(digest(checkpoint_.path()), before);
  EXPECT_NE(digest(fixture("prismatic/vla.pt")), digest(fixture("prismatic/vlm.pt")));
}

TEST_F(OpenVlaConventions, AugmentationChangesTrainingAloneAndIsRemembered) {
  std::vector<Json> rows;
  for (const bool augments : {false, true}) {
    run(train({fmt::format("--policy.image_aug={}", augments), "--dataset.eval_split=0.3",
               "--policy.optimizer_lr=1e-30"}));
    rows.push_back(read_json_lines(output_ / "metrics.jsonl").back());
    EXPECT_EQ(plan_policy({.path = saved()}, {})->spec().crops_centre, augments);
  }
  EXPECT_NE(rows[0].at("loss"), rows[1].at("loss"));
  EXPECT_EQ(rows[0].at("eval_loss"), rows[1].at("eval_loss"));

  run(train({"--peft.r=2"}));
  EXPECT_TRUE(plan_policy({.path = saved()}, {})->spec().trains_on_crops);
}

TEST_F(OpenVlaConventions, RanksThatShareTheWeightsOutStillLeaveOftsFiles) {
  const Finished job = run_sinew(train({"--nproc=2", "--parallel=fsdp", "--ema.decay=0.5",
                                        "--steps=2", "--policy.optimizer_lr=0.01"}));
  ASSERT_EQ(job.status, 0) << job.err;
  std::vector<at::Tensor> heads;
  for (const std::string ending : {"", "_ema"}) {
    const fs::path folder = saved().string() + ending;
    heads.push_back(
        TorchFile(folder / "action_head--latest_checkpoint.pt").read("model.fc1.weight"));
    EXPECT_TRUE(heads.back().equal(
        SafetensorsFile(folder / "model.safetensors").read("action_head.model.fc1.weight")));
    EXPECT_EQ(TorchFile(folder / "proprio_projector--latest_checkpoint.pt").entries().size(), 4);
  }
  EXPECT_FALSE(heads[0].equal(heads[1]));
  EXPECT_TRUE(
      contains(read_file(saved().parent_path() / "checkpoint.json"), {"action_head--latest"}));
}

}  // namespace
}  // namespace sinew::test
