#include "base/json.h"
#include "cli/commands.h"
#include "data/robots.h"
#include "eval/results.h"
#include "report/report.h"
#include "support/s3.h"

namespace sinew::test {
namespace {

class PathsInBuckets : public ::testing::Test {
 protected:
  using Words = std::vector<std::string>;

  int run(const Words& words) {
    ::testing::internal::CaptureStdout();
    const int status = run_program(words);
    output_ = ::testing::internal::GetCapturedStdout();
    return status;
  }

  /// Returns the URL.
  std::string send(const fs::path& path, const std::string& key) {
    EXPECT_EQ(run({"sync", path, bucket_.url(key)}), 0);
    return bucket_.url(key);
  }

  int train(const std::string& name, Words words) {
    words.insert(words.begin(), {"train", "--batch_size=2", "--steps=1", "--threads=1",
                                 "--memory.check=false", "--output_dir", folder_ / name});
    return run(words);
  }

  [[nodiscard]] std::string saved(const std::string& name, const std::string& file) const {
    return read_file(folder_ / name / "checkpoints/last/pretrained_model" / file);
  }

  [[nodiscard]] bool has_fetched(const std::string& part) const {
    return std::ranges::any_of(bucket_.requests(), [&](const ProxiedRequest& request) {
      return request.method == "GET" && request.target.find(part) < request.target.find('?');
    });
  }

  static constexpr const char* kPi05 = "--policy.type=pi05";
  static constexpr const char* kTinySize = "--policy.size=tiny";
  static constexpr const char* kFewPixels = "--policy.image_resolution=[8,8]";

  TemporaryFolder folder_;
  CapturedLog log_;
  TestBucket bucket_;
  std::string output_;
};

TEST_F(PathsInBuckets, SyncCopiesAFileEitherWayAndSaysWhenItFails) {
  write_file(folder_ / "a b", "text");
  ASSERT_EQ(run({"sync", folder_ / "a b", bucket_.url("in/"), "--dry_run"}), 0);
  EXPECT_EQ(output_, "\"a b\"\n");
  send(folder_ / "a b", "in/");
  send(folder_ / "a b", "renamed");
  EXPECT_EQ(bucket_.keys(), (Words{"in/a b", "renamed"}));
  ASSERT_EQ(run({"sync", bucket_.url("renamed"), folder_ / "new/"}), 0);
  EXPECT_EQ(read_file(folder_ / "new/renamed"), "text");
  EXPECT_EQ(run({"sync", folder_ / "a b", folder_ / "c"}), 2);
  EXPECT_EQ(run({"sync", folder_ / "missing", bucket_.url()}), 1);
  EXPECT_EQ(run({"sync", bucket_.url("missing"), folder_ / "c"}), 1);
  bucket_.set_away(true);
  EXPECT_EQ(run({"sync", folder_ / "a b", bucket_.url(), "--remote.retry_s=0"}), 1);
  EXPECT_TRUE(contains(log_.warnings.back(), {"cannot be reached"}));
}

TEST_F(PathsInBuckets, TrainingEqualsThatFromDiskAndSavesTheUrls) {
  const fs::path arm = record_arm(folder_ / "arm");
  const std::string data = send(arm, "数据 sets/arm");
  ASSERT_EQ(train("local", {"--dataset.root", arm, kPi05, kTinySize, kFewPixels}), 0);
  ASSERT_EQ(train("base", {"--dataset.root", data, kPi05, kTinySize, kFewPixels}), 0);
  EXPECT_TRUE(saved("base", "model.safetensors") == saved("local", "model.safetensors"));
  EXPECT_TRUE(contains(saved("base", "train_config.json"), {'"' + data + '"'}));

  const std::string base = send(folder_ / "base", "runs/base");
  ASSERT_EQ(train("lora", {"--dataset.root", data, "--policy.path", base, "--peft.r=2"}), 0);
  EXPECT_TRUE(contains(saved("lora", "adapter_config.json"), {'"' + base + "/checkpoints/0"}));
  EXPECT_FALSE(has_fetched("training_state"));
  for (const auto& entry : fs::recursive_directory_iterator(folder_ / "lora/checkpoints")) {
    if (entry.path().extension() != ".json") continue;
    EXPECT_FALSE(contains(read_file(entry), {"sinew/buckets"})) << entry.path();
  }
  const std::string last = "/checkpoints/last/pretrained_model";
  EXPECT_EQ(run({"merge", "--policy.path", send(folder_ / "lora", "runs/lora") + last,
                 "--output_dir", folder_ / "merged"}),
            0);
  ASSERT_EQ(train("again", {"--config_path", base + last + "/train_config.json"}), 0);
  EXPECT_TRUE(saved("again", "model.safetensors") == saved("local", "model.safetensors"));
  EXPECT_EQ(run({"train", "--dataset.root", arm, kPi05, kTinySize, "--output_dir", base}), 2);
  EXPECT_TRUE(contains(log_.warnings.back(), {"--remote.url"}));
}

TEST_F(PathsInBuckets, RldsIsFoundMixedAndConverted) {
  const std::string all = send(fixture("data/rlds"), "rlds");
  ASSERT_EQ(run({"dataset", "info", all + "/bridge_orig", "--json"}), 0);
  EXPECT_EQ(parse_json(output_, "stdout").at("total_frames"), 15);
  const std::string both = fmt::format("[{0}/bridge_orig,{0}/libero_goal_no_noops/1.0.0]", all);
  ASSERT_EQ(train("mixed",
                  {"--dataset.root", both, "--policy.type=openvla", kTinySize,
                   "--policy.num_images_in_input=1",
                   R"(--rename_map={"observation.images.image_0": "observation.images.image"})"}),
            0);
  EXPECT_TRUE(contains(saved("mixed", "sinew_train_config.json"), {'"' + all + "/libero_goal"}));
  EXPECT_EQ(run({"dataset", "info", all}), 1);
  EXPECT_FALSE(has_fetched("every_kind-"));

  const Words convert{"dataset", "convert", all + "/bridge_orig", bucket_.url("converted")};
  ASSERT_EQ(run(convert), 0);
  EXPECT_EQ(run(convert), 1);
  EXPECT_EQ(run({"dataset", "check", bucket_.url("converted")}), 0);
  ASSERT_EQ(run({"dataset", "edit", bucket_.url("converted"), bucket_.url("parts"),
                 "--split={a: [0], b: [1]}"}),
            0);
  EXPECT_EQ(run({"dataset", "check", bucket_.url("parts/b")}), 0);
}

TEST_F(PathsInBuckets, AReportEqualsThatFromDiskAndFetchesOnlyWhatItShows) {
  ASSERT_EQ(
      train("run", {"--dataset.root", record_arm(folder_ / "arm"), kPi05, kTinySize, kFewPixels}),
      0);
  EvalResults results;
  for (int i = 0; i < 15; ++i) {
    const fs::path video = folder_ / fmt::format("run/eval/videos/film_{}.mp4", i);
    write_file(video, "....ftyp", Durability::kProcess);
    if (i == 1) fs::resize_file(video, kReportVideoBytes + 1);
    results.episodes.push_back({.task_group = "tabletop", .episode = i, .video = video});
  }
  write_results(folder_ / "run/eval", results);
  fs::remove(results.episodes[0].video);
  ASSERT_EQ(run({"report", send(folder_ / "run", "run"), "--output", folder_ / "far.html"}), 0);
  ASSERT_EQ(run({"report", folder_ / "run", "--output", folder_ / "near.html"}), 0);
  EXPECT_EQ(read_file(folder_ / "far.html"), read_file(folder_ / "near.html"));
  EXPECT_TRUE(has_fetched("film_13.mp4"));
  for (const char* unread : {"film_1.mp4", "film_14.mp4", ".safetensors"}) {
    EXPECT_FALSE(has_fetched(unread)) << unread;
  }
  EXPECT_EQ(run({"report", bucket_.url("run/eval/videos"), "--output", folder_ / "far.html"}), 1);
  EXPECT_TRUE(
      contains(log_.warnings.back(), {bucket_.url("run/eval/videos"), "nothing to report"}));
}

TEST_F(PathsInBuckets, TokenizersConfigsAndOthersCheckpointsAreRead) {
  ASSERT_EQ(run({"tokenize", fixture("tokenizers/gemma"), "pick up"}), 0);
  const std::string ids = output_;
  write_json(folder_ / "flags.json",
             {{"tokenizer", send(fixture("tokenizers/gemma"), "words")}, {"texts", {"pick up"}}});
  ASSERT_EQ(run({"tokenize", "--config_path", send(folder_ / "flags.json", "flags.json")}), 0);
  EXPECT_EQ(output_, ids);

  const auto exported = [&](const std::string& source) {
    fs::remove(folder_ / "a.safetensors");
    EXPECT_EQ(run({"export", "--policy.path", source, "--output", folder_ / "a.safetensors"}), 0);
    return read_file(folder_ / "a.safetensors");
  };
  const fs::path genesis = fixture("rsl_rl/genesis");
  EXPECT_TRUE(exported(send(genesis, "one")) == exported(genesis));
  EXPECT_TRUE(exported(send(genesis, "two") + "/model_300.pt") == exported(genesis));
  EXPECT_TRUE(has_fetched("two/cfgs.pkl"));
}

}  // namespace
}  // namespace sinew::test
