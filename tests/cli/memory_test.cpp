#include <iterator>
#include <regex>
#include <sstream>

#include "cli/commands.h"
#include "data/recordings.h"

namespace sinew::test {
namespace {

using Flags = std::vector<std::string>;

class MemoryCheck : public ::testing::Test {
 protected:
  void SetUp() override { record_toys(folder_ / "data", 4); }

  int train(Flags flags) {
    if (flags.empty() || flags.front() != "--resume=true") {
      flags.insert(flags.begin(), {fmt::format("--dataset.root={}", folder_ / "data"),
                                   "--policy.type=pi05", "--policy.size=tiny"});
    }
    flags.insert(flags.begin(), {"train", "--threads=1", "--precision=fp32",
                                 fmt::format("--output_dir={}", folder_ / "run")});
    log_.warnings.clear();
    ::testing::internal::CaptureStdout();
    const int status = run_program(flags);
    printed_ = ::testing::internal::GetCapturedStdout();
    return status;
  }

  /// Without the program, which here is whatever the tests have grown to.
  double expected_bytes(Flags flags) {
    flags.emplace_back("--memory.estimate_only");
    EXPECT_EQ(train(flags), 0);
    const Json record = Json::parse(printed_);
    program_bytes_ = record["parts"]["program"].get<double>();
    return record["expected_bytes"].get<double>() - program_bytes_;
  }

  TemporaryFolder folder_;
  CapturedLog log_;
  std::string printed_;
  double program_bytes_ = 0;
};

TEST_F(MemoryCheck, ARunThatCannotFitIsRefusedWithFlagsUnderWhichItDoes) {
  const Flags large{"--batch_size=12", "--gradient_accumulation_steps=2", "--policy.sizes.depth=4",
                    "--policy.sizes.backbone_mlp_width=32768",
                    "--policy.image_resolution=[256,256]"};
  const auto with = [&](Flags more) {
    more.insert(more.begin(), large.begin(), large.end());
    return more;
  };
  const double allowed = 0.7 * expected_bytes(large);
  ASSERT_EQ(train(with({fmt::format("--memory.limit_gb={}", (allowed + program_bytes_) / 1e9)})),
            1);
  const std::string message = log_.warnings.back();
  EXPECT_FALSE(fs::exists(folder_ / "run"));
  EXPECT_TRUE(contains(message, {"does not fit", "activations", "--memory.check=false",
                                 "\n  --policy.gradient_checkpointing=true  (",
                                 "\n  --batch_size=6 --gradient_accumulation_steps=4  (",
                                 "\n  --policy.train_expert_only=true  ("}));
  EXPECT_EQ(message.find("--precision"), std::string::npos) << "it saves nothing on a CPU";
  const std::regex advice("\n  (--.*)  \\(");
  for (std::sregex_iterator line(message.begin(), message.end(), advice), end; line != end;
       ++line) {
    std::istringstream words((*line)[1]);
    EXPECT_LT(expected_bytes(with({std::istream_iterator<std::string>(words), {}})), 1.01 * allowed)
        << (*line)[1];
  }
}

TEST_F(MemoryCheck, ABatchWhoseValuesAreNotComputedPassesItsChecks) {
  const auto activations = [&](const char* batch_size) {
    expected_bytes({batch_size, "--policy.chunk_size=500", "--memory.limit_gb=1000"});
    return Json::parse(printed_)["parts"]["activations"].get<double>();
  };
  EXPECT_NEAR(activations("--batch_size=40") / activations("--batch_size=4"), 10, 1.5);
}

TEST_F(MemoryCheck, TheVocabularySizesTheEmbeddingAndMustHoldTheTokenizers) {
  const auto weights = [&](const char* vocabulary) {
    expected_bytes({vocabulary, "--policy.sizes.backbone_width=64"});
    return Json::parse(printed_)["parts"]["weights"].get<std::int64_t>();
  };
  EXPECT_EQ(weights("--policy.sizes.vocabulary=9000") - weights("--policy.sizes.vocabulary=8000"),
            1000 * 64 * sizeof(float));
  EXPECT_EQ(train({"--policy.sizes.vocabulary=5"}), 2);
  EXPECT_TRUE(contains(log_.warnings.back(), {"vocabulary is 5", "Raise it"}));
}

TEST_F(MemoryCheck, WeightsThatNoDeviceHoldsNeedMoreRanks) {
  EXPECT_EQ(train({"--policy.sizes.backbone_width=8192", "--policy.sizes.depth=6",
                   "--policy.sizes.backbone_mlp_width=8192", "--policy.image_resolution=[8,8]",
                   "--memory.limit_gb=8"}),
            1);
  EXPECT_TRUE(
      contains(log_.warnings.back(), {"--parallel=fsdp", "--global_batch_size=8", "ranks"}));
}

TEST_F(MemoryCheck, ARunCanGoOnRegardlessAndRecordsItsPeak) {
  Flags flags{"--policy.image_resolution=[8,8]",
              "--steps=1",
              "--memory.limit_gb=0.001",
              "--policy.gradient_checkpointing",
              "--policy.gradient_checkpointing_stride=2",
              "--disable-outer-suffix-checkpoint"};
  EXPECT_EQ(train(flags), 1);
  EXPECT_TRUE(contains(log_.warnings.back(), {"No flag was found"}));
  flags.emplace_back("--memory.check=false");
  ASSERT_EQ(train(flags), 0);
  EXPECT_TRUE(contains(log_.warnings.at(0), {"may not fit"}));
  const Json record = read_json(folder_ / "run/memory.json");
  EXPECT_GT(record["measured_bytes"].get<double>(), 0.5 * record["expected_bytes"].get<double>());

  // The recomputation goes with the run, and the limit stays with the machine.
  ASSERT_EQ(train({"--resume=true", "--steps=2"}), 0);
  EXPECT_TRUE(log_.warnings.empty());
  const Json saved =
      read_json(folder_ / "run/checkpoints/last/pretrained_model/sinew_train_config.json");
  EXPECT_EQ(saved["policy"]["gradient_checkpointing"], true);
  EXPECT_EQ(saved["policy"]["gradient_checkpointing_stride"], 2);
}

}  // namespace
}  // namespace sinew::test
