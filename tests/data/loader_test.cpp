#include "data/loader.h"

#include <algorithm>
#include <numeric>
#include <set>

#include "base/random.h"
#include "data/frame_cache.h"
#include "data/lru_cache.h"
#include "data/recordings.h"
#include "data/sample_order.h"

namespace sinew::test {
namespace {

struct LoaderTest : ::testing::Test {
  LoaderTest() {
    record_toys(folder.path(), 6, toy_settings(/*with_video=*/true));
    dataset = open_dataset(folder.path());
    episodes = dataset->info().episode_indices();
  }

  /// The stream up to `settings.end` as one batch.
  [[nodiscard]] Batch load(const LoaderSettings& chosen) const {
    Loader loader(*dataset, episodes, chosen);
    std::vector<Batch> batches;
    for (Batch batch = loader.next(); batch.size() > 0; batch = loader.next()) {
      batches.push_back(batch);
    }
    return concatenate(batches);
  }

  static void expect_same(const Batch& actual, const Batch& expected) {
    EXPECT_EQ(actual.task, expected.task);
    ASSERT_EQ(actual.tensors.size(), expected.tensors.size());
    for (const auto& [name, tensor] : expected.tensors) {
      EXPECT_TRUE(close(actual.at(name), tensor, 0)) << name;
    }
  }

  TemporaryFolder folder;
  std::unique_ptr<Dataset> dataset;
  std::vector<std::int64_t> episodes;
  LoaderSettings settings{
      .sample = {{kPngCamera, kVideoCamera, "index"}, 3}, .batch_size = 7, .seed = 5, .end = 75};
};

TEST_F(LoaderTest, GivesTheDatasetsSamplesWithOnlyTheNamedFeatures) {
  const Batch stream = load(settings);
  ASSERT_EQ(stream.size(), 75);
  EXPECT_FALSE(stream.contains(kState));
  const std::span frames(stream.at("index").const_data_ptr<std::int64_t>(), 75);
  expect_same(stream, dataset->read(frames, settings.sample));
  EXPECT_EQ(Loader(*dataset, episodes, settings).frame_at(41), frames[41]);
}

TEST_F(LoaderTest, ARankReadsOnlyItsPartsOfTheOneStream) {
  settings.image_transforms.enable = true;
  const Batch whole = load(settings);
  settings.start = 10;
  settings.stride = 11;
  settings.parts = {{4, 3}, {7, 0}, {7, 2}};
  settings.end = 40;
  settings.threads = 2;
  Loader loader(*dataset, episodes, settings);
  for (const std::int64_t first : {14, 25, 36}) {
    expect_same(loader.next(), whole.slice(first, first + 3));
    EXPECT_EQ(loader.next().size(), 0);
    expect_same(loader.next(), whole.slice(first + 3, std::min<std::int64_t>(first + 5, 40)));
  }
  EXPECT_EQ(loader.next().size(), 0);

  settings.parts = {};
  EXPECT_EQ(Loader(*dataset, episodes, settings).next().size(), 0);
  settings.parts = {{8, 4}};
  EXPECT_THROW(Loader(*dataset, episodes, settings), Error);
}

TEST_F(LoaderTest, TheFingerprintFollowsTheDataAndNotItsPath) {
  settings.sample.features = {kState};
  const auto of_copy = [&](double change) {
    const TemporaryFolder other;
    DatasetWriter writer(other.path(), toy_settings());
    for (const std::int64_t episode : episodes) {
      const Batch frames = toy_episode(episode);
      if (episode == 3) frames.at(kAction)[2][1] += change;
      writer.add(frames);
    }
    writer.finish();
    return Loader(*open_dataset(other.path()), episodes, settings).fingerprint();
  };
  const std::string original = Loader(*dataset, episodes, settings).fingerprint();
  EXPECT_EQ(of_copy(0), original);
  EXPECT_NE(of_copy(0.25), original);
  EXPECT_NE(Loader(*dataset, std::span(episodes).first(5), settings).fingerprint(), original);
}

TEST_F(LoaderTest, WindowsAreClampedToTheEpisodeAndSeeItsDroppedFrames) {
  episodes = {1, 2};  // Frames 4 to 8 and 9 to 14.
  settings.sample.chunk_size = 5;
  settings.sample.chunk_start = -1;
  settings.sample.history_steps = 2;
  settings.dropped_last_frames = 2;
  settings.shuffle = false;
  settings.end = 8;
  const Batch stream = load(settings);
  const auto values = [](const at::Tensor& tensor) {
    const at::Tensor dense = tensor.to(at::kLong).contiguous();
    return std::vector(dense.data_ptr<std::int64_t>(),
                       dense.data_ptr<std::int64_t>() + dense.numel());
  };
  using Values = std::vector<std::int64_t>;
  EXPECT_EQ(values(stream.at("index")),
            (Values{4, 4, 4, 5, 5, 6, 9, 9, 9, 10, 10, 11, 11, 12, 4, 4}));
  EXPECT_TRUE(stream.at(kPngCamera)[2].equal(toy_episode(1).at(kPngCamera).slice(0, 1, 3)));
  EXPECT_EQ(values(stream.at(kAction)[0].select(1, 1)), (Values{0, 0, 1, 2, 3}));
  EXPECT_EQ(values(stream.at(kActionIsPad)[0]), (Values{1, 0, 0, 0, 0}));
  EXPECT_EQ(values(stream.at(kAction)[2].select(1, 1)), (Values{1, 2, 3, 4, 4}));
  EXPECT_EQ(values(stream.at(kActionIsPad)[2]), (Values{0, 0, 0, 0, 1}));

  settings.image_transforms.enable = true;
  const at::Tensor repeated = load(settings).at(kPngCamera)[0];
  EXPECT_TRUE(repeated[0].equal(repeated[1]));
  EXPECT_FALSE(repeated.equal(stream.at(kPngCamera)[0]));

  const CapturedLog log;
  settings.dropped_last_frames = 5;
  EXPECT_EQ(Loader(*dataset, episodes, settings).frame_at(1), 9);
  settings.dropped_last_frames = 6;
  EXPECT_TRUE(fails_with([&] { Loader(*dataset, episodes, settings); }, {"drop_n_last_frames"}));
}

TEST_F(LoaderTest, EachPassShowsTheChosenEpisodesOnceInANewOrder) {
  episodes = {4, 1};
  const at::Tensor passes = load(settings).at("index").slice(0, 0, 70).view({7, 10});
  const at::Tensor chosen = at::cat({at::arange(4, 9), at::arange(19, 24)});
  EXPECT_TRUE(std::get<0>(passes.sort(1)).equal(chosen.expand({7, 10})));
  EXPECT_FALSE(passes[0].equal(passes[1]));
  settings.shuffle = false;
  EXPECT_TRUE(load(settings).at("index").slice(0, 0, 10).equal(chosen.roll(5)));
}

TEST_F(LoaderTest, TheStreamDependsOnSeedAndPositionAlone) {
  const Batch plain = load(settings);
  settings.crops_and_jitters = true;
  const Batch jittered = load(settings);
  EXPECT_FALSE(jittered.at(kPngCamera).equal(plain.at(kPngCamera)));
  settings.image_transforms.enable = true;
  const Batch whole = load(settings);
  EXPECT_TRUE(whole.at("index").equal(plain.at("index")));
  EXPECT_FALSE(whole.at(kPngCamera).equal(jittered.at(kPngCamera)));

  Random random(0, "loader");
  for (int trial = 0; trial < 6; ++trial) {
    settings.start = random.below(74);
    settings.batch_size = 1 + random.below(20);
    settings.threads = 1 + static_cast<int>(random.below(4));
    dataset = open_dataset(DatasetOptions{.root = folder.path(), .cache_mb = trial % 2});
    expect_same(load(settings), whole.slice(settings.start, 75));
  }
  settings.start = 0;
  settings.seed = 6;
  EXPECT_FALSE(load(settings).at("index").equal(whole.at("index")));
}

TEST_F(LoaderTest, TheCacheServesFramesOnlyWhenItIsOn) {
  const std::vector<std::int64_t> frames{3, 17};
  const SampleSpec spec{{kVideoCamera}};
  const Batch first = dataset->read(frames, spec);
  const ScopedSpeedups plain({.all = false});
  const auto uncached = open_dataset(folder.path());
  expect_same(uncached->read(frames, spec), first);
  fs::remove_all(folder / "videos");
  expect_same(dataset->read(frames, spec), first);
  EXPECT_TRUE(fails_with([&] { (void)uncached->read(frames, spec); }, {"file-000.mp4"}));
}

TEST_F(LoaderTest, AnErrorOnAThreadReachesTheCaller) {
  settings.end.reset();
  dataset = open_dataset(DatasetOptions{.root = folder.path(), .cache_mb = 0});
  Loader loader(*dataset, episodes, settings);
  fs::remove_all(folder / "videos");
  const auto drain = [&] {
    for (int i = 0; i < 10; ++i) loader.next();
  };
  EXPECT_TRUE(fails_with(drain, {"file-000.mp4"}));
}

TEST(SampleOrder, IsAPermutationOfAnySize) {
  for (const std::int64_t count : {1, 2, 3, 63, 64, 65, 1000, 4097}) {
    std::set<std::int64_t> items;
    for (std::int64_t i = 0; i < count; ++i) items.insert(shuffled_item(9, count, (3 * count) + i));
    EXPECT_EQ(std::ssize(items), count);
    EXPECT_EQ(*items.rbegin(), count - 1);
  }
}

TEST(SampleOrder, PutsEveryPairOfItemsFirstEquallyOften) {
  constexpr std::int64_t kCount = 6;
  std::map<std::pair<std::int64_t, std::int64_t>, int> seen;
  for (std::int64_t first = 0; first < 6000 * kCount; first += kCount) {
    ++seen[{shuffled_item(1, kCount, first), shuffled_item(1, kCount, first + 1)}];
  }
  ASSERT_EQ(seen.size(), 30);
  for (const auto& [pair, times] : seen) EXPECT_NEAR(times, 200, 60);
}

TEST(Caches, TheFrameCacheKeepsToItsBudget) {
  FrameCache cache(10'000);
  int held = 0;
  while (cache.reserve(1, 1000)) cache.insert({0, held++}, std::vector<std::uint8_t>(1000, 7));
  EXPECT_EQ(held, 9);
  std::vector<std::uint8_t> pixels(1000);
  EXPECT_FALSE(cache.copy_to({1, 8}, pixels));
  EXPECT_TRUE(cache.copy_to({0, 8}, pixels));
  EXPECT_EQ(pixels.back(), 7);
}

TEST(Caches, TheLeastRecentlyUsedGoesFirst) {
  LruCache<int> cache(2);
  std::vector<int> made;
  for (const int key : {1, 2, 1, 3, 1, 2}) {
    const auto make = [&] { return std::make_shared<int>(made.emplace_back(key)); };
    EXPECT_EQ(*cache.get(key, make, [](int) { return 1; }), key);
  }
  EXPECT_EQ(made, (std::vector{1, 2, 3, 2}));
}

}  // namespace
}  // namespace sinew::test
