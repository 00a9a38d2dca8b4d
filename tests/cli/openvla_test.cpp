// Fine-tuning OpenVLA with `sinew train`, from LeRobot datasets.

#include <ATen/ATen.h>

#include "cli/commands.h"
#include "data/robots.h"
#include "device/runtime.h"
#include "layers/parameters.h"
#include "support/ranks.h"
#include "support/tiny_openvla.h"

namespace sinew::test {
namespace {

class OpenVlaCommand : public ::testing::Test {
 protected:
  using Flags = std::vector<std::string>;

  void TearDown() override { start_runtime({.threads = 1, .precision = "fp32"}); }

  /// Four steps from the plain checkpoint, on the arm's two cameras, state of 3 and action of 2.
  [[nodiscard]] Flags train(const std::string& output, const Flags& more = {}) const {
    Flags words{"train", fmt::format("--policy.path={}", base_.path()),
                fmt::format("--output_dir={}", folder_ / output), "--policy.optimizer_lr=1e-2",
                // This keeps Adam from magnifying the rounding of gradients that should be zero.
                "--policy.optimizer_eps=1e-2", "--global_batch_size=5", "--steps=4", "--log_freq=1",
                "--threads=1", "--precision=fp32"};
    for (const Flags& flags : {data_, method_, more}) {
      words.insert(words.end(), flags.begin(), flags.end());
    }
    return words;
  }

  ::testing::AssertionResult runs(const Flags& words, int status = 0) {
    ::testing::internal::CaptureStdout();
    const int actual = run_program(words);
    printed_ = ::testing::internal::GetCapturedStdout();
    // Without OFT, the wrist's camera is left over.
    std::erase_if(log_.warnings, [](const std::string& warning) {
      return warning.starts_with("The policy does not use");
    });
    if (actual == status) return ::testing::AssertionSuccess();
    return ::testing::AssertionFailure() << fmt::format("status {}: {}", actual, log_.warnings);
  }

  [[nodiscard]] fs::path saved(const std::string& output) const {
    return folder_ / output / "checkpoints/last/pretrained_model";
  }

  [[nodiscard]] at::Tensor figures(const std::string& output) const {
    std::vector<double> values;
    for (const Json& row : read_json_lines(folder_ / output / "metrics.jsonl")) {
      values.insert(values.end(), {row.at("loss"), row.at("grad_norm"), row.at("l1_loss"),
                                   row.value("action_accuracy", -1.0)});
    }
    return at::tensor(values).view({-1, 4});
  }

  /// All that the folder's policy computes with, side by side.
  static at::Tensor weights(const fs::path& folder) {
    const auto policy = plan_policy({.path = folder, .peft = {.is_resumed = true}}, {})
                            ->build(PolicyUse::kTraining, 0);
    std::vector<at::Tensor> parts;
    for (const Parameter& parameter : policy->parameters().all()) {
      if (parameter.trainable) parts.push_back(parameter.value.detach().flatten());
    }
    return at::cat(parts);
  }

  [[nodiscard]] at::Tensor actions(const fs::path& folder, const std::string& key = "") const {
    const auto policy =
        plan_policy({.path = folder, .unnorm_key = key}, {})->build(PolicyUse::kInference, 0);
    return predict(*policy, open_dataset(arm_)->read(std::vector<std::int64_t>{0, 9},
                                                     {{kTop, kWrist, kState}}));
  }

  TemporaryFolder folder_;
  CapturedLog log_;
  TinyOpenVla base_;
  fs::path arm_ = record_arm(folder_ / "arm");
  Flags data_{fmt::format("--dataset.root={}", arm_)};
  Flags method_;
  std::string printed_;
};

/// The parameters are the variant and the method.
class OpenVlaRun : public OpenVlaCommand,
                   public ::testing::WithParamInterface<std::tuple<std::string, std::string>> {
 protected:
  OpenVlaRun() {
    if (is_oft_) method_ = {"--policy.variant=oft", "--policy.chunk_size=3"};
    if (std::get<1>(GetParam()) == "lora") method_.emplace_back("--peft.r=4");
  }

  bool is_oft_ = std::get<0>(GetParam()) == "oft";
};

TEST_P(OpenVlaRun, LearnsAndLeavesAFolderThatRunsByItself) {
  ASSERT_TRUE(runs(train("run", {"--steps=30", "--log_freq=10", "--dataset.eval_split=0.3"})));
  EXPECT_EQ(log_.warnings, Flags());
  const at::Tensor rows = figures("run");
  EXPECT_LT(rows[2][0].item<double>(), 0.9 * rows[0][0].item<double>());
  EXPECT_EQ(rows[0][3].item<double>() >= 0, !is_oft_);
  const std::string logged = fmt::format("{}", log_.infos);
  EXPECT_TRUE(contains(logged, {fmt::format("l1_loss:{:.4g}", rows[2][2].item<double>())}));
  EXPECT_EQ(static_cast<bool>(contains(logged, {"action_accuracy:"})), !is_oft_);
  EXPECT_EQ(read_json(saved("run") / "dataset_statistics.json").begin().key(), "arm");

  const at::Tensor own = actions(saved("run"));
  EXPECT_EQ(own.sizes(), at::IntArrayRef({2, is_oft_ ? 3 : 1, 2}));
  // The arm's actions lie around 10.
  EXPECT_NEAR(own.mean().item<double>(), 10, 3);
  if (std::get<1>(GetParam()) != "lora") return;
  ASSERT_TRUE(runs({"merge", folder_ / "run", folder_ / "merged"}));
  fs::remove_all(base_.path());
  EXPECT_TRUE(close(actions(folder_ / "merged"), own, 1e-4));
}

TEST_P(OpenVlaRun, ResumingAndRecomputingChangeNoBit) {
  ASSERT_TRUE(runs(train("straight", {"--ema.decay=0.5"})));
  ASSERT_TRUE(runs(train("stopped", {"--ema.decay=0.5", "--steps=1", "--resume=auto"})));
  ASSERT_TRUE(runs(train("stopped", {"--ema.decay=0.5", "--steps=2", "--resume=auto"})));
  ASSERT_TRUE(runs({"train", "--resume=true", fmt::format("--output_dir={}", folder_ / "stopped"),
                    "--steps=4", "--policy.gradient_checkpointing=true"}));
  EXPECT_EQ(log_.warnings, Flags());
  EXPECT_TRUE(figures("stopped").equal(figures("straight")));
  EXPECT_TRUE(weights(saved("stopped")).equal(weights(saved("straight"))));
  const at::Tensor average = weights(saved("stopped").concat("_ema"));
  EXPECT_TRUE(average.equal(weights(saved("straight").concat("_ema"))));
  EXPECT_FALSE(average.equal(weights(saved("straight"))));
}

TEST_P(OpenVlaRun, TwoRanksEqualOneInEveryMode) {
  ASSERT_TRUE(runs(train("one")));
  const at::Tensor expected = weights(saved("one"));
  for (const std::string mode : {"ddp", "zero2", "fsdp"}) {
    const Finished run =
        run_sinew(train(mode, {"--nproc=2", "--parallel=" + mode, "--batch_size=2"}));
    ASSERT_EQ(run.status, 0) << run.err;
    EXPECT_TRUE(close(figures(mode), figures("one"), 1e-5, 1e-4)) << mode;
    EXPECT_TRUE(close(weights(saved(mode)), expected, 2e-5)) << mode;
  }
}

INSTANTIATE_TEST_SUITE_P(Cases, OpenVlaRun,
                         ::testing::Combine(::testing::Values("tokens", "oft"),
                                            ::testing::Values("full", "lora")));

TEST_F(OpenVlaCommand, AMixtureKeepsEachRobotsStatisticsAndActionSize) {
  const Json entries{{{"root", arm_}}, crane_entry(record_crane(folder_ / "crane"))};
  data_ = {"--dataset.mixture=" + entries.dump()};
  ASSERT_TRUE(runs(train("run")));
  ASSERT_TRUE(runs(train("apart", {"--batch_size=1"})));
  EXPECT_TRUE(close(figures("apart"), figures("run"), 1e-5, 1e-4));
  EXPECT_TRUE(fails_with([&] { static_cast<void>(actions(saved("run"))); }, {"arm", "crane"}));
  for (const auto& [robot, size, level] : {std::tuple{"arm", 2, 10}, {"crane", 4, 500}}) {
    const at::Tensor own = actions(saved("run"), robot);
    EXPECT_EQ(own.size(2), size);
    EXPECT_NEAR(own.mean().item<double>(), level, 3);
  }
  EXPECT_TRUE(runs(train("oft", {"--policy.variant=oft", "--policy.chunk_size=2",
                                 "--policy.num_images_in_input=1"}),
                   2));
  EXPECT_TRUE(contains(log_.warnings.back(), {"arm and crane differ"}));
  EXPECT_TRUE(runs(train("wrist", {fmt::format("--policy.cameras=[{}]", kWrist)}), 1));
  EXPECT_TRUE(contains(log_.warnings.back(), {"crane lacks", "--policy.cameras"}));
}

TEST_F(OpenVlaCommand, TheRenameMapIsSavedAndAppliesUntilReplaced) {
  const RenameMap swap{{kTop, kWrist}, {kWrist, kTop}};
  const auto map_of = [](const fs::path& folder, const std::string& key = "") {
    return plan_policy({.path = folder, .unnorm_key = key}, {})->spec().rename_map;
  };
  ASSERT_TRUE(runs(train("run", {"--steps=1", "--rename_map=" + Json(swap).dump()})));
  EXPECT_EQ(map_of(saved("run")), swap);
  EXPECT_EQ(plan_policy({.path = saved("run")}, RenameMap())->spec().rename_map, RenameMap());

  const std::string from_run = fmt::format("--policy.path={}", saved("run"));
  ASSERT_TRUE(runs(train("tuned", {"--steps=1", from_run, "--peft.r=4"})));
  ASSERT_TRUE(runs({"merge", folder_ / "tuned", folder_ / "merged"}));
  EXPECT_EQ(map_of(folder_ / "merged"), swap);

  const Json entries{{{"root", arm_}, {"rename_map", swap}},
                     crane_entry(record_crane(folder_ / "crane"))};
  data_ = {"--dataset.mixture=" + entries.dump()};
  ASSERT_TRUE(runs(train("straight", {"--steps=2"})));
  ASSERT_TRUE(runs(train("mixed", {"--steps=1", "--resume=auto"})));
  ASSERT_TRUE(runs(train("mixed", {"--steps=2", "--resume=auto"})));
  EXPECT_TRUE(figures("mixed").equal(figures("straight")));
  EXPECT_EQ(map_of(saved("mixed"), "arm"), swap);
  EXPECT_EQ(map_of(saved("mixed"), "crane"), (RenameMap{{"video.front", kTop}}));
}

TEST_F(OpenVlaCommand, TheMemoryEstimateFollowsTheMethodAndTheSpeedupsVerify) {
  const auto estimate = [&](Flags flags) {
    flags.emplace_back("--memory.estimate_only=true");
    EXPECT_TRUE(runs(train("run", flags)));
    return parse_json(printed_, "the estimate")["parts"];
  };
  const Json full = estimate({});
  // Two moments for each weight that is read, which nearly all are.
  EXPECT_NEAR(full["optimizer"].get<double>() / full["weights"].get<double>(), 1.95, 0.04);
  EXPECT_LT(estimate({"--peft.r=4"})["optimizer"], full["optimizer"].get<double>() / 10);
  EXPECT_GT(estimate({"--global_batch_size=16", "--batch_size=16"})["activations"],
            2 * full["activations"].get<double>());

  for (const char* variant : {"tokens", "oft"}) {
    Flags words = train("run", {"--verify.steps=1", "--policy.chunk_size=1",
                                fmt::format("--policy.variant={}", variant)});
    words.front() = "verify";
    words.insert(words.begin(), "opt");
    EXPECT_TRUE(runs(words)) << printed_;
    EXPECT_TRUE(contains(printed_, {"skip_padding", "fused_attention"}));
  }
}

TEST_F(OpenVlaCommand, WarnsOfAValueThatItsQuantilesWouldFreeze) {
  Json statistics = read_json(arm_ / "meta/stats.json");
  statistics[kAction]["q01"][1] = statistics[kAction]["q99"][1];
  write_json(arm_ / "meta/stats.json", statistics);
  ASSERT_TRUE(runs(train("run", {"--steps=1"})));
  ASSERT_EQ(log_.warnings.size(), 1);
  EXPECT_TRUE(contains(log_.warnings[0], {"action[1] of arm", "normalization_type=bounds"}));
  ASSERT_TRUE(runs(train("wide", {"--steps=1", "--policy.normalization_type=bounds"})));
  EXPECT_EQ(log_.warnings.size(), 1);
}

TEST_F(OpenVlaCommand, SettingsThatCannotWorkAreRefused) {
  for (const auto& [flag, part] : {std::pair{"--policy.chunk_size=4", "--policy.variant=oft"},
                                   {"--policy.num_images_in_input=3", "3 cameras"},
                                   {"--policy.cameras=[top]", "observation.images.top"},
                                   {"--policy.cameras=[front]", "--dataset.mapping"},
                                   {"--policy.use_film=true", "FiLM"},
                                   // Every episode is shorter than its chunk of 8.
                                   {"--policy.variant=oft", "chunk_size"}}) {
    EXPECT_FALSE(runs(train("run", {flag}))) << flag;
    EXPECT_TRUE(contains(log_.warnings.back(), {part}));
  }
}

}  // namespace
}  // namespace sinew::test
