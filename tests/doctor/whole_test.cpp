#include "doctor/program.h"
#include "storage/mock_hub.h"
#include "support/s3.h"

namespace sinew::test {
namespace {

constexpr const char* kCanary = "canary-7f3a91c2";

TEST(WholeDoctor, TriesEveryStageAndCardAndTellsNoSecret) {
  MockHub hub;
  hub.publish({{"config.json", "{}"}});
  const std::string token = std::string(kCanary) + "-hub";
  write_file(hub.home() / "token", token);
  const TestBucket bucket;
  std::vector<std::string> variables = with_plugin("", "Ascend910B3,Ascend910B4");
  variables.push_back(fmt::format("OBS_SECURITY_TOKEN={}", kCanary));
  variables.push_back(fmt::format("LD_LIBRARY_PATH=/no/{}/{}", kCanary, TestBucket::kSecretKey));
  const Finished finished =
      run_sinew({"doctor", "--json", "--hub", "--remote.url=" + bucket.url("runs")}, variables);
  ASSERT_EQ(finished.status, 0) << finished.out << finished.err;
  for (const char* secret : {kCanary, TestBucket::kSecretKey, TestBucket::kAccessKey}) {
    EXPECT_EQ((finished.out + finished.err).find(secret), std::string::npos) << secret;
  }

  const Json report = parse_json(finished.out, "the report");
  EXPECT_EQ(report["version"], 1);
  EXPECT_EQ(row_of(report, "libraries", "Sinew")["facts"]["variables"]["LD_LIBRARY_PATH"],
            "/no/***/***");
  EXPECT_EQ(entry_of(report["verdict"], "subject", "cpu")["summary"],
            "inference: yes, fp32, bf16, fp16 or int8; training: yes, fp32, bf16 or fp16");
  for (const char* card : {"npu:0", "npu:1"}) {
    EXPECT_EQ(entry_of(report["verdict"], "subject", card)["summary"],
              "inference: yes, bf16, fp16 or fp32; training: yes, bf16, fp16 or fp32");
  }
  EXPECT_EQ(row_of(report, "ranks", "all-reduce")["summary"],
            "two ranks on npu get the right sums");
  for (const auto& [stage, row] : {std::pair{"video", "AV1"},
                                   {"video", "H.264"},
                                   {"rendering", "default"},
                                   {"network", "Hub"},
                                   {"network", "bucket"}}) {
    EXPECT_EQ(row_of(report, stage, row)["status"], "passed") << row;
  }
  EXPECT_GT(row_of(report, "rendering", "default")["facts"]["frames_per_s"], 0);
  EXPECT_EQ(hub.server().requests().at(0).headers.at("authorization"), "Bearer " + token);
  EXPECT_FALSE(bucket.requests().empty());
  EXPECT_TRUE(bucket.keys().empty());
}

TEST(WholeDoctor, FailsForTheServerThatWasAskedForAndLeavesTheOtherAlone) {
  const MockHub hub;
  const TestBucket bucket;
  const Finished finished =
      run_sinew({"doctor", "--quick", "--remote.url=s3://no-such-bucket/runs"});
  EXPECT_EQ(finished.status, 1);
  EXPECT_TRUE(contains(finished.out, {"FAIL  bucket", "no-such-bucket", "training: yes"}));
  EXPECT_TRUE(hub.server().requests().empty());
}

TEST(WholeDoctor, FailsForADeviceThatIsNotThere) {
  const Finished finished = run_sinew({"doctor", "--quick", "--policy.device=npu"});
  EXPECT_EQ(finished.status, 1);
  EXPECT_TRUE(contains(finished.out, {"inference: no, opening the device fails", "What to try"}));
}

}  // namespace
}  // namespace sinew::test
