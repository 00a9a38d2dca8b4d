#include <ATen/ATen.h>

#include <cstdlib>

#include "cli/commands.h"
#include "data/recordings.h"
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

  /// The frames in each episode of a dataset in the folder.
  [[nodiscard]] std::vector<std::int64_t> lengths(const std::string& name) const {
    std::vector<std::int64_t> found;
    const auto dataset = open_dataset(folder / name);
    for (const Episode& episode : dataset->info().episodes) found.push_back(episode.length);
    return found;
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

TEST_F(DatasetCommand, EditTakesPathsOrTheFlagsOfLeRobot) {
  using Lengths = std::vector<std::int64_t>;
  const std::string set = folder / "me/toys";
  record_toys(set, 3);
  ASSERT_EQ(run({"edit", set, folder / "less", "--delete=[1]"}), 0);
  EXPECT_EQ(lengths("less"), (Lengths{4, 6}));
  ASSERT_EQ(run({"edit", set, folder / "parts", "--split={b: [2], a: [1, 0]}"}), 0);
  ASSERT_EQ(run({"edit", folder / "parts/b", folder / "parts/a", folder / "joined"}), 0);
  EXPECT_EQ(lengths("joined"), (Lengths{6, 4, 5}));

  setenv("HF_LEROBOT_HOME", folder.path().c_str(), /*replace=*/1);
  EXPECT_EQ(run({"edit", "--repo_id", "me/toys", "--operation.type", "split", "--operation.splits",
                 R"({"train": 0.7, "val": 0.3})"}),
            0);
  EXPECT_EQ(run({"edit", "--new_repo_id", "me/both", "--operation.type", "merge",
                 "--operation.repo_ids", "['me/toys_val', 'me/toys_train']"}),
            0);
  unsetenv("HF_LEROBOT_HOME");
  EXPECT_EQ(lengths("me/both"), (Lengths{6, 4, 5}));
  write_json(folder / "edit.json",
             {{"root", set},
              {"new_root", folder / "last"},
              {"operation", {{"type", "delete_episodes"}, {"episode_indices", {0, 1}}}}});
  ASSERT_EQ(run({"edit", "--config_path", folder / "edit.json"}), 0);
  EXPECT_EQ(lengths("last"), Lengths{6});
}

TEST_F(DatasetCommand, EditRefusesWithAdvice) {
  const std::string out = folder / "out";
  const auto refuses = [&](std::vector<std::string> words, std::string_view part) {
    words.insert(words.begin(), "edit");
    EXPECT_EQ(run(words), 2);
    return contains(log.warnings.back(), {part});
  };
  EXPECT_TRUE(refuses({"--root", root, "--delete=[0]"}, "never edits in place"));
  EXPECT_TRUE(refuses({root, root, "--delete=[0]"}, "never changed"));
  EXPECT_TRUE(refuses({root, out}, "Say what to do"));
  EXPECT_TRUE(refuses({root, out, "--delete=[3]"}, "no episode 3"));
  EXPECT_TRUE(refuses({root, root, out, "--delete=[0]"}, "Merge them first"));
  EXPECT_TRUE(refuses({root, out, "--operation.type=split"}, "--operation.splits"));
  EXPECT_TRUE(refuses({root, out, "--remove=[index]"}, "cannot be removed"));
  EXPECT_TRUE(refuses({root, "--operation.type=info", "--operation.show_features=true"},
                      "`sinew dataset info"));
  EXPECT_FALSE(fs::exists(out));
}

TEST_F(DatasetCommand, EditDeletesAnEpisodeWhoseFilesAreDamaged) {
  {
    DatasetWriter writer(folder / "set", toy_settings(/*with_video=*/true));
    for (int i = 0; i < 3; ++i) writer.add(toy_episode(i));
  }
  fs::resize_file(folder / "set/recording/observation.images.video.episode_000000.mp4", 10);
  fs::remove(folder / "set/recording/episode_000002.parquet");
  EXPECT_EQ(run({"edit", folder / "set", folder / "out", "--delete=[2]"}), 1);
  ASSERT_EQ(run({"edit", folder / "set", folder / "out", "--delete=[0,2]"}), 0);
  EXPECT_EQ(lengths("out"), std::vector<std::int64_t>{5});
}

TEST_F(DatasetCommand, ViewPrintsThePathOfItsPage) {
  ASSERT_EQ(run({"view", root, "--output", folder / "view", "--episodes=[2]"}), 0);
  EXPECT_EQ(output, (folder / "view/index.html").string() + "\n");
  EXPECT_TRUE(fs::exists(folder / "view/episodes/2.js"));
  EXPECT_EQ(run({"view", root, "--output", folder / "view", "--episodes=[3]"}), 1);
  EXPECT_EQ(run({"view", root, "--output", folder / "view", "--features=[acton]"}), 1);
}

}  // namespace
}  // namespace sinew::test
