#include "data/lerobot/download.h"

#include "data/recordings.h"
#include "storage/mock_hub.h"

namespace sinew::test {
namespace {

TEST(DatasetRevision, IsChosenAsLeRobotDoesAndOlderFormatsAreTaken) {
  const auto choice = [](const char* asked, const std::vector<std::string>& offered) {
    return lerobot::choose_revision(asked, offered);
  };
  EXPECT_EQ(choice("", {"main", "v3.0", "v2.1", "v4.0"}), "v3.0");
  EXPECT_EQ(choice("", {"v2.1", "main", "v2.0", "v1.6"}), "v2.1");
  EXPECT_EQ(choice("", {"main", "v1.6", "v3"}), "main");
  EXPECT_EQ(choice("", {}), "v3.0");
  EXPECT_EQ(choice("v2.1", {"v2.0", "v3.0"}), "v2.0");
  EXPECT_EQ(choice("v3.0", {"main", "v2.1"}), "v3.0");
  EXPECT_EQ(choice("cleaned", {"v3.0"}), "cleaned");
}

class DatasetOnTheHub : public ::testing::Test {
 protected:
  DatasetOnTheHub() {
    WriterSettings settings = toy_settings(/*with_video=*/true);
    settings.data_files_size_in_mb = settings.video_files_size_in_mb = 1e-6;
    record_toys(folder_.path(), 3, settings);
    files_ = MockHub::files_of(folder_.path());
  }

  CapturedLog log_;
  TemporaryFolder folder_;
  MockHub hub_;
  MockHub::Files files_;
};

TEST_F(DatasetOnTheHub, ComesIntoLeRobotsCacheEpisodeByEpisode) {
  hub_.publish({{"README.md", "Not a dataset."}});
  const std::string commit = hub_.publish(files_, "v3.0");
  const auto part = open_dataset(DatasetOptions{.repo_id = "me/set", .episodes = {{1}}});
  EXPECT_EQ(part->info().source, hub_.home() / "lerobot/hub/datasets--me--set/snapshots" / commit);
  EXPECT_EQ(part->info().episode_indices(), std::vector<std::int64_t>{1});
  EXPECT_TRUE(holds_toys(*part));
  EXPECT_EQ(hub_.server().requests(".mp4").size(), 1);

  const auto whole = open_dataset(DatasetOptions{.repo_id = "me/set"});
  EXPECT_EQ(whole->info().episodes.size(), 3);
  EXPECT_TRUE(holds_toys(*whole));
  EXPECT_TRUE(fails_with([] { open_dataset(DatasetOptions{.repo_id = "me/set@main"}); },
                         {"me/set", "main", "meta/info.json"}));
}

TEST_F(DatasetOnTheHub, IsFoundDespiteWrongTableNumbersAndAMirrorWithoutRefs) {
  std::swap(files_.at("data/chunk-000/file-001.parquet"),
            files_.at("data/chunk-000/file-002.parquet"));
  hub_.publish(files_, "v3.0");
  hub_.tamper = [](const MockRequest& request, MockReply& reply) {
    if (request.asks_for("/refs")) reply = {.status = 403};
  };
  const auto dataset = open_dataset(DatasetOptions{.repo_id = "me/set", .episodes = {{1}}});
  EXPECT_EQ(dataset->info().episode(1).length, toy_length(1));
  EXPECT_TRUE(contains(log_.warnings.at(0), {"all its tables"}));
}

TEST_F(DatasetOnTheHub, IsNeverAskedForWhenARootIsGiven) {
  open_dataset(DatasetOptions{.root = folder_.path(), .repo_id = "me/set"});
  EXPECT_TRUE(fails_with(
      [&] { open_dataset(DatasetOptions{.root = folder_ / "typo", .repo_id = "me/set"}); },
      {"typo", "leave out --dataset.root"}));
  EXPECT_TRUE(hub_.server().requests().empty());
}

}  // namespace
}  // namespace sinew::test
