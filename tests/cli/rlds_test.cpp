#include <ATen/ATen.h>

#include "cli/commands.h"
#include "data/dataset.h"
#include "formats/safetensors.h"
#include "support/ranks.h"

namespace sinew::test {
namespace {

class RldsCommand : public ::testing::Test {
 protected:
  using Words = std::vector<std::string>;

  static std::string set(const std::string& name) { return fixture("data/rlds") / name; }

  [[nodiscard]] Words with_index(Words words) const {
    words.push_back(fmt::format("--dataset.index_dir={}", folder_ / "index"));
    return words;
  }

  int run(const Words& words) {
    ::testing::internal::CaptureStdout();
    const int status = run_program(with_index(words));
    output_ = ::testing::internal::GetCapturedStdout();
    return status;
  }

  [[nodiscard]] Words train(const std::string& root, const std::string& name, Words more) const {
    more.insert(more.begin(), {"train", "--dataset.root=" + root, "--batch_size=2", "--steps=2",
                               "--threads=1", "--log_freq=1", "--memory.check=false",
                               fmt::format("--output_dir={}", folder_ / name)});
    return more;
  }

  [[nodiscard]] fs::path saved(const std::string& name, const std::string& step = "last") const {
    return folder_ / name / "checkpoints" / step / "pretrained_model";
  }

  [[nodiscard]] Json statistics(const std::string& name) const {
    return read_json(saved(name) / "dataset_statistics.json");
  }

  static constexpr const char* kOpenVla = "--policy.type=openvla";
  static constexpr const char* kTiny = "--policy.size=tiny";

  TemporaryFolder folder_;
  CapturedLog log_;
  std::string output_;
};

TEST_F(RldsCommand, InfoShowsWhatIsStoredAndAMappingToSave) {
  ASSERT_EQ(run({"dataset", "info", set("bridge_orig"), "--json"}), 0);
  const Json info = parse_json(output_, "stdout");
  EXPECT_EQ(info.at("total_episodes"), 3);
  EXPECT_EQ(info.at("total_frames"), 15);
  EXPECT_EQ(info.at("episodes_without_instruction"), 1);
  EXPECT_EQ(info.at("splits").at("val"), 1);
  EXPECT_TRUE(info.at("features").contains("observation.images.image_1"));

  ASSERT_EQ(run({"dataset", "info", set("bridge_orig")}), 0);
  write_file(folder_ / "mapping.yaml", output_.substr(output_.find("  version: 1")));
  const std::string flag = fmt::format("--dataset.mapping={}", folder_ / "mapping.yaml");
  ASSERT_EQ(run({"dataset", "info", set("bridge_orig"), "--json", flag}), 0);
  const Json mapped = parse_json(output_, "stdout");
  EXPECT_EQ(mapped.at("total_frames"), 9);
  EXPECT_EQ(mapped.at("mapping"), info.at("mapping"));
}

TEST_F(RldsCommand, ConvertsToACopyWithTheSameValues) {
  ASSERT_EQ(run({"dataset", "check", set("every_kind")}), 0);
  EXPECT_TRUE(contains(output_, {"1 of 5 episodes have no instruction"}));
  ASSERT_EQ(run({"dataset", "convert", set("every_kind"), folder_ / "copy"}), 0);
  EXPECT_TRUE(contains(log_.warnings.back(), {"10 fps", "--fps"}));
  const auto copy = open_dataset(folder_ / "copy");
  const Batch expected = read_batch(set("every_kind.safetensors"));
  const Batch actual = copy->read(frames_of(copy->info(), copy->info().episode_indices()),
                                  {feature_names(copy->info().features)});
  EXPECT_EQ(actual.task, expected.task);
  for (const auto& [name, values] : expected.tensors) {
    EXPECT_TRUE(actual.at(name).equal(values)) << name;
  }
  EXPECT_EQ(
      copy->stored(*find_feature(copy->info().other_features, "note"), copy->info().episode(1))
          .items,
      (Words{"step 0", "step 1"}));

  ASSERT_EQ(run({"dataset", "convert", set("every_kind"), folder_ / "less", "--fps=15",
                 "--features=[action]"}),
            0);
  const DatasetInfo less = open_dataset(folder_ / "less")->info();
  EXPECT_EQ(less.fps, 15);
  EXPECT_EQ(find_feature(less.features, kState), nullptr);
}

TEST_F(RldsCommand, GivesEachPolicyItsOwnGripper) {
  const std::string libero = set("libero_goal_no_noops");
  ASSERT_EQ(run(train(libero, "new", {kOpenVla, kTiny})), 0);
  ASSERT_EQ(run(train(libero, "tuned", {fmt::format("--policy.path={}", saved("new"))})), 0);
  for (const char* name : {"new", "tuned"}) {
    const Json action = statistics(name).at("libero_goal_no_noops").at("action");
    EXPECT_EQ(action.at("min").back(), 0);
    EXPECT_EQ(action.at("mask"), Json({true, true, true, true, true, true, false}));
  }

  ASSERT_EQ(run(train(libero, "act", {"--policy.type=act", kTiny})), 0);
  const Json inputs = read_json(saved("act") / "config.json").at("input_features");
  EXPECT_EQ(inputs.size(), 3);
  EXPECT_TRUE(inputs.contains("observation.images.image2"));
  const SafetensorsFile normalizer(
      saved("act") / "policy_postprocessor_step_0_unnormalizer_processor.safetensors");
  EXPECT_EQ(normalizer.read("action.min")[-1].item<float>(), -1);
}

TEST_F(RldsCommand, KeepsStatisticsForEachDatasetOfAMixture) {
  const Json mixture{
      {{"root", set("libero_goal_no_noops/1.0.0")}},
      {{"root", set("bridge_orig")},
       {"split", "val"},
       {"rename_map", {{"observation.images.image_0", "observation.images.image"}}}}};
  ASSERT_EQ(run(train("", "run",
                      {kOpenVla, kTiny, "--policy.num_images_in_input=1",
                       "--dataset.mixture=" + mixture.dump()})),
            0);
  EXPECT_EQ(run(train("", "named",
                      {kOpenVla, kTiny, "--policy.num_images_in_input=1",
                       "--policy.unnorm_key=mine", "--dataset.mixture=" + mixture.dump()})),
            2);
  const Json saved = statistics("run");
  EXPECT_EQ(saved.at("libero_goal_no_noops").at("num_transitions"), 20);
  EXPECT_EQ(saved.at("bridge_orig").at("num_transitions"), 12);
  EXPECT_EQ(saved.at("bridge_orig").at("action").at("mask").back(), false);
}

TEST_F(RldsCommand, ResumesExactlyWithoutTheMappingFileAndTrainsAlikeOnTwoRanks) {
  write_file(folder_ / "mapping.yaml", "cameras: {top: front}\ngripper: invert\n");
  const Words flags{kOpenVla,
                    kTiny,
                    "--dataset.split=all",
                    "--save_freq=1",
                    "--precision=fp32",
                    fmt::format("--dataset.mapping={}", folder_ / "mapping.yaml")};
  Words ranks = with_index(train(set("every_kind"), "ranks", flags));
  ranks.insert(ranks.end(), {"--nproc=2", "--batch_size=1"});
  const Finished finished = run_sinew(ranks);
  ASSERT_EQ(finished.status, 0) << finished.err;
  ASSERT_EQ(run(train(set("every_kind"), "whole", flags)), 0);
  const auto last_loss = [&](const char* name) {
    return read_json_lines(folder_ / name / "metrics.jsonl").back().at("loss").get<double>();
  };
  EXPECT_NEAR(last_loss("ranks"), last_loss("whole"), 1e-4);

  const std::string weights = read_file(saved("whole") / "model.safetensors");
  fs::remove(folder_ / "mapping.yaml");
  fs::remove_all(saved("whole", "000002").parent_path());
  ASSERT_EQ(run({"train", "--resume=true",
                 fmt::format("--config_path={}", saved("whole", "000001") / "train_config.json")}),
            0);
  EXPECT_TRUE(read_file(saved("whole") / "model.safetensors") == weights);
}

}  // namespace
}  // namespace sinew::test
