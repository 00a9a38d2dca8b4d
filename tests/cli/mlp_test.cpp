#include "cli/commands.h"
#include "data/recordings.h"

namespace sinew::test {
namespace {

TEST(MlpCommands, ImitationIsRefusedBeforeAnythingIsWritten) {
  const TemporaryFolder folder;
  record_toys(folder / "data", 2);
  const CapturedLog log;
  const std::vector<std::string> words{"train", "--policy.type=mlp", "--threads=1",
                                       fmt::format("--dataset.root={}", folder / "data"),
                                       fmt::format("--output_dir={}", folder / "run")};
  ASSERT_EQ(run_program(words), 2);
  EXPECT_TRUE(contains(log.warnings.back(), {"learns from reward", "--algorithm=ppo"}));
  EXPECT_FALSE(fs::exists(folder / "run"));
}

}  // namespace
}  // namespace sinew::test
