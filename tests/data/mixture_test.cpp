#include "data/mixture.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "batch/mixed.h"
#include "data/convert.h"
#include "data/dataset_view.h"
#include "data/loader.h"
#include "data/mixture_summary.h"
#include "data/reader_caches.h"
#include "data/robots.h"
#include "data/sample_order.h"
#include "data/statistics.h"

namespace sinew::test {
namespace {

DatasetOptions options_from(const std::vector<std::string>& flags, const Json& file = {}) {
  DatasetOptions chosen;
  Options options;
  options.group("dataset", chosen);
  options.apply({{"dataset", file}}, "run.yaml");
  options.parse(flags);
  return chosen;
}

TEST(Blend, MeetsAnySharesCloselyAndCountsEachSourceWithoutGaps) {
  for (std::uint64_t seed = 0; seed < 40; ++seed) {
    Random random(seed, "weights");
    std::vector<double> weights(1 + random.below(50));
    for (double& weight : weights) weight = std::exp(random.uniform(-6, 6));
    const double total = std::reduce(weights.begin(), weights.end());
    const double bound = std::ceil(std::log2(weights.size())) + 1e-6;
    const Blend blend(seed, weights);
    std::vector<std::int64_t> counts(weights.size());
    for (std::int64_t position = 0; position < 2000; ++position) {
      const auto [source, ordinal] = blend.at(position);
      ASSERT_EQ(ordinal, counts[source]++);
      for (std::size_t i = 0; i < weights.size(); ++i) {
        ASSERT_NEAR(counts[i], (position + 1) * weights[i] / total, bound);
      }
    }
    const auto [source, ordinal] = blend.at(4'000'000'000'000'000'000);
    EXPECT_NEAR(ordinal / 4e18, weights[source] / total, 1e-9);
  }
}

struct MixtureTest : ::testing::Test {
  static std::unique_ptr<Dataset> open(const Json& entries) {
    return open_dataset(options_from({}, {{"mixture", entries}}));
  }

  TemporaryFolder folder;
  CapturedLog log;
  fs::path arm = record_arm(folder / "arm");
  fs::path crane = record_crane(folder / "crane");
};

TEST_F(MixtureTest, AComposedFeatureHasItsColumnsValuesNamesAndStatistics) {
  const auto raw = open_dataset(crane);
  const auto composed = open_dataset(
      options_from({"--dataset.state=[state.joints[1:3],state.gripper,state.joints[-1]]",
                    "--dataset.action=action.gripper,action.joints[:2]"},
                   {{"root", crane}}));
  const Feature& state = composed->info().feature(kState);
  EXPECT_EQ(state.names, (std::vector<std::string>{"state.joints.b", "state.joints.c",
                                                   "state.gripper", "state.joints.d"}));
  const at::Tensor joints = raw->column(raw->info().feature("state.joints"));
  const at::Tensor gripper = raw->column(raw->info().feature("state.gripper")).view({-1, 1});
  const at::Tensor expected = at::cat({joints.slice(1, 1, 3), gripper, joints.slice(1, 3)}, 1);
  const Batch sample = composed->read(std::vector<std::int64_t>{3, 5},
                                      {.features = {kState}, .chunk_size = 3, .history_steps = 2});
  EXPECT_TRUE(
      close(sample.at(kState).flatten(0, 1), expected.index({at::tensor({2L, 3L, 5L, 5L})}), 0));
  const at::Tensor moves = raw->column(raw->info().feature("action.joints"));
  EXPECT_TRUE(close(sample.at(kAction)[0].slice(1, 1),
                    moves.index({at::tensor({3L, 4L, 4L})}).slice(1, 0, 2), 0));

  const FeatureStatistics stored = composed->stored_statistics().at(kState);
  for (const auto& [name, values] : compute_statistics(expected)) {
    EXPECT_TRUE(close(at::tensor(stored.at(name)), at::tensor(values), 1e-4)) << name;
  }
  convert_dataset(*composed, folder / "converted");
  const auto converted = open_dataset(folder / "converted");
  EXPECT_EQ(converted->info().feature(kState), state);
  EXPECT_TRUE(close(converted->column(state), expected, 0));
}

TEST_F(MixtureTest, WrongColumnsAreExplainedAndLikelyOnesProposed) {
  const auto composing = [&](const std::string& columns) {
    return [=, this] {
      open_dataset(options_from({"--dataset.state=" + columns}, {{"root", crane}}));
    };
  };
  EXPECT_TRUE(fails_with(composing("state.joint"), {"Did you mean state.joints?"}));
  EXPECT_TRUE(fails_with(composing("video.front"), {"no such column of numbers"}));
  for (const char* slice :
       {"[4]", "[2:2]", "[0:5]", "[-5]", "[]", "[a]", "[0:4:2]", "[9223372036854775807]"}) {
    EXPECT_TRUE(fails_with(composing(std::string("state.joints") + slice), {"has 4 values"}))
        << slice;
  }
  EXPECT_TRUE(contains(composition_advice(open_dataset(crane)->info().features),
                       {"--dataset.state=state.joints,state.gripper ",
                        "--dataset.action=action.joints,action.gripper"}));
  EXPECT_EQ(composition_advice(open_dataset(arm)->info().features), "");
  EXPECT_TRUE(fails_with([&] { (void)open({{{"root", arm}}, {{"root", crane}}}); },
                         {R"(crane: "state": ["state.joints","state.gripper"])"}));
}

TEST_F(MixtureTest, EverySpellingOfAListGivesTheSameMembers) {
  const auto roots = [](const DatasetOptions& options) {
    std::vector<fs::path> found;
    for (const MixtureEntry& entry : options.members()) found.push_back(entry.root);
    return found;
  };
  const std::vector<fs::path> expected{"/d/a/x", "/d/b"};
  EXPECT_EQ(roots(options_from({R"(--dataset.root=["/d/a/x", "/d/b"])"})), expected);
  EXPECT_EQ(roots(options_from({}, {{"root", Json::array({"/d/a/x", "/d/b"})}})), expected);
  EXPECT_EQ(roots(options_from({R"(--dataset.repo_id=["a/x","b"])", "--dataset.root=/d"})),
            expected);
  EXPECT_EQ(roots(options_from({"--dataset.root=/d"},
                               {{"mixture", {{{"root", "a/x"}}, {{"repo_id", "b"}}}}})),
            expected);
  EXPECT_EQ(roots(options_from({R"(--dataset.repo_id=["a/x","b"])", "--dataset.root=/d"},
                               {{"mixture", {{{"root", "/old/x"}}, {{"root", "/old/b"}}}}})),
            expected);
  EXPECT_FALSE(options_from({R"(--dataset.root=["/d"])"}).is_mixture());

  const auto refuses = [](const std::vector<std::string>& flags, const Json& file,
                          std::string_view words) {
    return fails_with([&] { open_dataset(options_from(flags, file)); }, {words});
  };
  const Json two{{"root", Json::array({"a", "b"})}};
  EXPECT_TRUE(refuses({"--dataset.weights=[1]"}, two, "1 numbers for 2 datasets"));
  EXPECT_TRUE(refuses({"--dataset.weights=[1,0]"}, two, "above 0"));
  EXPECT_TRUE(refuses({"--dataset.weights=[1e308,1e308]"}, two, "at most"));
  EXPECT_TRUE(refuses({"--dataset.weights=[1,2]"}, {{"root", "a"}}, "for one dataset"));
  EXPECT_TRUE(refuses({R"(--dataset.repo_id=["x","y","z"])"}, two, "2 folders for 3 datasets"));
  EXPECT_TRUE(refuses({R"(--dataset.repo_id=["x","y"])"}, {{"mixture", {{{"root", "a"}}}}},
                      "lists 2 datasets, and --dataset.mixture 1"));
  EXPECT_TRUE(refuses({"--dataset.root=[]"}, {}, "one or more"));
  EXPECT_TRUE(refuses({}, two, "In the dataset a: There is no dataset at a"));
  EXPECT_TRUE(
      refuses({}, {{"mixture", {{{"root", "a"}, {"wieght", 2}}}}}, "unknown key \"wieght\""));
  EXPECT_TRUE(
      refuses({}, {{"mixture", {{{"root", "a"}, {"weight", 2}}, {{"root", "b"}}}}}, "all or none"));
}

TEST_F(MixtureTest, EachSampleIsItsOwnDatasetsAndEachDatasetIsPassedThroughEvenly) {
  Json second = crane_entry(crane);
  second["weight"] = 3;
  const auto mixture = open({{{"root", arm}, {"weight", 1}, {"episodes", {0, 2}}}, second});
  EXPECT_TRUE(contains(log.warnings.back(), {"frame rates differ", "10 fps (arm)", "30 (crane)"}));
  const DatasetInfo& info = mixture->info();
  const LoaderSettings settings{.sample = {.features = {kTop, kWrist, kState}, .chunk_size = 3},
                                .batch_size = 132,
                                .seed = 4,
                                .threads = 2};
  Loader loader(*mixture, split_episodes(info, {}).train, settings);
  const Batch batch = loader.next();
  EXPECT_EQ(batch.at(kPackedPictures).size(1), (6 * 10 * 3) + (8 * 8 * 3));

  std::map<std::int64_t, int> visits;
  for (std::int64_t row = 0; row < batch.size(); ++row) {
    const std::int64_t frame = loader.frame_at(row);
    ++visits[frame];
    const bool is_arm = frame < 18;
    const DatasetPart& part = info.parts[is_arm ? 0 : 1];
    SampleSpec spec = settings.sample;
    if (!is_arm) std::erase(spec.features, kWrist);
    const Batch alone = part.dataset->read(std::vector{is_arm ? frame : frame - 18}, spec);
    EXPECT_EQ(batch.task[row], alone.task[0]);
    EXPECT_EQ(batch.at(kRobotId)[row].item<std::int64_t>(), robot_id(is_arm ? "arm" : "crane"));
    EXPECT_EQ(pictures_of(batch, kWrist, row).defined(), is_arm);
    for (const auto& [name, values] : alone.tensors) {
      const bool is_camera = values.scalar_type() == at::kByte;
      const at::Tensor got = is_camera ? pictures_of(batch, name, row) : batch.at(name)[row];
      const std::int64_t padding = got.size(-1) - values.size(-1);
      ASSERT_TRUE(close(got, at::constant_pad_nd(values[0], {0, padding}), 0)) << name;
    }
  }
  // 33 samples over the arm's 12 frames, and 99 over the crane's 11.
  ASSERT_EQ(visits.size(), 23U);
  for (const auto& [frame, count] : visits) {
    EXPECT_TRUE(frame < 18 ? count == 2 || count == 3 : count == 9) << frame;
  }
  EXPECT_TRUE(contains(describe_mixture(info, 132, 0), {"25.0%    2.75", "75.0%    9.00"}));

  LoaderSettings later = settings;
  later.image_transforms.enable = true;
  const at::Tensor augmented =
      Loader(*mixture, split_episodes(info, {}).train, later).next().at(kPackedPictures);
  EXPECT_FALSE(augmented.equal(batch.at(kPackedPictures)));
  later.start = 100;
  later.batch_size = 32;
  EXPECT_TRUE(
      close(Loader(*mixture, split_episodes(info, {}).train, later).next().at(kPackedPictures),
            augmented.slice(0, 100), 0));

  second["weight"] = 2;
  const auto other = open({{{"root", arm}, {"weight", 1}, {"episodes", {0, 2}}}, second});
  EXPECT_NE(Loader(*other, split_episodes(info, {}).train, settings).fingerprint(),
            loader.fingerprint());
}

TEST_F(MixtureTest, WithoutWeightsEveryPassHoldsEveryFrameOnce) {
  const auto mixture =
      open({{{"root", arm}}, crane_entry(crane), {{"root", arm}, {"episodes", {1}}}});
  EXPECT_EQ(mixture->info().parts[2].name, "arm_2");
  const std::vector<std::int64_t> episodes = split_episodes(mixture->info(), {}).train;
  const Loader loader(*mixture, episodes, {.seed = 9});
  for (const std::int64_t pass : {0L, 1'000'000'000'000L}) {
    std::vector<std::int64_t> frames;
    frames.reserve(loader.frame_count());
    for (std::int64_t i = 0; i < loader.frame_count(); ++i) {
      frames.push_back(loader.frame_at((pass * loader.frame_count()) + i));
    }
    std::ranges::sort(frames);
    EXPECT_EQ(frames, frames_of(mixture->info(), episodes));
  }
}

TEST_F(MixtureTest, OneRobotsStatisticsArePooledAndAnothersStayApart) {
  const fs::path far = record_arm(folder / "far", 40, 2);
  const auto mixture = open({{{"root", arm}}, crane_entry(crane), {{"root", far}}});
  const std::vector<std::string> names{kAction};
  const auto actions = [](const Dataset& dataset) {
    return dataset.column(dataset.info().feature(kAction));
  };
  EXPECT_EQ(
      robot_statistics(mixture->info(), "arm", {}, names).at(kAction),
      compute_statistics(at::cat({actions(*open_dataset(arm)), actions(*open_dataset(far))})));
  const std::vector<double> lowest =
      robot_statistics(mixture->info(), "crane", {}, names)[kAction]["min"];
  ASSERT_EQ(lowest.size(), 4U);
  EXPECT_GT(std::ranges::min(lowest), 490);

  EXPECT_EQ(open({{{"root", far}}, {{"root", arm}, {"robot", "arm"}}})->info().parts[0].robot,
            "arm_2");
  Json renamed = crane_entry(crane);
  renamed["robot"] = "one";
  EXPECT_TRUE(fails_with([&] { (void)open({{{"root", arm}, {"robot", "one"}}, renamed}); },
                         {"both name the robot one", "action of 2", "action of 4"}));
}

TEST_F(MixtureTest, DatasetsShareOneFrameCacheWithoutMixingUpTheirPictures) {
  const auto caches = std::make_shared<ReaderCaches>(1, 2);
  const std::vector<std::int64_t> frames{0, 1};
  for (const fs::path& root : {arm, record_arm(folder / "other", 3)}) {
    const auto sharing = open_dataset(DatasetOptions{.root = root, .caches = caches});
    EXPECT_TRUE(close(sharing->read(frames, {{kTop}}).at(kTop),
                      open_dataset(root)->read(frames, {{kTop}}).at(kTop), 0));
  }
  EXPECT_FALSE(caches->frames().reserve(1, 1'000'000 - (4 * 180)));
  EXPECT_TRUE(caches->frames().reserve(1, 990'000));
}

}  // namespace
}  // namespace sinew::test
