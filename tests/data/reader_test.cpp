#include <cstdlib>

#include "data/check.h"
#include "data/convert.h"
#include "data/loader.h"
#include "data/recordings.h"
#include "formats/parquet.h"
#include "formats/safetensors.h"

namespace sinew::test {
namespace {

Batch read_all(const Dataset& dataset, std::int64_t chunk_size = 0) {
  const DatasetInfo& info = dataset.info();
  return dataset.read(frames_of(info, info.episode_indices()),
                      {feature_names(info.features), chunk_size});
}

TEST(Reader, GivesTheSamplesThatLeRobotGives) {
  const TemporaryFolder folder;
  convert_dataset(*open_dataset(fixture("data/lerobot")), folder / "copy");
  const Batch expected = read_batch(fixture("data/lerobot.safetensors"));
  for (const fs::path& root : {fixture("data/lerobot"), folder / "copy"}) {
    const auto dataset = open_dataset(root);
    const Batch actual = read_all(*dataset, 3);
    EXPECT_EQ(actual.task, expected.task);
    EXPECT_EQ(actual.tensors.size(), expected.tensors.size());
    for (const auto& [name, values] : expected.tensors) {
      EXPECT_EQ(actual.at(name).scalar_type(), values.scalar_type()) << name;
      EXPECT_TRUE(close(actual.at(name), values, name.ends_with("av1") ? 3 : 0)) << name;
    }
    const DatasetInfo& info = dataset->info();
    EXPECT_EQ(dataset->stored(info.other_features.at(0), info.episode(1)).items,
              (std::vector<std::string>{"frame 4", "frame 5"}));
  }
}

/// A v2.1 dataset of toy episodes, with a file per episode and no statistics, to be damaged.
struct OldDataset : ::testing::Test {
  OldDataset() {
    DatasetWriter writer(root, toy_settings(/*with_video=*/true));
    for (int i = 0; i < 3; ++i) writer.add(toy_episode(i));
    edit_info([](Json& info) {
      info.erase("sinew_recording_version");
      info.erase("total_episodes");
      info.erase("total_frames");
    });
  }

  void edit_info(const std::function<void(Json&)>& edit) const {
    Json info = read_json(root / "meta/info.json");
    edit(info);
    write_json(root / "meta/info.json", info, Durability::kProcess);
  }

  /// Rewrites episode 1's table with one column replaced.
  void replace_column(const std::string& name, const at::Tensor& values) const {
    const ParquetFile file(table);
    const auto pictures = file.items(kPngCamera, 0, file.rows());
    std::vector<ParquetColumn> columns{{kPngCamera, ParquetColumn::Pictures{pictures}}};
    for (const std::string& column : file.column_names()) {
      if (column == kPngCamera) continue;
      columns.push_back({column, column == name ? values : file.numbers(column)});
    }
    ParquetWriter writer(table);
    writer.write(columns);
    writer.finish(Durability::kProcess);
  }

  /// Gives episode 1 a video whose frames are these levels of grey.
  void replace_video(const std::vector<int>& greys, double fps) const {
    VideoWriter writer(video, {.fps = fps});
    for (const int grey : greys) writer.add(at::full({16, 32, 3}, grey, at::kByte));
    writer.finish();
  }

  /// Starts loading as the trainer does, but takes no batch.
  static void start_loading(const DatasetOptions& options) {
    const auto dataset = open_dataset(options);
    const Loader loader(*dataset, split_episodes(dataset->info(), options).train,
                        {.sample = {{kVideoCamera, kState}, 2}, .end = 0});
  }

  /// The fault is found before any batch, and does not matter without episode 1.
  void expect_refused(std::initializer_list<std::string_view> parts) const {
    EXPECT_TRUE(fails_with([&] { start_loading({.root = root}); }, parts));
    EXPECT_NO_THROW(start_loading({.root = root, .episodes = {{0, 2}}}));
  }

  TemporaryFolder folder;
  fs::path root = folder / "set";
  fs::path table = root / "recording/episode_000001.parquet";
  fs::path video = root / "recording/observation.images.video.episode_000001.mp4";
};

TEST_F(OldDataset, MissingStatisticsAreComputedFromTheTableAlone) {
  write_json(root / "meta/stats.json",
             parse_json(R"({"action": {"mean": [7, 8], "std": [1]}})", ""));
  fs::resize_file(video, 10);
  const auto dataset = open_dataset(root);
  const std::vector<std::string> names{kAction, kVideoCamera};
  const at::Tensor actions = dataset->column(dataset->info().feature(kAction)).to(at::kDouble);
  const Statistics statistics = dataset->statistics(names);
  EXPECT_FALSE(statistics.contains(kVideoCamera));
  EXPECT_EQ(statistics.at(kAction).at("mean"), (std::vector<double>{7, 8}));
  EXPECT_TRUE(close(at::tensor(statistics.at(kAction).at("q99")), actions.quantile(0.99, 0), 1e-9));
  EXPECT_TRUE(close(at::tensor(statistics.at(kAction).at("std")), actions.std(0, false), 1e-9));

  const Statistics exact = training_statistics(*dataset, {.recompute_stats = true}, names);
  EXPECT_TRUE(close(at::tensor(exact.at(kAction).at("mean")), actions.mean(0), 1e-9));
  EXPECT_EQ(exact.at(kVideoCamera).at("mean").at(0), 0.485);
}

TEST_F(OldDataset, EpisodeStatisticsArePooledAndBeatAStaleTotal) {
  write_file(root / "meta/stats.json", R"({"action": {"mean": [7, 8]}})");
  for (int i = 0; i < 4; ++i) {
    const Statistics of_episode{{kAction, compute_statistics(toy_episode(i).at(kAction))}};
    const Json stats = statistics_to_json(of_episode, toy_settings().features);
    append_to_file(root / "meta/episodes_stats.jsonl",
                   dump_json({{"episode_index", i}, {"stats", stats}}) + "\n");
  }
  const auto dataset = open_dataset(root);
  const FeatureStatistics exact = compute_statistics(read_all(*dataset).at(kAction));
  const FeatureStatistics pooled = dataset->stored_statistics().at(kAction);
  EXPECT_EQ(pooled.size(), 5);
  for (const auto& [name, values] : pooled) {
    EXPECT_TRUE(close(at::tensor(values), at::tensor(exact.at(name)), 1e-9)) << name;
  }
}

TEST_F(OldDataset, OneFramePerRowPairsInOrderWhateverTheTimestamps) {
  replace_column("timestamp", at::tensor({0.05, 0.3, 0.31, 0.9, 7.0}));
  EXPECT_TRUE(holds_toys(*open_dataset(root)));
  convert_dataset(*open_dataset(root), folder / "copy");
  const auto copy = open_dataset(folder / "copy");
  EXPECT_TRUE(holds_toys(*copy));
  EXPECT_FLOAT_EQ(read_all(*copy).at("timestamp")[8].item<float>(), 0.4F);
  EXPECT_FLOAT_EQ(read_all(*copy).at("recorded_timestamp")[8].item<float>(), 7.0F);
}

TEST_F(OldDataset, AFasterVideoIsSampledByTimestamp) {
  replace_video({45, 255, 70, 255, 95, 255, 120, 255, 145, 255}, 20);
  EXPECT_TRUE(holds_toys(*open_dataset(root)));
  const CapturedLog log;
  convert_dataset(*open_dataset(root), folder / "copy");
  EXPECT_TRUE(holds_toys(*open_dataset(folder / "copy")));
  EXPECT_TRUE(contains(log.warnings.at(0), {"re-encoded"}));
}

TEST_F(OldDataset, AShortVideoIsRefused) {
  replace_video({45, 70, 95}, 10);
  expect_refused({video.native(), "episode 1", "3 frames", "5 rows"});
}

TEST_F(OldDataset, TruncatedFilesAreRefused) {
  fs::resize_file(video, fs::file_size(video) - 5);
  expect_refused({video.native(), "truncated"});
  fs::resize_file(table, fs::file_size(table) - 5);
  expect_refused({table.native(), "truncated"});
}

TEST_F(OldDataset, MissingFilesAndLfsPointersAreRefused) {
  for (const fs::path& path : {video, table}) {
    write_file(path, "version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 9\n");
    expect_refused({path.native(), "git lfs pull"});
    fs::remove(path);
    expect_refused({path.native(), "does not exist"});
  }
}

TEST_F(OldDataset, NanIsFoundByFileFeatureAndFrame) {
  const at::Tensor state = toy_episode(1).at(kState);
  state[3][2] = NAN;
  replace_column(kState, state);
  expect_refused({table.native(), kState, "frame 3 of episode 1", "--dataset.episodes"});
  fs::resize_file(video, 10);
  const Findings findings = check_dataset(*open_dataset(root));
  ASSERT_EQ(findings.errors.size(), 2);
  EXPECT_TRUE(contains(findings.errors[0], {"NaN"}));
  EXPECT_TRUE(contains(findings.errors[1], {video.native()}));
}

TEST_F(OldDataset, ValuesThatDoNotFitTheirFeatureAreRefused) {
  replace_column(kState, at::zeros({5, 4}));
  EXPECT_TRUE(fails_with([&] { start_loading({.root = root}); }, {table.native(), "4 values"}));
  replace_column("task_index", at::full({5}, 9));
  EXPECT_TRUE(fails_with([&] { open_dataset(root); }, {"task 9", "tasks.jsonl"}));
  replace_column("task_index", at::full({5}, 0.5));
  EXPECT_TRUE(fails_with([&] { open_dataset(root); }, {"task_index", "fractions"}));
}

TEST_F(OldDataset, NoPathLeavesTheFolder) {
  fs::copy(root, folder / "other", fs::copy_options::recursive);
  const Json sound = read_json(root / "meta/info.json");
  for (const char* key : {"data_path", "video_path"}) {
    for (const fs::path& prefix : {fs::path("../other"), folder / "other"}) {
      edit_info([&](Json& info) {
        info = sound;
        info[key] = prefix / sound.at(key).get<std::string>();
      });
      EXPECT_TRUE(fails_with([&] { open_dataset(root); }, {"info.json", "leaves the folder"}));
    }
  }
  edit_info([&](Json& info) {
    info = sound;
    info["features"]["../../other/x"] = sound.at("features").at(kVideoCamera);
  });
  EXPECT_TRUE(fails_with([&] { open_dataset(root); }, {"leaves the folder"}));
  edit_info([&](Json& info) { info["data_path"] = "{episode_index.__class__}"; });
  EXPECT_TRUE(fails_with([&] { open_dataset(root); }, {"unknown field"}));
}

TEST_F(OldDataset, JsonReadsAsPeopleSaveIt) {
  edit_info([](Json& info) {
    info["fps"] = 10.0;
    info["chunks_size"] = "1000";
    info["features"][kState]["shape"] = {3.0};
    info["features"][kState]["names"] = {{"axes", {"x", "y", "z"}}};
  });
  for (const char* name : {"meta/info.json", "meta/episodes.jsonl", "meta/tasks.jsonl"}) {
    std::string text = "\xEF\xBB\xBF";
    for (const char c : read_file(root / name)) text += c == '\n' ? "\r\n\r\n" : std::string{c};
    write_file(root / name, text.substr(0, text.size() - 4));
  }
  const auto dataset = open_dataset(root);
  EXPECT_EQ(dataset->info().episodes.size(), 3);
  EXPECT_EQ(dataset->info().feature(kState), toy_settings().features.at(1));
  EXPECT_TRUE(holds_toys(*dataset));
}

TEST_F(OldDataset, HoldsNoFileOpen) {
  const auto open_files = [] {
    return std::distance(fs::directory_iterator("/proc/self/fd"), fs::directory_iterator());
  };
  const auto before = open_files();
  const auto dataset = open_dataset(root);
  EXPECT_TRUE(holds_toys(*dataset));
  EXPECT_EQ(open_files(), before);
}

TEST_F(OldDataset, IsFoundByNameInLeRobotsFolder) {
  setenv("HF_LEROBOT_HOME", folder.path().c_str(), 1);
  EXPECT_EQ(open_dataset(DatasetOptions{.repo_id = "set"})->info().source, root);
  const DatasetOptions downloaded{.repo_id = "me/set"};
  EXPECT_TRUE(fails_with([&] { open_dataset(downloaded); }, {"me/set", "--dataset.root"}));
  write_file(folder / "hub/datasets--me--set/refs/v3.0", "abc");
  make_folder(folder / "hub/datasets--me--set/snapshots");
  fs::rename(root, folder / "hub/datasets--me--set/snapshots/abc");
  EXPECT_TRUE(holds_toys(*open_dataset(downloaded)));
  unsetenv("HF_LEROBOT_HOME");
}

TEST_F(OldDataset, AFailedConversionLeavesNothing) {
  write_file(folder / "taken/notes.txt", "mine");
  EXPECT_TRUE(
      fails_with([&] { convert_dataset(*open_dataset(root), folder / "taken"); }, {"taken"}));
  EXPECT_EQ(read_file(folder / "taken/notes.txt"), "mine");
  std::string bytes = read_file(table);
  bytes[bytes.find("IDAT") + 9] ^= 1;
  write_file(table, bytes);
  EXPECT_TRUE(fails_with([&] { convert_dataset(*open_dataset(root), folder / "out/copy"); },
                         {table.native(), "frame 0 of episode 1", "damaged"}));
  EXPECT_TRUE(fs::is_empty(folder / "out"));
}

TEST(Reader, FindsEpisodesInTheTablesWhateverTheirFilesAreCalled) {
  const TemporaryFolder folder;
  WriterSettings settings = toy_settings();
  settings.data_files_size_in_mb = 1e-6;
  record_toys(folder.path(), 3, settings);
  const fs::path tables = folder / "data/chunk-000";
  fs::rename(tables / "file-000.parquet", tables / "file-007.parquet");
  write_file(tables / "._file-001.parquet", "macOS");
  EXPECT_TRUE(holds_toys(*open_dataset(folder.path())));
  fs::copy(tables / "file-007.parquet", tables / "file-008.parquet");
  EXPECT_TRUE(fails_with([&] { open_dataset(folder.path()); }, {"twice", "file-008.parquet"}));
  fs::remove(tables / "file-008.parquet");
  fs::remove(tables / "file-001.parquet");
  EXPECT_TRUE(fails_with([&] { open_dataset(folder.path()); }, {"file-001.parquet"}));
  EXPECT_TRUE(holds_toys(*open_dataset(DatasetOptions{.root = folder.path(), .episodes = {{2}}})));
}

struct PublicSample {
  const char* name;
  std::int64_t episodes;
  std::int64_t frames;
  std::vector<std::int64_t> picture;
};

TEST(Reader, OpensThePublicSamples) {
  if (!fs::exists(sample("studio-v30"))) GTEST_SKIP() << "the public samples are not here";
  const CapturedLog log;
  for (const PublicSample& known :
       std::vector<PublicSample>{{"cr5-banana-v21-cut", 2, 412, {480, 640, 3}},
                                 {"droid-v30-cut", 1, 722, {360, 640, 3}},
                                 {"franka-sim-v21-cut", 2, 823, {480, 640, 3}},
                                 {"gr1-sim-v20", 5, 2096, {256, 256, 3}},
                                 {"pusht-png-v30", 3, 420, {96, 96, 3}},
                                 {"studio-png-v21", 2, 6, {64, 64, 3}},
                                 {"studio-v30", 2, 6, {64, 64, 3}}}) {
    SCOPED_TRACE(known.name);
    const auto dataset = open_dataset(DatasetOptions{.root = sample(known.name), .cache_mb = 0});
    EXPECT_EQ(dataset->info().episodes.size(), known.episodes);
    EXPECT_EQ(check_dataset(*dataset, {.decode = false}).errors, std::vector<std::string>());
    const Features cameras = features_of_type(dataset->info().features, FeatureType::kVisual);
    ASSERT_EQ(cameras.size(), 1);
    const Batch last = dataset->read({{known.frames - 1}}, {{cameras[0].name, "index"}});
    EXPECT_EQ(last.at(cameras[0].name)[0].sizes(), known.picture);
    EXPECT_EQ(last.at("index").item<std::int64_t>(), known.frames - 1);
  }
  EXPECT_TRUE(contains(log.warnings.at(0), {"egoview", "no video files"}));
}

}  // namespace
}  // namespace sinew::test
