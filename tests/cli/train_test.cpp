#include <ATen/ATen.h>
#include <fcntl.h>
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <chrono>
#include <csignal>
#include <thread>

#include "cli/commands.h"
#include "data/recordings.h"
#include "support/tiny_pi05.h"

namespace sinew::test {
namespace {

using Words = std::vector<std::string>;

Words operator+(Words words, const Words& more) {
  words.insert(words.end(), more.begin(), more.end());
  return words;
}

/// The real program in a process of its own, so that it can be killed.
class Child {
 public:
  explicit Child(Words words) {
    std::vector<char*> arguments;
    for (std::string& word : words) arguments.push_back(word.data());
    arguments.push_back(nullptr);
    posix_spawn_file_actions_t actions;
    posix_spawn_file_actions_init(&actions);
    posix_spawn_file_actions_addopen(&actions, STDOUT_FILENO, "/dev/null", O_WRONLY, 0);
    posix_spawn_file_actions_adddup2(&actions, STDOUT_FILENO, STDERR_FILENO);
    EXPECT_EQ(posix_spawnp(&id_, arguments[0], &actions, nullptr, arguments.data(), environ), 0);
    posix_spawn_file_actions_destroy(&actions);
  }

  /// Sends `signal` once `path` exists, and gives the exit status, or -1 if the signal ended it.
  int stop_after(const fs::path& path, std::chrono::milliseconds delay, int signal) const {
    for (int i = 0; i < 60'000 && !fs::exists(path); ++i) {
      std::this_thread::sleep_for(std::chrono::milliseconds(1));
    }
    std::this_thread::sleep_for(delay);
    kill(id_, signal);
    return wait();
  }

  [[nodiscard]] int wait() const {
    int status = 0;
    waitpid(id_, &status, 0);
    return WIFEXITED(status) ? WEXITSTATUS(status) : -1;
  }

 private:
  pid_t id_ = 0;
};

class TrainCommand : public ::testing::Test {
 protected:
  void SetUp() override { record_toys(folder_ / "data", 8); }

  [[nodiscard]] std::string path(std::string_view flag, const fs::path& relative) const {
    return fmt::format("--{}={}", flag, folder_ / relative);
  }

  /// A schedule that does not depend on `--steps`, so that runs of any length agree.
  [[nodiscard]] Words new_run(const fs::path& output) const {
    return {"train",
            path("dataset.root", "data"),
            path("output_dir", output),
            "--policy.type=pi05",
            "--policy.size=tiny",
            "--policy.image_resolution=[8,8]",
            "--batch_size=3",
            "--threads=1",
            "--log_freq=1",
            "--policy.scheduler_decay_steps=2",
            "--policy.scheduler_warmup_steps=1",
            "--policy.scheduler_decay_lr=1e-3"};
  }

  static int run(const Words& words) {
    ::testing::internal::CaptureStdout();
    const int status = run_program(words);
    ::testing::internal::GetCapturedStdout();
    return status;
  }

  ::testing::AssertionResult is_refused(const Words& words, int status,
                                        std::initializer_list<std::string_view> parts) {
    log_.warnings.clear();
    if (const int actual = run(words); actual != status || log_.warnings.empty()) {
      return ::testing::AssertionFailure() << "the status is " << actual;
    }
    return contains(log_.warnings.back(), parts);
  }

  [[nodiscard]] std::vector<Json> metrics(const fs::path& output) const {
    return read_json_lines(folder_ / output / "metrics.jsonl");
  }

  void expect_equal_runs(const fs::path& first, const fs::path& second) const {
    for (const char* file : {"checkpoints/last/pretrained_model/model.safetensors",
                             "checkpoints/last/training_state/optimizer_state.safetensors"}) {
      EXPECT_TRUE(read_file(folder_ / first / file) == read_file(folder_ / second / file)) << file;
    }
    const std::vector<Json> expected = metrics(first);
    const std::vector<Json> actual = metrics(second);
    ASSERT_EQ(actual.size(), expected.size());
    for (std::size_t i = 0; i < actual.size(); ++i) {
      for (const char* key : {"step", "loss", "grad_norm", "lr"})
        EXPECT_EQ(actual[i][key], expected[i][key]);
    }
  }

  /// Resumes a run that was stopped, and compares it with one that never was.
  void expect_exact_resume(const fs::path& stopped) {
    const auto step =
        read_json(folder_ / stopped / "checkpoints/last/training_state/training_step.json")["step"];
    const std::string steps = fmt::format("--steps={}", step.get<int>() + 3);
    ASSERT_EQ(run({"train", "--resume=true", path("output_dir", stopped), steps}), 0);
    const fs::path straight = stopped.string() + "_straight";
    ASSERT_EQ(run(new_run(straight) + Words{steps}), 0);
    expect_equal_runs(straight, stopped);
  }

  TemporaryFolder folder_;
  CapturedLog log_;
};

TEST_F(TrainCommand, DiffusionPolicyResumesExactlyAndPredictsFromAHistory) {
  const auto train = [&](const char* output, const char* steps) {
    return run({"train", path("dataset.root", "data"), path("output_dir", output), steps,
                "--policy.type=diffusion", "--policy.size=tiny", "--policy.crop_ratio=0.75",
                "--policy.drop_n_last_frames=1", "--policy.scheduler_name=constant",
                "--dataset.image_transforms.enable=true", "--batch_size=2", "--threads=1",
                "--log_freq=1"});
  };
  ASSERT_EQ(train("straight", "--steps=2"), 0);
  ASSERT_EQ(train("stopped", "--steps=1"), 0);
  ASSERT_EQ(run({"train", "--resume=true", path("output_dir", "stopped"), "--steps=2"}), 0);
  expect_equal_runs("straight", "stopped");
  EXPECT_EQ(log_.warnings, Words());
  EXPECT_TRUE(contains(fmt::format("{}", log_.infos), {"with adam on 31 frames"}));

  const Words predict{"predict", path("policy.path", "stopped"), path("input", "in"),
                      path("output", "out")};
  const Batch frames = toy_episode(0);
  write_safetensors(folder_ / "in", {{kState, frames.at(kState).unflatten(0, {2, 2})},
                                     {kPngCamera, frames.at(kPngCamera).unflatten(0, {2, 2})}});
  ASSERT_EQ(run(predict), 0);
  EXPECT_EQ(read_batch(folder_ / "out").at(kAction).sizes(), at::IntArrayRef({2, 2, 2}));
  write_safetensors(folder_ / "in", {{kState, frames.at(kState).unflatten(0, {2, 2})}});
  EXPECT_TRUE(is_refused(predict, 1, {kPngCamera}));
  write_safetensors(folder_ / "in", {{kState, frames.at(kState)}});
  EXPECT_TRUE(is_refused(predict, 1, {kState, "[4, 2, ...]"}));
}

TEST_F(TrainCommand, ResumingIsExactWithEveryOptimizerAndAugmentation) {
  for (const std::string type : {"adamw", "muon"}) {
    const Words flags{"--steps=9",
                      "--save_freq=4",
                      "--policy.optimizer_type=" + type,
                      "--threads=2",
                      "--gradient_accumulation_steps=2",
                      "--dataset.image_transforms.enable=true"};
    ASSERT_EQ(run(new_run(type) + flags), 0);
    // From the middle, in a run that has moved since.
    const fs::path moved = type + "_moved";
    fs::copy(folder_ / type, folder_ / moved,
             fs::copy_options::recursive | fs::copy_options::copy_symlinks);
    fs::remove_all(folder_ / moved / "checkpoints/000009");
    ASSERT_EQ(
        run({"train", "--resume=true",
             path("config_path", moved / "checkpoints/000004/pretrained_model/train_config.json")}),
        0);
    expect_equal_runs(type, moved);
    EXPECT_EQ(fs::read_symlink(folder_ / moved / "checkpoints/last"), "000009");
  }
  EXPECT_TRUE(log_.warnings.empty()) << log_.warnings.front();
}

TEST_F(TrainCommand, AResumedFineTuneKeepsItsProcessorsAndTakesTheDatasetsJointNames) {
  const TinyCheckpoint base;
  base.edit_json("config.json",
                 [](Json& json) { json["action_feature_names"] = {"old", "names"}; });
  base.edit_json("policy_preprocessor.json",
                 [](Json& json) { json["steps"][5]["config"]["max_length"] = 12; });
  for (const Words& start : {Words{"--policy.type=pi05", "--policy.pretrained_path", base.path()},
                             Words{"--policy.path", base.path()}}) {
    const std::string name = std::to_string(start.size());
    ASSERT_EQ(
        run(Words{"train", path("dataset.root", "data"), path("output_dir", name), "--steps=2",
                  "--save_freq=1", "--log_freq=2", "--batch_size=1", "--threads=1",
                  R"(--rename_map={"observation.images.png":"observation.images.side"})"} +
            start),
        0);
    const fs::path saved = folder_ / name / "checkpoints/000001/pretrained_model";
    EXPECT_TRUE(read_json(saved / "config.json")["action_feature_names"].is_null());
    ASSERT_EQ(
        run({"train", "--resume=true", "--config_path", saved, path("output_dir", name + "r")}), 0);
    const char* weights = "checkpoints/last/pretrained_model/model.safetensors";
    EXPECT_TRUE(read_file(folder_ / name / weights) == read_file(folder_ / (name + "r") / weights));
  }
}

TEST_F(TrainCommand, DivergedWeightsAreNotSavedAndLeaveTheFolderFreeForAnotherTry) {
  EXPECT_TRUE(is_refused(
      new_run("run") + Words{"--steps=1", "--policy.optimizer_lr=1e30", "--dataset.eval_split=0.5"},
      1, {"held-out loss is NaN"}));
  EXPECT_EQ(run(new_run("run") + Words{"--steps=1", "--dataset.revision=main",
                                       "--dataset.image_transforms.enable=true",
                                       "--dataset.image_transforms.tfs.hue.weight=0"}),
            0);
  const Json tfs = read_json(
      folder_ /
      "run/checkpoints/last/pretrained_model/train_config.json")["dataset"]["image_transforms"]
                                                                ["tfs"];
  EXPECT_EQ(tfs.size(), 6);
  EXPECT_EQ(json_get<double>(tfs["hue"], "weight", "tfs"), 0);
}

TEST_F(TrainCommand, SignalsSaveAndStop) {
  for (const int signal : {SIGINT, SIGTERM}) {
    const std::string name = std::to_string(signal);
    const Child child(Words{SINEW_PROGRAM} + new_run(name));
    ASSERT_EQ(
        child.stop_after(folder_ / name / "metrics.jsonl", std::chrono::milliseconds(20), signal),
        0);
    expect_exact_resume(name);
  }
}

TEST_F(TrainCommand, AKillAtAnyMomentLeavesACheckpointThatResumes) {
  for (const int delay_ms : {0, 7, 19, 53}) {
    const std::string name = std::to_string(delay_ms);
    const Child child(Words{SINEW_PROGRAM} + new_run(name) + Words{"--save_freq=1"});
    ASSERT_EQ(child.stop_after(folder_ / name / "checkpoints/000002",
                               std::chrono::milliseconds(delay_ms), SIGKILL),
              -1);
    expect_exact_resume(name);
  }
}

TEST_F(TrainCommand, AFullDiskLeavesNoHalfCheckpoint) {
  const Child child(Words{"sh", "-c", R"(ulimit -f 100 && exec "$0" "$@")", SINEW_PROGRAM} +
                    new_run("run") + Words{"--steps=1"});
  EXPECT_EQ(child.wait(), 1);
  EXPECT_EQ(metrics("run").size(), 1);
  EXPECT_TRUE(fs::is_empty(folder_ / "run/checkpoints"));
}

TEST_F(TrainCommand, ASavedConfigRepeatsTheRun) {
  ASSERT_EQ(
      run(new_run("first") + Words{"--steps=3", "--gradient_accumulation_steps=2", "--seed=5"}), 0);
  ASSERT_EQ(run({"train", path("config_path", "first/checkpoints/last/pretrained_model"),
                 path("output_dir", "again")}),
            0);
  expect_equal_runs("first", "again");
}

TEST_F(TrainCommand, AStepThatOverflowsInFp16IsLoggedWithoutANorm) {
  ASSERT_EQ(run(new_run("run") + Words{"--steps=1", "--precision=fp16"}), 0);
  const fs::path file = folder_ / "run/checkpoints/last/training_state/loss_scale.json";
  Json state = read_json(file);
  state["scale"] = 0x1p60;
  write_json(file, state);
  ASSERT_EQ(run({"train", "--resume=true", path("output_dir", "run"), "--steps=3"}), 0);
  const Json last = metrics("run").back();
  EXPECT_TRUE(last.at("grad_norm").is_null());
  EXPECT_GT(last.at("loss"), 0);
  EXPECT_LT(last.at("loss_scale"), 0x1p60);
  const auto weights = [&](std::string_view step) {
    return read_file(folder_ / "run/checkpoints" / step / "pretrained_model/model.safetensors");
  };
  EXPECT_TRUE(weights("000001") == weights("000003"));
}

TEST_F(TrainCommand, APastedLeRobotLineRunsWithOneWarningPerUnusedFlag) {
  ASSERT_EQ(run(new_run("run") + Words{"--steps=2", "--dataset.repo_id=me/toys", "--job_name=j",
                                       "--num_workers=4", "--wandb.enable=true",
                                       "--wandb.project=p", "--policy.push_to_hub=false",
                                       "--policy.dtype=bfloat16", "--optimizer.lr=1e-3",
                                       "--eval_freq=-1", "--policy.normalization_mapping",
                                       R"({"ACTION": "MEAN_STD", "STATE": "MEAN_STD"})"}),
            0);
  ASSERT_EQ(log_.warnings.size(), 5) << fmt::to_string(fmt::join(log_.warnings, "\n"));
  EXPECT_TRUE(contains(fmt::to_string(fmt::join(log_.warnings, "\n")),
                       {"--num_workers", "--wandb", "push_to_hub", "dtype", "--optimizer.*"}));
}

TEST_F(TrainCommand, OptimizerFlagsApplyWithoutThePreset) {
  ASSERT_EQ(run(new_run("run") +
                Words{"--steps=3", "--use_policy_training_preset=false", "--optimizer.lr=0.01",
                      "--scheduler.type=constant_with_warmup", "--scheduler.num_warmup_steps=2"}),
            0);
  EXPECT_EQ(metrics("run")[1]["lr"], 0.005);
}

TEST_F(TrainCommand, MistakesStopBeforeAnythingIsWritten) {
  const Words base = new_run("run");
  EXPECT_TRUE(is_refused(base + Words{"--peft.r=8"}, 2, {"--peft.*", "needs a trained policy"}));
  EXPECT_TRUE(
      is_refused(base + Words{"--policy.chunk_sise=8"}, 2, {"Did you mean --policy.chunk_size?"}));
  EXPECT_TRUE(is_refused(base + Words{"--policy.n_action_steps=99"}, 2, {"n_action_steps"}));
  EXPECT_TRUE(is_refused(base + Words{"--eval_steps=5"}, 2, {"--dataset.eval_split"}));
  EXPECT_TRUE(is_refused(base + Words{"--policy.device=cuda"}, 1, {"--policy.device=cpu"}));
  EXPECT_TRUE(is_refused(base + Words{"--resume=true"}, 1, {"no checkpoint"}));
  EXPECT_TRUE(is_refused(base + Words{"--use_policy_training_preset=false"}, 2, {"--scheduler"}));
  EXPECT_TRUE(is_refused(base + Words{"--env.episode_length=5"}, 2, {"--env.type"}));
  EXPECT_TRUE(is_refused({"trian"}, 2, {"sinew train"}));
  EXPECT_FALSE(fs::exists(folder_ / "run"));
  write_file(folder_ / "run/notes.txt", "mine");
  EXPECT_TRUE(is_refused(base, 1, {"already exists", "new folder with --output_dir."}));
}

TEST_F(TrainCommand, FineTunesALeRobotCheckpointUnderOtherCameraNamesAndPredicts) {
  const TinyCheckpoint base;
  const Words words{"train",
                    path("dataset.root", "data"),
                    path("output_dir", "run"),
                    "--policy.path",
                    base.path(),
                    "--steps=2",
                    "--threads=1"};
  const std::string map = R"({"observation.images.png":"observation.images.side"})";
  EXPECT_TRUE(is_refused(words, 1, {"observation.images.front", "--rename_map='" + map + "'"}));
  ASSERT_EQ(run(words + Words{"--rename_map=" + map}), 0);

  // The checkpoint remembers the map, and has the toys' sizes.
  Batch input = toy_episode(0);
  input.tensors.erase(kVideoCamera);
  write_batch(folder_ / "in", input);
  ASSERT_EQ(
      run({"predict", path("policy.path", "run"), path("input", "in"), path("output", "out")}), 0);
  EXPECT_EQ(read_batch(folder_ / "out").at(kAction).sizes(), at::IntArrayRef({4, 6, 2}));
}

TEST_F(TrainCommand, PredictGivesLeRobotsActionsAndLoss) {
  const TinyCheckpoint checkpoint;
  const Words words{"predict",           "--policy.path",       checkpoint.path(),
                    path("input", "in"), path("output", "out"), "--batch_size=2"};
  Batch input = reference_inputs();
  write_batch(folder_ / "in", input);
  ASSERT_EQ(run(words), 0);
  EXPECT_TRUE(close(read_batch(folder_ / "out").at("loss"),
                    reference_results().read("loss_norm_lr")[0].narrow(0, 0, 1), 1e-5));
  input.tensors.erase(kAction);
  write_batch(folder_ / "in", input);
  ASSERT_EQ(run(words), 0);
  EXPECT_TRUE(
      close(read_batch(folder_ / "out").at(kAction), reference_results().read("action"), 2e-5));

  input.tensors["observation.images.front"] =
      input.at("observation.images.front").permute({0, 3, 1, 2});
  write_batch(folder_ / "in", input);
  EXPECT_TRUE(is_refused(words, 1, {"observation.images.front", "channels last"}));
  input.task.pop_back();
  write_batch(folder_ / "in", input);
  EXPECT_TRUE(is_refused(words, 1, {"2 instructions"}));
}

TEST_F(TrainCommand, LowersTheHeldOutLossOnARealRobotsRecording) {
  const fs::path root = sample("cr5-banana-v21-cut");
  if (!fs::exists(root)) GTEST_SKIP() << root << " is not present";
  ASSERT_EQ(run({"train", "--dataset.root", root, "--policy.type=pi05", "--policy.size=tiny",
                 "--steps=40", "--dataset.eval_split=0.5", path("output_dir", "run")}),
            0);
  constexpr std::string_view kStart = "step:0 eval_loss:";
  const auto start = std::ranges::find_if(
      log_.infos, [&](const std::string& line) { return line.starts_with(kStart); });
  ASSERT_NE(start, log_.infos.end());
  EXPECT_LT(metrics("run").back()["eval_loss"].get<double>(),
            std::stod(start->substr(kStart.size())) / 2);
}

TEST_F(TrainCommand, TrainsResumesContinuesAndMergesAnAdapter) {
  const fs::path last = "checkpoints/last/pretrained_model";
  const auto from = [&](const char* source, const char* output) {
    return Words{"train",
                 path("dataset.root", "data"),
                 path("policy.path", source),
                 path("output_dir", output),
                 "--batch_size=3",
                 "--threads=1",
                 "--steps=4"};
  };
  const auto adapter_of = [&](const char* output) {
    return read_file(folder_ / output / last / "adapter_model.safetensors");
  };
  ASSERT_EQ(run(new_run("base") + Words{"--steps=1"}), 0);
  ASSERT_EQ(run(from("base", "whole") + Words{"--peft.target_modules=[\"q_proj\", \"fc1\"]",
                                              "--peft.full_training_modules=[action_out_proj]",
                                              "--peft.r=2", "--save_freq=2",
                                              "--dataset.eval_split=0.25", "--eval_steps=1"}),
            0);
  EXPECT_EQ(read_json(folder_ / "whole" / last / "train_config.json")["peft"]["r"], 2);
  EXPECT_EQ(read_json(folder_ / "whole" / last / "config.json")["use_peft"], true);

  fs::rename(folder_ / "base", folder_ / "moved");
  const Words resume{
      "train", "--resume=true", path("output_dir", "resumed"),
      path("config_path", "whole/checkpoints/000002/pretrained_model/train_config.json")};
  EXPECT_TRUE(is_refused(resume, 1, {"does not exist", "--policy.adapter_base"}));
  ASSERT_EQ(run(resume + Words{path("policy.adapter_base", "moved")}), 0);
  EXPECT_TRUE(adapter_of("resumed") == adapter_of("whole"));

  ASSERT_EQ(run(from("resumed", "further")), 0);
  EXPECT_EQ(adapter_of("further").size(), adapter_of("whole").size());
  EXPECT_FALSE(adapter_of("further") == adapter_of("whole"));
  ASSERT_EQ(run(from("resumed", "all") + Words{"--policy.use_peft=false"}), 0);
  EXPECT_TRUE(fs::exists(folder_ / "all" / last / "model.safetensors"));
  EXPECT_TRUE(is_refused({"train", "--resume=true", path("output_dir", "all"), "--peft.r=2"}, 2,
                         {"a run without LoRA"}));

  const Words merge{"merge", folder_ / "further", folder_ / "merged"};
  ASSERT_EQ(run(merge), 0);
  EXPECT_NE(run(merge), 0);
  EXPECT_TRUE(is_refused({"merge", folder_ / "merged", folder_ / "again"}, 2, {"no adapter"}));
  for (const char* source : {"moved", "further"}) fs::remove_all(folder_ / source);
  EXPECT_EQ(run(from("merged", "anew") + Words{"--peft.r=1"}), 0);
}

}  // namespace
}  // namespace sinew::test
