#include "report/dataset_page.h"

#include <cmath>

#include "base/base64.h"
#include "data/recordings.h"
#include "report/dataset_curves.h"

namespace sinew::test {
namespace {

Json json_between(const std::string& text, const std::string& before, const std::string& after) {
  const std::size_t first = text.find(before) + before.size();
  return parse_json(text.substr(first, text.find(after, first) - first), before);
}

/// A curve as the page's script reads it.
std::vector<double> curve_of(const Json& episode, std::size_t curve) {
  const std::string bytes = decode_base64(episode.at("levels").get<std::string>()).value();
  const std::size_t points = bytes.size() / 2 / episode.at("ranges").size();
  const auto [low, high] = episode.at("ranges").at(curve).get<std::array<double, 2>>();
  std::vector<double> values;
  for (std::size_t i = 2 * curve * points; values.size() < points; i += 2) {
    const int level =
        static_cast<std::uint8_t>(bytes[i]) + (256 * static_cast<std::uint8_t>(bytes[i + 1]));
    values.push_back(level == 65535 ? NAN : std::lerp(low, high, level / 65534.0));
  }
  return values;
}

struct DatasetPage : ::testing::Test {
  DatasetPage() { record_toys(folder / "set", 5, toy_settings(/*with_video=*/true)); }

  std::string write(const std::string& output) const {
    return read_file(write_dataset_page(*open_dataset(folder / "set"), folder / output, settings));
  }

  [[nodiscard]] Json episode(int index) const {
    return json_between(read_file(folder / fmt::format("view/episodes/{}.js", index)),
                        "showEpisode(", ");\n");
  }

  TemporaryFolder folder;
  CapturedLog log;
  DatasetPageSettings settings{.name = "toys", .path = "my set", .split = "val", .fps = 10};
};

TEST_F(DatasetPage, AFolderHasEachEpisodesCurvesAndFrames) {
  const Json description = json_between(write("view"), "id=\"description\">", "</script>");
  EXPECT_EQ(description.at("episodes").at(2), Json({2, 6, 0}));
  EXPECT_EQ(description.at("groups").at(0).at("labels"), Json({"x", "y", "z"}));
  EXPECT_EQ(description.at("path"), "'my set' --dataset.split=val");
  for (int index = 0; index < 5; ++index) {
    const Json contents = episode(index);
    const Batch expected = toy_episode(index);
    EXPECT_TRUE(close(at::tensor(curve_of(contents, 1)), expected.at(kState).select(1, 1), 1e-4));
    EXPECT_TRUE(close(at::tensor(curve_of(contents, 3)), expected.at(kAction).select(1, 0), 1e-4));
    const auto file_of = [&](int camera) {
      return folder / "view" / contents["clips"][camera]["src"].get<std::string>();
    };
    EXPECT_EQ(read_video(file_of(0)).size(0), toy_length(index));
    EXPECT_TRUE(fs::is_symlink(file_of(1)));
    const auto first = std::lround(10 * contents["clips"][1]["start_s"].get<double>());
    EXPECT_TRUE(close(read_video(file_of(1)).narrow(0, first, toy_length(index)),
                      expected.at(kVideoCamera), 6));
  }
}

TEST_F(DatasetPage, ASingleFileHoldsItsVideos) {
  settings.episodes = {{3, 1}};
  const std::string page = write("page.html");
  EXPECT_EQ(page.find("id=\"episode-0\""), std::string::npos);
  const std::string address =
      json_between(page, "id=\"episode-3\">", "</script>")["clips"][1]["src"];
  EXPECT_EQ(std::distance(fs::directory_iterator(folder.path()), {}), 2);
  write_file(folder / "clip.mp4", decode_base64(address.substr(address.find(',') + 1)).value());
  EXPECT_TRUE(close(read_video(folder / "clip.mp4"), toy_episode(3).at(kVideoCamera), 10));
}

TEST_F(DatasetPage, PastItsLimitsItSpreadsEpisodesAndSaysSo) {
  settings.limits = {.episodes = 3, .preview_pixels = 700};
  EXPECT_TRUE(contains(write("view"), {"shows 3 episodes", "2 episodes, evenly spread, have"}));
  EXPECT_FALSE(fs::exists(folder / "view/episodes/1.js"));
  EXPECT_TRUE(contains(episode(2)["clips"][0]["note"].get<std::string>(), {"--episodes=[2]"}));
  EXPECT_TRUE(episode(4)["clips"][0].contains("src"));
  settings.episodes = {{0, 1, 2}};
  write("view");
  EXPECT_TRUE(episode(1)["clips"][0].contains("src"));
  settings.episodes = {{0, 1, 2, 3}};
  EXPECT_TRUE(fails_with([&] { write("view"); }, {"at most 3"}));
}

TEST_F(DatasetPage, ADamagedVideoCostsOnlyItsOwnPlace) {
  fs::resize_file(folder / "set/videos" / kVideoCamera / "chunk-000/file-000.mp4", 50);
  write("view");
  EXPECT_TRUE(contains(episode(1)["clips"][1]["note"].get<std::string>(), {"truncated"}));
  EXPECT_TRUE(episode(1)["clips"][0].contains("src"));
}

TEST_F(DatasetPage, ItReplacesOnlyAnEarlierPage) {
  write("view");
  write_file(folder / "view/notes.txt", "mine");
  EXPECT_TRUE(fails_with([&] { write("view"); }, {"already exists"}));
  EXPECT_TRUE(fails_with([&] { write("set"); }, {"already exists"}));
  EXPECT_EQ(read_file(folder / "view/notes.txt"), "mine");
}

TEST(DatasetPageText, StaysTextAndALongEpisodeKeepsItsSpike) {
  const std::string markup = "</script><!--<img src=x> {0} é";
  const TemporaryFolder folder;
  const std::int64_t length = (2 * report::kMaxCurvePoints) + 1;
  const at::Tensor values = at::zeros({length, 1});
  values[3001] = -7;
  DatasetWriter writer(folder / "set",
                       {.features = {{kState, "float32", {1}, {markup}}}, .robot_type = markup});
  writer.add(Batch{.tensors = {{kState, values}}, .task = std::vector(length, markup)});
  writer.finish();
  const std::string page = read_file(write_dataset_page(
      *open_dataset(folder / "set"), folder / "page.html", {.name = markup, .path = markup}));
  EXPECT_EQ(page.find("<img"), std::string::npos);
  const Json episode = json_between(page, "id=\"episode-0\">", "</script>");
  EXPECT_EQ(episode.at("tasks").at(0).at(1), markup);
  EXPECT_EQ(episode.at("stride"), 3);
  EXPECT_EQ(curve_of(episode, 0).at(1000), -7);
}

}  // namespace
}  // namespace sinew::test
