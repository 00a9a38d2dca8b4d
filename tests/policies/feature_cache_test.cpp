#include "policies/feature_cache.h"

#include <ATen/ATen.h>

#include "kernels/work.h"
#include "support/tiny_smolvla.h"

namespace sinew::test {
namespace {

std::int64_t folder_bytes(const fs::path& folder) {
  std::uintmax_t bytes = 0;
  for (const auto& file : fs::directory_iterator(folder)) bytes += file.file_size();
  return static_cast<std::int64_t>(bytes);
}

struct CachedRun {
  at::Tensor loss;
  std::int64_t work;
};

CachedRun run_loss(Policy& policy, const Batch& batch) {
  const std::int64_t before = kernels::requested_flops();
  at::Tensor value = loss(policy, batch);
  return {.loss = value, .work = kernels::requested_flops() - before};
}

struct CacheCase {
  bool is_pi05;
  Json settings;
  /// Enough frames keep whole prefixes from fitting.
  std::int64_t frames;
  const char* cached;
};

class CachedPolicy : public ::testing::TestWithParam<int> {
 protected:
  static CacheCase chosen() {
    constexpr std::int64_t kMany = 100'000'000;
    const std::vector<CacheCase> cases{
        {false, Json::object(), 3, "keys and values"},
        {false, Json::object(), kMany, "tower's tokens"},
        {false, {{"train_expert_only", false}}, 3, "tower's output"},
        {true, {{"train_expert_only", true}}, 3, "keys and values"},
        {true, {{"freeze_vision_encoder", true}}, 3, "tower's output"}};
    return cases.at(GetParam());
  }

  [[nodiscard]] const TinyCheckpoint& checkpoint() const {
    return chosen().is_pi05 ? pi05_ : smolvla_;
  }
  static Batch inputs() { return chosen().is_pi05 ? reference_inputs() : smolvla_inputs(); }

  [[nodiscard]] std::unique_ptr<Policy> load(bool caches) const {
    auto policy = checkpoint().load(PolicyUse::kTraining, chosen().settings);
    if (caches) policy->cache_features({.dir = folder_.path()}, chosen().frames);
    return policy;
  }

  CapturedLog log_;
  TinyCheckpoint pi05_;
  TinySmolVla smolvla_;
  TemporaryFolder folder_;
};

TEST_P(CachedPolicy, GivesTheSameLossAndGradientsForLessWork) {
  const auto plain = load(false);
  const auto cached = load(true);
  EXPECT_TRUE(contains(log_.infos.back(), {chosen().cached}));
  const CachedRun expected = run_loss(*plain, inputs());
  const CachedRun first = run_loss(*cached, inputs());
  const CachedRun second = run_loss(*cached, inputs());
  const CachedRun next_run = run_loss(*load(true), inputs());
  EXPECT_TRUE(close(first.loss, expected.loss, 1e-6));
  EXPECT_TRUE(second.loss.equal(first.loss) && next_run.loss.equal(first.loss));
  EXPECT_LT(second.work, first.work);
  EXPECT_EQ(next_run.work, second.work);

  expected.loss.backward();
  second.loss.backward();
  const NamedTensors values = cached->parameters().values();
  for (const auto& [name, value] : plain->parameters().values()) {
    if (value.grad().defined())
      EXPECT_TRUE(close(values.at(name).grad(), value.grad(), 1e-5)) << name;
  }
}

TEST_P(CachedPolicy, IsNeverStale) {
  Batch batch = inputs();
  at::Tensor last = loss(*load(true), batch);
  const auto expect_fresh = [&](const char* change) {
    const at::Tensor now = loss(*load(true), batch);
    EXPECT_FALSE(close(now, std::exchange(last, now), 1e-5)) << change;
    EXPECT_TRUE(close(now, loss(*load(false), batch), 1e-6)) << change;
  };
  batch.at("observation.images.front")[1].narrow(0, 0, 4).fill_(255);
  expect_fresh("picture");
  batch.task[0] = "put it down";
  expect_fresh("instruction");
  batch.tensors.erase("observation.images.wrist");
  expect_fresh("camera");
  checkpoint().edit_tensors("model.safetensors", [](NamedTensors& tensors) {
    for (auto& [name, tensor] : tensors) {
      if (name.ends_with("post_layernorm.bias")) tensor[0] += 1;
    }
  });
  expect_fresh("weight");
}

INSTANTIATE_TEST_SUITE_P(Levels, CachedPolicy, ::testing::Range(0, 5));

TEST(FeatureCache, NothingThatIsTrainedIsCached) {
  const CapturedLog log;
  const TemporaryFolder folder;
  const auto policy = TinySmolVla().load(PolicyUse::kTraining, smolvla_variant("all_trained"));
  policy->cache_features({.dir = folder.path()}, 3);
  (void)loss(*policy, smolvla_inputs());
  EXPECT_TRUE(fs::is_empty(folder.path()));
}

TEST(FeatureFiles, StayWithinTheBudgetAndMakeRoomOnlyFromEarlierRuns) {
  constexpr std::int64_t kBudget = 13'000;
  const TemporaryFolder folder;
  write_file(folder / "notes.txt", "");
  const auto key = [](int i) { return Digest().add(std::to_string(i)); };
  const auto values = [](int i) { return at::full({10, 100}, i, at::kFloat); };
  const auto held = [&](FeatureFiles& files) {
    std::vector<int> found;
    for (int i = 0; i < 8; ++i) {
      const at::Tensor read = files.read(key(i));
      if (read.defined() && read.equal(values(i))) found.push_back(i);
    }
    return found;
  };
  FeatureFiles first(folder.path(), kBudget);
  for (int i = 0; i < 5; ++i) first.write(key(i), values(i));
  EXPECT_EQ(held(first), (std::vector{0, 1, 2}));

  FeatureFiles second(folder.path(), kBudget);
  EXPECT_TRUE(second.read(key(0)).defined());
  for (int i = 5; i < 8; ++i) second.write(key(i), values(i));
  EXPECT_EQ(held(second), (std::vector{0, 5, 6}));
  EXPECT_LE(folder_bytes(folder.path()), kBudget);
  EXPECT_TRUE(fs::exists(folder / "notes.txt"));
}

TEST(FeatureFiles, RunsAtTheSameTimeShareTheBudget) {
  constexpr std::int64_t kBudget = 100'000;
  const TemporaryFolder folder;
  std::array runs{FeatureFiles(folder.path(), kBudget), FeatureFiles(folder.path(), kBudget)};
  for (int i = 0; i < 200; ++i)
    runs.at(i % 2).write(Digest().add(std::to_string(i)), at::ones({250}));
  EXPECT_LE(folder_bytes(folder.path()), kBudget + (kBudget / 25));
  EXPECT_GE(folder_bytes(folder.path()), kBudget - (kBudget / 25));
}

TEST(FeatureFiles, ADamagedFileIsNeverBelieved) {
  const CapturedLog log;
  const TemporaryFolder folder;
  FeatureFiles files(folder.path(), 1 << 20);
  files.write({}, at::arange(12, at::kFloat).view({3, 4}));
  const fs::path path = *fs::directory_iterator(folder.path());
  const std::string sound = read_file(path);
  for (std::size_t i = 0; i < sound.size(); i += 3) {
    std::string flipped = sound;
    flipped[i] = static_cast<char>(~flipped[i]);
    for (const std::string& damaged : {flipped, sound.substr(0, i)}) {
      write_file(path, damaged, Durability::kProcess);
      EXPECT_FALSE(files.read({}).defined()) << i;
    }
  }
  EXPECT_EQ(log.warnings.size(), 1);
}

TEST(FeatureFiles, AFolderThatCannotBeMadeIsAWarning) {
  const CapturedLog log;
  const TemporaryFolder folder;
  write_file(folder / "file", "");
  FeatureFiles files(folder / "file" / "below", 1 << 20);
  files.write({}, at::ones({2}));
  ASSERT_EQ(log.warnings.size(), 1);
  EXPECT_TRUE(contains(log.warnings[0], {"memory only", "--feature_cache.dir"}));
}

}  // namespace
}  // namespace sinew::test
