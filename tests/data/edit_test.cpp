#include "data/edit.h"

#include <sys/resource.h>

#include <csignal>
#include <numeric>

#include "base/interrupt.h"
#include "base/random.h"
#include "data/copy/source.h"
#include "data/recordings.h"

namespace sinew::test {
namespace {

using Indices = std::vector<std::int64_t>;

Batch read_episode(const Dataset& dataset, std::int64_t index) {
  const DatasetInfo& info = dataset.info();
  return dataset.read(frames_of(info, std::span(&index, 1)), {feature_names(info.features)});
}

/// Whether `copy` is these episodes of `source` bit for bit, numbered afresh.
::testing::AssertionResult holds_episodes(const Dataset& copy, const Dataset& source,
                                          const Indices& episodes) {
  if (copy.info().episodes.size() != episodes.size()) {
    return ::testing::AssertionFailure() << "it has " << copy.info().episodes.size() << " episodes";
  }
  for (const Episode& episode : copy.info().episodes) {
    Batch expected = read_episode(source, episodes.at(episode.index));
    expected.tensors["episode_index"] = at::full({episode.length}, episode.index, at::kLong);
    expected.tensors["index"] = episode.first_frame + at::arange(episode.length);
    expected.tensors.erase("task_index");
    const Batch actual = read_episode(copy, episode.index);
    if (actual.task != expected.task) return ::testing::AssertionFailure() << "tasks differ";
    for (const auto& [name, values] : expected.tensors) {
      if (actual.at(name).equal(values)) continue;
      return ::testing::AssertionFailure() << name << " differs in episode " << episode.index;
    }
  }
  return ::testing::AssertionSuccess();
}

std::vector<fs::path> files_in(const fs::path& folder) {
  std::vector<fs::path> files;
  for (const auto& entry : fs::recursive_directory_iterator(folder)) {
    if (entry.is_regular_file()) files.push_back(entry.path());
  }
  std::ranges::sort(files);
  return files;
}

struct Editing : ::testing::Test {
  std::unique_ptr<Dataset> record(const std::string& name, std::int64_t episodes,
                                  const WriterSettings& settings = toy_settings()) const {
    record_toys(folder / name, episodes, settings);
    return open_dataset(folder / name);
  }

  std::unique_ptr<Dataset> keep(const Dataset& source, const Indices& episodes,
                                const EditSettings& settings = {}) {
    const fs::path target = folder / fmt::format("copy{}", copies++);
    edit_datasets(std::array{&source}, std::array{EditTarget{target, {episodes}}}, settings);
    return open_dataset(target);
  }

  std::unique_ptr<Dataset> merge(const std::vector<const Dataset*>& sources,
                                 const EditSettings& settings = {}) {
    EditTarget target{folder / fmt::format("copy{}", copies++)};
    for (const Dataset* source : sources)
      target.episodes.push_back(source->info().episode_indices());
    edit_datasets(sources, std::array{target}, settings);
    return open_dataset(target.folder);
  }

  /// A v2.1 dataset, whose lists and tables are easy to change.
  fs::path record_old(const std::string& name,
                      const WriterSettings& settings = toy_settings()) const {
    fs::path root = folder / name;
    DatasetWriter writer(root, settings);
    for (int i = 0; i < 3; ++i) {
      Batch episode = toy_episode(i);
      episode.tensors["annotation.label"] = at::full({toy_length(i)}, i == 0 ? 0 : 2, at::kLong);
      writer.add(episode);
    }
    Json info = read_json(root / "meta/info.json");
    info.erase(lerobot::kRecordingKey);
    write_json(root / "meta/info.json", info, Durability::kProcess);
    return root;
  }

  TemporaryFolder folder;
  CapturedLog log;
  int copies = 0;
};

TEST_F(Editing, SplitsHoldTheirEpisodesAndMergeBackIntoTheOriginal) {
  WriterSettings settings = toy_settings(/*with_video=*/true);
  settings.data_files_size_in_mb = 0.005;
  settings.video_files_size_in_mb = 0.001;
  const auto source = record("set", 7, settings);
  Random random(0, "splits");
  for (int trial = 0; trial < 4; ++trial) {
    Indices order = random.permutation(7);
    if (trial == 0) std::ranges::sort(order);
    const auto middle = order.begin() + 1 + random.below(6);
    std::sort(order.begin(), middle);
    std::sort(middle, order.end());
    const fs::path parent = folder / fmt::format("splits{}", trial);
    const std::array targets{EditTarget{parent / "a", {Indices(order.begin(), middle)}},
                             EditTarget{parent / "b", {Indices(middle, order.end())}}};
    edit_datasets(std::array<const Dataset*, 1>{source.get()}, targets);
    const auto first = open_dataset(parent / "a");
    const auto second = open_dataset(parent / "b");
    EXPECT_TRUE(holds_episodes(*first, *source, targets[0].episodes[0]));
    const auto merged = merge({first.get(), second.get()});
    EXPECT_TRUE(holds_episodes(*merged, *source, order));
    for (const char* feature : {kState, kAction, "index", kPngCamera, kVideoCamera}) {
      const FeatureStatistics found = merged->stored_statistics().at(feature);
      const Statistics original = source->stored_statistics();
      for (const auto& [name, values] : original.at(feature)) {
        if (name.starts_with('q') && merged->info().feature(feature).is_camera()) continue;
        EXPECT_TRUE(close(at::tensor(found.at(name)), at::tensor(values), 1e-9)) << feature << name;
      }
    }
  }
  EXPECT_EQ(log.warnings, std::vector<std::string>());
}

TEST_F(Editing, DeletingRenewsTasksAndStatistics) {
  const auto source = record("set", 5);
  const auto copy = keep(*source, {1, 3});
  EXPECT_EQ(copy->info().tasks, std::vector<std::string>{"擦桌子"});
  const at::Tensor state = copy->column(copy->info().feature(kState)).to(at::kDouble);
  EXPECT_TRUE(close(at::tensor(copy->stored_statistics().at(kState).at("q90")),
                    state.quantile(0.9, 0), 1e-9));
  const ParquetFile episodes(fs::path(copy->info().source) /
                             "meta/episodes/chunk-000/file-000.parquet");
  EXPECT_TRUE(close(episodes.numbers("stats/index/min").flatten(), at::tensor({0.0, 5.0}), 0));
  EXPECT_TRUE(
      close(episodes.numbers("stats/action/max").select(1, 0), at::tensor({104.5, 303.5}), 0));
}

TEST_F(Editing, NoPictureOfADeletedEpisodeSurvivesInASharedVideo) {
  record_toys(folder / "set", 6, toy_settings(/*with_video=*/true));
  // Episodes start at the frames 0, 4, 9, 15, 19 and 24, and are 40 levels of grey apart.
  const auto film = [&](int key_interval) {
    VideoWriter video(folder / "set/videos" / kVideoCamera / "chunk-000/file-000.mp4",
                      {.fps = 10, .crf = 5, .key_interval = key_interval, .is_quick = true});
    for (std::int64_t episode = 0; episode < 6; ++episode) {
      for (std::int64_t row = 0; row < toy_length(episode); ++row) {
        video.add(at::full({16, 32, 3}, 10 + (40 * episode) + (3 * row), at::kByte));
      }
    }
    video.finish();
    return open_dataset(folder / "set");
  };
  Random random(0, "deletions");
  for (const int key_interval : {1, 2, 3, 5, 7, 100}) {
    const auto source = film(key_interval);
    Indices kept = random.permutation(6);
    kept.resize(2 + random.below(4));
    std::ranges::sort(kept);
    const auto copy = keep(*source, kept);
    for (const fs::path& file : files_in(fs::path(copy->info().source) / "videos")) {
      for (const at::Tensor& frame : read_video(file).unbind()) {
        EXPECT_EQ(std::ranges::count(kept, frame[0][0][0].item<int>() / 40), 1) << key_interval;
      }
    }
    for (const Episode& episode : copy->info().episodes) {
      EXPECT_TRUE(close(read_episode(*copy, episode.index).at(kVideoCamera),
                        read_episode(*source, kept[episode.index]).at(kVideoCamera), 4));
    }
  }
  const auto source = film(2);
  log.warnings.clear();
  EXPECT_TRUE(holds_episodes(*keep(*source, {1, 2, 3, 5}), *source, {1, 2, 3, 5}));
  EXPECT_EQ(log.warnings, std::vector<std::string>());
  keep(*source, {0, 2, 3});
  ASSERT_EQ(log.warnings.size(), 1);
  EXPECT_TRUE(contains(log.warnings[0], {kVideoCamera, "re-encoded in episode 2 ", "key frame"}));
}

TEST_F(Editing, TextAndTheSourcesDeclarationsAreKept) {
  const auto source = open_dataset(fixture("data/lerobot"));
  const auto copy = keep(*source, {1, 2});
  EXPECT_TRUE(holds_episodes(*copy, *source, {1, 2}));
  EXPECT_EQ(copy->stored(copy->info().other_features.at(0), copy->info().episode(0)).items,
            (std::vector<std::string>{"frame 4", "frame 5"}));
  const auto features_of = [](const Dataset& dataset) {
    return nlohmann::json(
        read_json(fs::path(dataset.info().source) / "meta/info.json")["features"]);
  };
  EXPECT_EQ(features_of(*copy), features_of(*source));
}

TEST_F(Editing, WhatPeopleAddedToEpisodesFollowsThem) {
  const fs::path root = record_old("old");
  write_file(root / "meta/episodes.jsonl",
             R"({"episode_index": 0, "operator": "ann", "score": 1}
                {"episode_index": 2, "operator": "cy", "score": 0.5, "scene": {"cups": [1, 2]}}
                {"episode_index": 1, "score": 2})");
  const auto shorter = keep(*open_dataset(root), {1, 2});
  const auto plain = record("plain", 1);
  const auto merged = merge({plain.get(), shorter.get()});
  const CopySource result(*merged);
  const auto expect_column = [&](const char* name, const std::vector<Json>& items) {
    EXPECT_EQ(result.episode_columns().at(name).rows, ParquetValues::of(items).rows) << name;
  };
  expect_column("operator", {Json(), Json(), "cy"});
  expect_column("score", {Json(), 2.0, 0.5});
  expect_column("scene", {Json(), Json(), R"({"cups":[1,2]})"});

  const fs::path other = record_old("other");
  write_file(other / "meta/episodes.jsonl", R"({"episode_index": 0, "score": "good"})");
  const auto odd = open_dataset(other);
  EXPECT_TRUE(fails_with([&] { merge({shorter.get(), odd.get()}); }, {"'score'", "--remove"}));
  EXPECT_NO_THROW(merge({shorter.get(), odd.get()}, {.removed = {"score"}}));
}

TEST_F(Editing, AnnotationsThatCountInTheListOfTasksAreRenumberedWithIt) {
  WriterSettings settings = toy_settings();
  settings.features.push_back({"annotation.label", "int64", {1}});
  const fs::path root = record_old("old", settings);
  append_to_file(root / "meta/tasks.jsonl", R"({"task_index": 2, "task": "valid"})");
  write_file(root / "meta/modality.json", R"({"annotation": {"label": {}}})");
  write_file(root / "meta/stats_of_mine.json", "{}");
  const auto copy = keep(*open_dataset(root), {1}, {.new_task = "wipe"});
  EXPECT_EQ(copy->info().tasks, (std::vector<std::string>{"valid", "wipe"}));
  EXPECT_EQ(CopySource(*copy).tasks_in("annotation.label", copy->info().episode(0)).at(0), "valid");
  EXPECT_TRUE(contains(log.warnings.back(), {"left out", "stats_of_mine.json"}));
}

TEST_F(Editing, TasksChangeByEpisodeThenByTextThenForAll) {
  const auto source = record("set", 4);
  const auto copy =
      keep(*source, {0, 1, 3},
           {.episode_tasks = {{3, "c"}}, .task_replacements = {{"擦桌子", "b"}}, .new_task = "a"});
  for (const Episode& episode : copy->info().episodes) {
    const std::string task(1, static_cast<char>('a' + episode.index));
    EXPECT_EQ(episode.tasks, std::vector{task});
    EXPECT_EQ(copy->task(episode.first_frame + 1), task);
  }
  EXPECT_TRUE(
      fails_with([&] { keep(*source, {0}, {.task_replacements = {{"x", "y"}}}); }, {"\"x\""}));
  EXPECT_TRUE(
      fails_with([&] { keep(*source, {0}, {.episode_tasks = {{9, "y"}}}); }, {"episode 9"}));
}

TEST_F(Editing, AMergeSaysHowTheDatasetsDiffer) {
  const auto plain = record("plain", 1);
  const auto merge_with = [&](const std::function<void(WriterSettings&)>& change,
                              const EditSettings& edit = {}) {
    WriterSettings settings = toy_settings();
    change(settings);
    return merge({plain.get(), record(fmt::format("other{}", copies++), 1, settings).get()}, edit);
  };
  const auto faster = [](WriterSettings& other) { other.fps = 30; };
  const auto renamed = [](WriterSettings& other) { other.robot_type = "toy 2"; };
  const auto swapped = [](WriterSettings& other) { other.features[1].names = {"x", "z", "y"}; };
  const auto fewer = [](WriterSettings& other) { other.features.pop_back(); };
  EXPECT_TRUE(fails_with([&] { merge_with(faster); }, {"10 frames a second", "30"}));
  EXPECT_TRUE(fails_with([&] { merge_with(renamed); }, {"toy 2", "--robot_type"}));
  EXPECT_TRUE(fails_with([&] { merge_with(swapped); }, {kState, "\"y\"", "\"z\""}));
  EXPECT_TRUE(
      fails_with([&] { merge_with(fewer); }, {"only in the first", R"(--remove='["next.done"]')"}));
  EXPECT_TRUE(
      fails_with([&] { merge_with(fewer, {.removed = {"next.don"}}); }, {"mean next.done"}));
  EXPECT_EQ(merge_with(renamed, {.robot_type = "toys"})->info().robot_type, "toys");
  EXPECT_EQ(
      find_feature(merge_with(fewer, {.removed = {"next.done"}})->info().features, "next.done"),
      nullptr);
}

TEST_F(Editing, AMergeComparesJointNamesThatTheFirstDatasetLacks) {
  WriterSettings settings = toy_settings();
  const auto plain = record("plain", 1, settings);
  settings.features[1].names = {"x", "z", "y"};
  const auto swapped = record("swapped", 1, settings);
  settings.features[1].names.clear();
  const auto unnamed = record("unnamed", 1, settings);
  const std::vector<const Dataset*> sources{unnamed.get(), plain.get(), swapped.get()};
  EXPECT_TRUE(fails_with([&] { merge(sources); }, {kState, "cannot be merged"}));
}

TEST_F(Editing, ADatasetMergesWithItself) {
  const auto source = record("set", 1, toy_settings(/*with_video=*/true));
  EXPECT_TRUE(holds_episodes(*merge({source.get(), source.get()}), *source, {0, 0}));
}

TEST_F(Editing, VideosOfTwoCodecsMergeIntoFilesOfTheirOwn) {
  WriterSettings settings = toy_settings(/*with_video=*/true);
  const auto h264 = record("h264", 1, settings);
  settings.video_codec = VideoCodec::kAv1;
  const auto av1 = record("av1", 1, settings);
  const auto merged = merge({h264.get(), av1.get()});
  EXPECT_TRUE(
      read_episode(*merged, 0).at(kVideoCamera).equal(read_episode(*h264, 0).at(kVideoCamera)));
  EXPECT_TRUE(
      read_episode(*merged, 1).at(kVideoCamera).equal(read_episode(*av1, 0).at(kVideoCamera)));
  EXPECT_TRUE(contains(log.warnings.at(0), {"av1 and h264"}));
}

TEST_F(Editing, AFailureLeavesNothingAndTheSourceAsItWas) {
  const auto source = record("set", 12);
  const std::vector<fs::path> before = files_in(folder.path());
  const auto split_into = [&](const fs::path& parent) {
    edit_datasets(std::array<const Dataset*, 1>{source.get()},
                  std::array{EditTarget{parent / "a", {{0}}},
                             EditTarget{parent / "b", {{1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11}}}});
  };
  EXPECT_TRUE(fails_with([&] { split_into(folder / "set/splits"); }, {"never changed"}));
  {
    const InterruptGuard guard;
    static_cast<void>(std::raise(SIGINT));
    EXPECT_TRUE(fails_with([&] { split_into(folder / "out"); }, {"interrupted"}));
  }
  // A limit on the size of files fails writes as a full disk does. The first split fits.
  const auto first = keep(*source, {0});
  rlimit usual{};
  getrlimit(RLIMIT_FSIZE, &usual);
  rlimit small{.rlim_cur = 0, .rlim_max = usual.rlim_max};
  for (const fs::path& file : files_in(first->info().source)) {
    small.rlim_cur = std::max<rlim_t>(small.rlim_cur, fs::file_size(file));
  }
  fs::remove_all(first->info().source);
  const auto handler = std::signal(SIGXFSZ, SIG_IGN);
  setrlimit(RLIMIT_FSIZE, &small);
  const auto in_new_folder =
      fails_with([&] { split_into(folder / "out"); }, {"/b/", "disk is full"});
  const auto in_old_folder = fails_with([&] { split_into(folder.path()); }, {"disk is full"});
  setrlimit(RLIMIT_FSIZE, &usual);
  static_cast<void>(std::signal(SIGXFSZ, handler));
  EXPECT_TRUE(in_new_folder);
  EXPECT_TRUE(in_old_folder);
  EXPECT_EQ(files_in(folder.path()), before);
  EXPECT_EQ(std::distance(fs::directory_iterator(folder.path()), {}), 1);
}

TEST(Splits, FractionsTakeEpisodesInOrderAndLoseNone) {
  const CapturedLog log;
  Random random(0, "fractions");
  for (int trial = 0; trial < 200; ++trial) {
    Indices episodes(1 + random.below(30));
    std::iota(episodes.begin(), episodes.end(), 5);
    const double train = random.uniform();
    const double val = random.uniform(0, 1 - train);
    const auto splits =
        resolve_splits(episodes, {{"train", train}, {"val", val}, {"test", 1 - train - val}});
    Indices joined;
    for (const NamedSplit& split : splits)
      std::ranges::copy(split.episodes, std::back_inserter(joined));
    EXPECT_EQ(joined, episodes);
    EXPECT_EQ(splits.front().name == "train" ? splits.front().episodes.size() : 0,
              static_cast<std::size_t>(train * static_cast<double>(episodes.size())));
  }
}

TEST(Splits, MistakesAreNamed) {
  const Indices episodes{0, 1, 2};
  const auto refuses = [&](const char* splits, std::string_view part) {
    return fails_with([&] { resolve_splits(episodes, parse_json(splits, "")); }, {part});
  };
  EXPECT_TRUE(refuses(R"({"a": 0.8, "b": 0.3})", "more than 1"));
  EXPECT_TRUE(refuses(R"({"a": -0.5, "b": 1})", "negative"));
  EXPECT_TRUE(refuses(R"({"a": [0, 1], "b": [1]})", "Episode 1 is in both"));
  EXPECT_TRUE(refuses(R"({"a": [0], "b": 0.5})", "\"b\" must be a list"));
  EXPECT_TRUE(refuses(R"({"a": [3]})", "no episode 3"));
  EXPECT_TRUE(refuses(R"({"a": []})", "no episodes"));
  EXPECT_TRUE(refuses(R"({"../a": 1})", "cannot name a split"));
  EXPECT_TRUE(fails_with([&] { episodes_without(episodes, episodes); }, {"all 3"}));
  EXPECT_EQ(episodes_without(episodes, Indices{2, 0, 2}), Indices{1});
}

TEST(PooledQuantiles, AreNearThoseOfAllValuesWhereEpisodesDiffer) {
  const at::Tensor dark = at::linspace(0, 0.2, 3000, at::kDouble);
  const at::Tensor bright = at::linspace(0.6, 1, 1000, at::kDouble);
  const FeatureStatistics pooled =
      pool_with_quantiles(std::array{compute_statistics(dark), compute_statistics(bright)});
  for (const auto& [name, exact] : compute_statistics(at::cat({dark, bright}))) {
    EXPECT_NEAR(pooled.at(name).at(0), exact.at(0), 1e-3) << name;
  }
}

}  // namespace
}  // namespace sinew::test
