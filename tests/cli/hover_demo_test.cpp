#include "base/json.h"
#include "cli/commands.h"
#include "formats/video_reader.h"
#include "support/support.h"

namespace sinew::test {
namespace {

TEST(HoverDemo, AShortRunTrainsFilmsAndReports) {
  const TemporaryFolder folder;
  const CapturedLog log;
  const fs::path output = folder / "demo";
  ::testing::internal::CaptureStdout();
  const int status = run_program(std::vector<std::string>{
      "demo", "--env.type=hover", "--output_dir", output, "--steps=2", "--eval.n_episodes=1"});
  const std::string printed = ::testing::internal::GetCapturedStdout();
  ASSERT_EQ(status, 0) << log.warnings.back();
  EXPECT_TRUE(
      contains(printed, {" train --algorithm=ppo", "Targets reached: ", "The drone reached"}));
  const Json overall = read_json(output / "eval/eval_info.json")["overall"];
  EXPECT_TRUE(overall.contains("avg_targets_reached") && overall.contains("pc_crash"));
  EXPECT_EQ(read_json(output / "eval/eval_details.json")["protocol"]["max_episodes_rendered"], 3);
  const int steps = read_json(output / "eval/eval_details.json")["episodes"][0]["steps"];
  EXPECT_EQ(VideoFile(overall["video_paths"][0].get<std::string>()).frame_count(),
            1 + (steps * 60 / 100));
  EXPECT_TRUE(
      contains(read_file(output / "report.html"), {"<video", "Flight paths", "KL divergence"}));
}

TEST(HoverDemo, RefusesToRecordDemonstrations) {
  const TemporaryFolder folder;
  const CapturedLog log;
  EXPECT_EQ(run_program(std::vector<std::string>{"demo", "--env.type=hover", "--output_dir",
                                                 folder / "demo", "--dataset.num_episodes=5"}),
            2);
  EXPECT_TRUE(contains(log.warnings.back(), {"Leave out --dataset.num_episodes"}));
}

}  // namespace
}  // namespace sinew::test
