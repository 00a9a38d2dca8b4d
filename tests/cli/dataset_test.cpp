#include <ATen/ATen.h>

#include "cli/commands.h"
#include "formats/safetensors.h"
#include "support/support.h"

namespace sinew::test {
namespace {

struct DatasetCommand : ::testing::Test {
  int run(std::vector<std::string> arguments) {
    arguments.insert(arguments.begin(), "dataset");
    ::testing::internal::CaptureStdout();
    const int status = run_program(arguments);
    output = ::testing::internal::GetCapturedStdout();
    return status;
  }

  CapturedLog log;
  TemporaryFolder folder;
  std::string root = fixture("data/lerobot");
  std::string output;
};

TEST_F(DatasetCommand, InfoDescribesIt) {
  ASSERT_EQ(run({"info", root, "--json"}), 0);
  const Json info = parse_json(output, "stdout");
  EXPECT_EQ(info.at("total_episodes"), 3);
  EXPECT_EQ(info.at("total_frames"), 11);
  EXPECT_EQ(info.at("fps"), 30);
  EXPECT_EQ(info.at("features").at("observation.images.png").at("shape"), Json({6, 8, 3}));
  ASSERT_EQ(run({"info", root}), 0);
  EXPECT_TRUE(contains(output, {"LeRobot v3.0", "observation.touch", "叠衣服"}));
}

TEST_F(DatasetCommand, ExportWritesTheChosenSamples) {
  const std::string file = "--output=" + (folder / "out.safetensors").string();
  ASSERT_EQ(run({"export", root, "--indices=[5,0,5]", "--chunk_size=3", file}), 0);
  const Batch exported = read_batch(folder / "out.safetensors");
  const Batch expected = read_batch(fixture("data/lerobot.safetensors"));
  EXPECT_EQ(exported.task.at(2), "叠衣服");
  for (const char* name : {"action", "action_is_pad", "observation.images.png"}) {
    EXPECT_TRUE(exported.at(name).equal(expected.at(name).index({at::tensor({5, 0, 5})})));
  }
  EXPECT_EQ(run({"export", root, "--indices=[11]", file}), 1);
  EXPECT_EQ(run({"export", root, file}), 2);
  EXPECT_EQ(run({"exprot", root}), 2);
}

TEST_F(DatasetCommand, CheckPassesAConvertedCopyUntilItIsDamaged) {
  const std::string copy = folder / "copy";
  ASSERT_EQ(run({"convert", root, copy}), 0);
  EXPECT_EQ(run({"convert", root, copy}), 1);
  EXPECT_EQ(run({"check", copy}), 0);
  EXPECT_EQ(output, "Errors: 0. Warnings: 0.\n");
  fs::resize_file(folder / "copy/data/chunk-000/file-000.parquet", 100);
  EXPECT_EQ(run({"check", copy, "--json"}), 1);
  EXPECT_EQ(parse_json(output, "stdout").at("ok"), false);
  EXPECT_TRUE(contains(output, {"file-000.parquet", "truncated"}));
}

}  // namespace
}  // namespace sinew::test
