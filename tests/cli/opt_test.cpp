#include <ATen/ATen.h>

#include "base/speedup_record.h"
#include "cli/commands.h"
#include "data/recordings.h"
#include "device/runtime.h"
#include "support/ranks.h"

namespace sinew::test {
namespace {

using Flags = std::vector<std::string>;

class OptCommand : public ::testing::Test {
 protected:
  void SetUp() override { record_toys(folder_ / "data", 4); }
  void TearDown() override { start_runtime({.threads = 1, .precision = "fp32"}); }

  int run(const Flags& words) {
    log_.warnings.clear();
    ::testing::internal::CaptureStdout();
    const int status = run_program(words);
    printed_ = ::testing::internal::GetCapturedStdout();
    return status;
  }

  /// `command`, the flags of a tiny run into `output`, and `more`.
  [[nodiscard]] Flags tiny(Flags command, const fs::path& output, const Flags& more) const {
    command.insert(command.end(),
                   {fmt::format("--dataset.root={}", folder_ / "data"),
                    fmt::format("--output_dir={}", folder_ / output), "--policy.type=pi05",
                    "--policy.size=tiny", "--policy.image_resolution=[8,8]", "--policy.device=cpu",
                    "--policy.tokenizer_max_length=40", "--batch_size=2", "--threads=1",
                    "--steps=2", fmt::format("--feature_cache.dir={}", folder_ / "features")});
    command.insert(command.end(), more.begin(), more.end());
    return command;
  }
  int train(const fs::path& output, const Flags& more) {
    return run(tiny({"train"}, output, more));
  }
  int verify(const Flags& more) {
    return run(tiny({"opt", "verify", "--verify.steps", "1"}, "data", more));
  }

  [[nodiscard]] Json record_of(const fs::path& output) const {
    return read_json(folder_ / output / "speedups.json")["speedups"];
  }
  [[nodiscard]] std::string complaint() const {
    return log_.warnings.empty() ? "" : log_.warnings.back();
  }

  TemporaryFolder folder_;
  CapturedLog log_;
  std::string printed_;
};

TEST_F(OptCommand, ListShowsEveryEntry) {
  ASSERT_EQ(run({"opt", "list", "--json"}), 0);
  const Json entries = parse_json(printed_, "list")["speedups"];
  ASSERT_EQ(entries.size(), kSpeedupCount);
  ASSERT_EQ(run({"opt", "list"}), 0);
  for (const Json& entry : entries) {
    EXPECT_TRUE(contains(printed_, {fmt::format("{} ({})", entry["name"].get<std::string>(),
                                                entry["exactness"].get<std::string>())}));
    EXPECT_NE(entry["applies_to"], "");
  }
  EXPECT_EQ(run({"opt"}), 2);
  EXPECT_EQ(run({"opt", "verify", "--verify.only=[fused]"}), 2);
}

TEST_F(OptCommand, ARunRecordsWhatApplied) {
  ASSERT_EQ(train("run", {"--opt.fused_rope=false", "--opt.skip_padding=true"}), 0) << complaint();
  Json record = record_of("run");
  for (const char* name : {"fuse_projections", "skip_padding", "frame_cache", "prefetch"}) {
    EXPECT_EQ(record[name]["applied"], true) << name;
  }
  EXPECT_EQ(record["fused_rope"]["reason"], "it is switched off");
  EXPECT_EQ(record["skip_masked_cameras"]["reason"], "no camera is absent");
  EXPECT_EQ(record["feature_cache"]["reason"],
            "the layers that see the pictures are being trained");
  EXPECT_EQ(record["overlap_reduce"]["reason"], "there is only one rank");
  for (const Speedup speedup : all_speedups()) {
    EXPECT_FALSE(notes_on(speedup).is_applied && !why_ruled_out(speedup).empty());
  }
}

TEST_F(OptCommand, ANamedEntryThatCannotApplyStopsTheRun) {
  for (const char* name : {"cuda_graphs", "fold_batch_norm", "prefetch_weights"}) {
    EXPECT_EQ(train("early", {fmt::format("--opt.{}=true", name)}), 1);
    EXPECT_TRUE(contains(complaint(), {name, "cannot apply"}));
    EXPECT_FALSE(fs::exists(folder_ / "early"));
  }
  EXPECT_EQ(train("late", {"--opt.text_buckets=true"}), 1);
  EXPECT_TRUE(contains(complaint(), {"text_buckets", "packs the prompts"}));
  EXPECT_FALSE(fs::exists(folder_ / "late/checkpoints/last"));
}

TEST_F(OptCommand, ANamedEntryIsNotMissedIfTheFeatureCacheSparesItsLayers) {
  const auto train_frozen = [&](const fs::path& output) {
    Flags words = tiny({"train"}, output, {"--opt.pack_weights=true", "--save_checkpoint=false"});
    std::erase_if(words, [](const std::string& word) { return word.starts_with("--policy."); });
    words.insert(words.end(), {"--policy.type=act", "--policy.size=tiny", "--policy.device=cpu",
                               "--policy.optimizer_lr_backbone=0"});
    return run(words);
  };
  ASSERT_EQ(train_frozen("cold"), 0) << complaint();
  EXPECT_EQ(record_of("cold")["pack_weights"]["applied"], true);
  ASSERT_EQ(train_frozen("warm"), 0) << complaint();
  EXPECT_TRUE(contains(dump_json(record_of("warm")["pack_weights"]), {"feature cache"}));
}

TEST_F(OptCommand, WhatAnEarlierRunNamedOnlyStepsAside) {
  ASSERT_EQ(train("run", {"--opt.all=true", "--opt.fused_norm=false"}), 0) << complaint();
  const fs::path saved = folder_ / "run/checkpoints/last/pretrained_model/sinew_train_config.json";
  Json config = read_json(saved);
  config["opt"]["overlap_copies"] = true;
  write_json(saved, config);
  ASSERT_EQ(
      run({"train", "--resume=true", "--steps=3", fmt::format("--output_dir={}", folder_ / "run")}),
      0)
      << complaint();
  EXPECT_TRUE(contains(dump_json(record_of("run")["overlap_copies"]), {"runs on the CPU"}));
  EXPECT_EQ(record_of("run")["fused_norm"]["enabled"], false);
  EXPECT_EQ(read_json(saved)["opt"]["overlap_copies"], true);
}

TEST_F(OptCommand, VerifyComparesEachEntryAndWritesNothing) {
  ASSERT_EQ(verify({"--json", "--policy.train_expert_only=true"}), 0) << complaint();
  Json report = parse_json(printed_, "report");
  EXPECT_EQ(report["noise"]["identical"], true);
  Json& entries = report["speedups"];
  EXPECT_EQ(entries.size(), kSpeedupCount + 1);
  for (const char* name : {"frame_cache", "prefetch"}) EXPECT_EQ(entries[name]["identical"], true);
  EXPECT_EQ(entries["feature_cache"]["verdict"], "holds");
  EXPECT_EQ(entries["feature_cache"]["warm_caches"], true);
  EXPECT_GT(entries["all"]["gradient_change"], 0);
  EXPECT_LT(entries["all"]["gradient_change"], 1e-4);
  EXPECT_EQ(entries["all"]["time_is_clear"], false);
  EXPECT_EQ(entries["cuda_graphs"]["verdict"], "not_applied");
  EXPECT_FALSE(fs::exists(folder_ / "features") || fs::exists(folder_ / "data/speedups.json"));
}

TEST_F(OptCommand, ARecipeTurnsOffWhatExceedsAndTrainTakesIt) {
  const fs::path recipe = folder_ / "recipe.json";
  ASSERT_EQ(
      verify({"--verify.only=[fuse_projections, prefetch, cuda_graphs]", "--verify.tolerance=0",
              "--opt.fused_rope=false", fmt::format("--verify.write_recipe={}", recipe)}),
      1);
  EXPECT_TRUE(contains(printed_, {"EXCEEDS", "Not applied"}));
  EXPECT_TRUE(contains(complaint(), {"fuse_projections is not equal within rounding"}));
  EXPECT_EQ(dump_json(read_json(recipe)["opt"]),
            R"({"all":true,"fuse_projections":false,"fused_rope":false,"prefetch":true})");

  write_json(folder_ / "options.json", {{"opt", {{"recipe", recipe}}}});
  ASSERT_EQ(train("run", {fmt::format("--config_path={}", folder_ / "options.json"),
                          "--opt.fused_rope=true"}),
            0)
      << complaint();
  fs::remove(recipe);
  ASSERT_EQ(
      run({"train", "--resume=true", "--steps=3", fmt::format("--output_dir={}", folder_ / "run")}),
      0)
      << complaint();
  EXPECT_EQ(record_of("run")["fuse_projections"]["enabled"], false);
  EXPECT_EQ(record_of("run")["fused_rope"]["enabled"], true);
}

TEST_F(OptCommand, ARecipeNamesNothingThatNeedsWhatItTurnsOff) {
  const fs::path recipe = folder_ / "recipe.json";
  Flags words = tiny({"opt", "verify", "--verify.steps=1", "--verify.tolerance=0",
                      "--verify.only=[fused_attention]", "--opt.mask_free_attention=true",
                      fmt::format("--verify.write_recipe={}", recipe)},
                     "run", {});
  std::erase_if(words, [](const std::string& word) {
    return word == "--policy.type=pi05" || word.starts_with("--policy.image_resolution");
  });
  words.emplace_back("--policy.type=smolvla");
  ASSERT_EQ(run(words), 1) << complaint();
  EXPECT_EQ(dump_json(read_json(recipe)["opt"]), R"({"all":true,"fused_attention":false})");
}

TEST_F(OptCommand, BucketsInPlaceOfPackingChangeNoResult) {
  ASSERT_EQ(verify({"--json", "--verify.only=[text_buckets]", "--opt.skip_padding=false",
                    "--opt.text_buckets=true", "--policy.train_expert_only=true"}),
            0)
      << complaint();
  EXPECT_EQ(parse_json(printed_, "report")["speedups"]["text_buckets"]["verdict"], "holds");
}

TEST_F(OptCommand, VerifyTriesTheEntriesOfSeveralRanks) {
  const auto ran =
      run_sinew(tiny({"opt", "verify", "--verify.steps=1", "--json", "--nproc=2", "--parallel=fsdp",
                      "--verify.only=[overlap_reduce,prefetch_weights,fuse_projections]"},
                     "run", {}));
  ASSERT_EQ(ran.status, 0) << ran.err;
  Json entries = parse_json(ran.out, "report")["speedups"];
  EXPECT_EQ(entries["overlap_reduce"]["identical"], true);
  EXPECT_EQ(entries["prefetch_weights"]["identical"], true);
  EXPECT_GT(entries["fuse_projections"]["gradient_change"], 0);
  EXPECT_FALSE(fs::exists(folder_ / "run"));
}

TEST_F(OptCommand, LeRobotsFlagMakesARunDeterministic) {
  ASSERT_EQ(train("run", {"--cudnn_deterministic=true", "--save_checkpoint=false"}), 0);
  EXPECT_TRUE(is_deterministic());
  EXPECT_EQ(complaint(), "");
}

}  // namespace
}  // namespace sinew::test
