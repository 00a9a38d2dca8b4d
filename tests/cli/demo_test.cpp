#include "base/json.h"
#include "cli/commands.h"
#include "support/support.h"

namespace sinew::test {
namespace {

// That the full demo learns takes minutes to show: see tools/conformance/test_demo.py.
TEST(DemoCommand, AShortRunGoesThroughEveryStageAndPrintsItsCommands) {
  const TemporaryFolder folder;
  const CapturedLog log;
  const fs::path output = folder / "it's here";
  ::testing::internal::CaptureStdout();
  const int status =
      run_program(std::vector<std::string>{"demo", "--output_dir", output, "--seed=4", "--steps=1",
                                           "--dataset.num_episodes=12", "--eval.n_episodes=1"});
  const std::string printed = ::testing::internal::GetCapturedStdout();
  ASSERT_EQ(status, 0) << log.warnings.back();
  EXPECT_TRUE(contains(printed, {" record --env", " train '--dataset", " eval --env", " report '",
                                 R"(it'\''s here)"}));
  EXPECT_EQ(read_json(output / "eval/eval_info.json")["overall"]["n_episodes"], 1);
  EXPECT_EQ(read_json(output / "eval/eval_details.json")["episodes"][0]["seed"], 4);
  const Json line = read_json_lines(output / "train/metrics.jsonl").back();
  EXPECT_TRUE(line.contains("eval_loss") && line.contains("pc_success"));
  EXPECT_TRUE(contains(read_file(output / "report.html"), {"<video", "<svg"}));
}

}  // namespace
}  // namespace sinew::test
