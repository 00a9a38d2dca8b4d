#include <ATen/ATen.h>
#include <c10/util/ScopeExit.h>

#include <thread>

#include "base/random.h"
#include "data/check.h"
#include "data/dataset.h"
#include "data/loader.h"
#include "data/rlds/gripper.h"
#include "data/statistics.h"
#include "data/streamed_statistics.h"
#include "formats/safetensors.h"
#include "support/records.h"
#include "support/support.h"

// The fixtures are those of tools/fixtures/make_rlds.py.
namespace sinew::test {
namespace {

using Numbers = std::vector<std::int64_t>;

Batch all_frames(const Dataset& dataset) {
  const DatasetInfo& info = dataset.info();
  return dataset.read(frames_of(info, info.episode_indices()), {feature_names(info.features)});
}

Numbers lengths_of(const Dataset& dataset) {
  Numbers lengths;
  for (const Episode& episode : dataset.info().episodes) lengths.push_back(episode.length);
  return lengths;
}

class Rlds : public ::testing::Test {
 protected:
  Rlds() { fs::copy(fixture("data/rlds"), folder_ / "sets", fs::copy_options::recursive); }

  [[nodiscard]] DatasetOptions options_for(const std::string& name, RldsOptions rlds = {}) const {
    return {
        .root = folder_ / "sets" / name, .rlds = std::move(rlds), .index_dir = folder_ / "index"};
  }

  [[nodiscard]] std::unique_ptr<Dataset> open(const std::string& name = "every_kind",
                                              RldsOptions rlds = {}) const {
    return open_dataset(options_for(name, std::move(rlds)));
  }

  [[nodiscard]] std::unique_ptr<Dataset> open_for_openvla(const std::string& name) const {
    DatasetOptions options = options_for(name);
    options.is_for_openvla = true;
    return open_dataset(options);
  }

  [[nodiscard]] Batch stored(const std::string& name, const std::string& split = "") const {
    return all_frames(*open(name, {.split = split, .mapping = kStoredMapping}));
  }

  [[nodiscard]] fs::path file(const std::string& name) const {
    return folder_ / "sets/every_kind/1.0.0" / name;
  }

  [[nodiscard]] fs::path shard(int number) const {
    return file(fmt::format("every_kind-train.tfrecord-{:05}-of-00003", number));
  }

  [[nodiscard]] fs::path index_file() const {
    return fs::directory_iterator(folder_ / "index")->path() / "index";
  }

  /// What has been logged of indexing since the last call.
  std::string indexing() {
    std::string lines;
    for (const std::string& line : std::exchange(log_.infos, {})) {
      if (line.starts_with("Indexing ")) lines += line;
    }
    return lines;
  }

  /// The file's time moves on even where the clock is coarse, or else stays.
  static void replace(const fs::path& path, std::string_view bytes, bool keeps_time = false) {
    const auto time = fs::last_write_time(path);
    write_file(path, bytes, Durability::kProcess);
    fs::last_write_time(path, time + std::chrono::seconds(keeps_time ? 0 : 1));
  }

  TemporaryFolder folder_;
  CapturedLog log_;
};

TEST_F(Rlds, ReadsWhatTensorFlowDatasetsReads) {
  const auto dataset = open("every_kind/1.0.0");
  const Batch expected = read_batch(fixture("data/rlds/every_kind.safetensors"));
  const Batch actual = all_frames(*dataset);
  EXPECT_EQ(actual.task, expected.task);
  ASSERT_EQ(actual.tensors.size(), expected.tensors.size());
  const Numbers scattered{11, 0, 5, 5, 6, 7, 2, 3, 1};
  const Batch some = dataset->read(scattered, {feature_names(dataset->info().features)});
  for (const auto& [name, values] : expected.tensors) {
    EXPECT_EQ(actual.at(name).scalar_type(), values.scalar_type()) << name;
    EXPECT_TRUE(actual.at(name).equal(values)) << name;
    EXPECT_TRUE(some.at(name).equal(values.index({at::tensor(scattered)}))) << name;
  }
  EXPECT_TRUE(contains(fmt::to_string(fmt::join(dataset->info().remarks, " ")),
                       {"depth_unread", "ragged_unread", "1 of 5 episodes have no instruction"}));
}

TEST_F(Rlds, ReadsRealBridgeEpisodes) {
  const fs::path root = sample("bridge-rlds");
  if (!fs::exists(root)) GTEST_SKIP() << "The sample bridge-rlds is not here.";
  const auto dataset = open(root, {.mapping = kStoredMapping});
  EXPECT_EQ(lengths_of(*dataset), Numbers(25, 10));
  const Batch expected = read_batch(root / "five-frames.safetensors");
  const Batch actual = dataset->read(Numbers{249, 0, 9, 10, 125},
                                     {feature_names(dataset->info().features), /*chunk_size=*/3});
  EXPECT_EQ(actual.task, expected.task);
  for (const auto& [name, values] : expected.tensors) {
    const at::Tensor error = (actual.at(name).to(at::kDouble) - values.to(at::kDouble)).abs();
    // Those pictures went through TensorFlow's fast, inexact JPEG transform.
    EXPECT_LE(error.mean().item<double>(), values.dim() == 4 ? 4 : 0) << name;
  }
}

TEST_F(Rlds, SelectsSplitsAndTheirParts) {
  for (const auto& [split, lengths] :
       std::map<std::string, Numbers>{{"val", {1, 2, 1}},
                                      {"all", {3, 2, 1, 4, 2, 1, 2, 1}},
                                      {"train[:50%]", {3, 2}},
                                      {"train[70%:]", {2}},
                                      {"val[1:2] + train[-2:]", {2, 4, 2}}}) {
    EXPECT_EQ(lengths_of(*open("every_kind", {.split = split})), lengths) << split;
  }
  EXPECT_TRUE(fails_with([&] { (void)open("every_kind", {.split = "test"}); }, {"train, val"}));
  for (const char* split : {"train[", "train[1]", "train[:101%]", "train[a:]", "train[1:2"}) {
    EXPECT_TRUE(fails_with([&] { (void)open("every_kind", {.split = split}); }, {"train[:95%]"}));
  }
  EXPECT_TRUE(
      fails_with([&] { (void)open("every_kind", {.split = "train[3:1]"}); }, {"no episodes"}));
}

TEST_F(Rlds, FindsTheNewestVersionAndListsSeveralDatasets) {
  for (const char* version : {"1.10.0", "1.9.0", "2.0.0.incomplete3F"}) {
    fs::copy(file(""), folder_ / "sets/every_kind" / version);
  }
  EXPECT_TRUE(open()->info().source.ends_with("1.10.0"));
  EXPECT_TRUE(fails_with([&] { (void)open(""); }, {"4 RLDS datasets", "bridge_orig/1.0.0"}));
}

TEST_F(Rlds, IndexesEachShardOnceAndNoticesAChange) {
  const Batch before = all_frames(*open());
  EXPECT_TRUE(contains(indexing(), {"3 of the 3 shards"}));
  (void)open();
  EXPECT_EQ(indexing(), "");
  const auto files_in = [](const fs::path& path) {
    return std::distance(fs::directory_iterator(path), {});
  };
  EXPECT_EQ(files_in(file("")), files_in(fixture("data/rlds/every_kind/1.0.0")));

  replace(shard(1), read_file(shard(1)));
  EXPECT_TRUE(all_frames(*open()).at(kAction).equal(before.at(kAction)));
  EXPECT_TRUE(contains(indexing(), {"1 of the 3 shards"}));

  const std::string index = read_file(index_file());
  write_file(index_file(), index.substr(0, index.size() - 1));
  EXPECT_TRUE(all_frames(*open()).at(kAction).equal(before.at(kAction)));
  EXPECT_TRUE(contains(indexing(), {"3 of the 3 shards"}));
  write_file(index_file(), static_cast<char>(index[0] ^ 1) + index.substr(1));
  EXPECT_TRUE(fails_with([&] { all_frames(*open()); }, {"index", "is damaged", "Delete it"}));
}

TEST_F(Rlds, IsIndexedBySeveralAtOnce) {
  const at::Tensor expected = read_batch(fixture("data/rlds/every_kind.safetensors")).at(kAction);
  for (int round = 0; round < 5; ++round) {
    fs::remove_all(folder_ / "index");
    std::vector<std::jthread> openers;
    openers.reserve(4);
    for (int i = 0; i < 4; ++i) {
      openers.emplace_back([&] { EXPECT_TRUE(all_frames(*open()).at(kAction).equal(expected)); });
    }
  }
}

TEST_F(Rlds, NamesTheFileAndOffsetOfDamage) {
  const std::string whole = read_file(shard(0));
  TfRecordReader reader(shard(0));
  (void)reader.next();
  const std::string first = whole.substr(0, reader.offset());
  const std::string offset = fmt::format("offset {}", first.size());
  std::string flipped = whole;
  flipped[first.size() + 100] ^= 1;
  for (const auto& [bytes, fault] : std::map<std::string, std::string>{
           {flipped, "bad checksum"},
           {whole.substr(0, first.size() + 100), "truncated"},
           {first, "after 1 of the 2 episodes"},
           {first + record_head(std::uint64_t{1} << 60U) + "data", "the limit is"},
           {first + as_record("not a message"), "not a tf.train.Example"},
           {first + as_record(""), "does not fit features.json"}}) {
    replace(shard(0), bytes);
    EXPECT_TRUE(fails_with([&] { (void)open(); }, {shard(0).string(), offset, fault}));
  }
  replace(shard(0), whole + first);
  EXPECT_TRUE(fails_with([&] { (void)open(); }, {"beyond the 2 episodes"}));
  fs::remove(shard(2));
  EXPECT_TRUE(fails_with([&] { (void)open(); }, {shard(2).string(), "is missing"}));
}

TEST_F(Rlds, CatchesDamageThatCameAfterTheIndex) {
  (void)open();
  std::string bytes = read_file(shard(0));
  bytes[bytes.find("JFIF") + 200] ^= 1;
  replace(shard(0), bytes, /*keeps_time=*/true);
  EXPECT_TRUE(
      fails_with([&] { all_frames(*open()); }, {shard(0).string(), "offset 0", "checksum"}));
  DatasetOptions options = options_for("every_kind");
  options.renews_index = true;
  EXPECT_TRUE(fails_with([&] { open_dataset(options); }, {shard(0).string(), "checksum"}));
}

TEST_F(Rlds, ReadsOrRefusesRecordsWithRandomBytesChanged) {
  TfRecordReader reader(shard(0));
  const std::string data(reader.next()->data);
  const std::string rest = read_file(shard(0)).substr(reader.offset());
  Random random(0, "damage");
  int refused = 0;
  constexpr int kTrials = 60;
  for (int trial = 0; trial < kTrials; ++trial) {
    std::string changed = data;
    for (int i = 0; i < 2; ++i) {
      changed[random.below(std::ssize(data))] = static_cast<char>(random.bits());
    }
    replace(shard(0), as_record(changed) + rest);
    try {
      EXPECT_EQ(all_frames(*open()).size(), 12);
    } catch (const Error& error) {
      EXPECT_TRUE(contains(error.what(), {shard(0).string(), "offset 0"}));
      ++refused;
    }
  }
  EXPECT_GT(refused, 0);
  EXPECT_LT(refused, kTrials);
}

TEST_F(Rlds, RefusesMetadataThatDoesNotFit) {
  const auto with_changed = [&](const char* name, const char* pointer, const Json& value) {
    const Json original = read_json(file(name));
    Json changed = original;
    changed[Json::json_pointer(pointer)] = value;
    write_json(file(name), changed);
    return [this, name, original] {
      const auto restore = c10::make_scope_exit([&] { write_json(file(name), original); });
      (void)open();
    };
  };
  const char* shape =
      "/featuresDict/features/steps/sequence/feature/featuresDict/features/action/tensor/shape/"
      "dimensions";
  EXPECT_TRUE(
      fails_with(with_changed("features.json", shape, {"4"}), {"offset 0", "steps/action"}));
  EXPECT_TRUE(fails_with(with_changed("features.json", shape, {"4000000000", "4000000000"}),
                         {"features.json", "the limit"}));
  const char* info = "dataset_info.json";
  EXPECT_TRUE(fails_with(with_changed(info, "/fileFormat", "array_record"), {"array_record"}));
  EXPECT_TRUE(fails_with(with_changed(info, "/splits/0/filepathTemplate", "../{SHARD_INDEX}"),
                         {"leaves the folder"}));
  EXPECT_TRUE(
      fails_with(with_changed(info, "/splits/0/shardLengths/0", "999999999"), {"truncated"}));
}

TEST_F(Rlds, ShufflesAllFramesResumesAndDividesOverRanks) {
  const auto dataset = open();
  const Numbers episodes = dataset->info().episode_indices();
  const std::string camera = "observation.images.front";
  const LoaderSettings settings{
      .sample = {.features = {"index", camera}, .chunk_size = 2}, .batch_size = 12, .threads = 2};
  const Batch pass = Loader(*dataset, episodes, settings).next();
  const at::Tensor& order = pass.at("index");
  EXPECT_FALSE(order.equal(at::arange(12)));
  EXPECT_TRUE(pass.at(camera).index({order.argsort()}).equal(all_frames(*dataset).at(camera)));

  LoaderSettings second_rank = settings;
  second_rank.start = 4;
  second_rank.stride = 8;
  second_rank.parts = {{.offset = 4, .size = 4}};
  DatasetOptions cached = options_for("every_kind");
  cached.cache_mb = 1;
  const auto again = open_dataset(cached);
  (void)all_frames(*again);
  const Batch share = Loader(*again, episodes, second_rank).next();
  for (const auto& [name, values] : pass.tensors) {
    EXPECT_TRUE(share.at(name).equal(values.slice(0, 8))) << name;
  }
}

TEST_F(Rlds, TransformsBridgeAsOpenVlaDoes) {
  const Batch raw = stored("bridge_orig");
  const auto dataset = open("bridge_orig");
  EXPECT_EQ(dataset->info().rlds->name, "bridge_orig");
  EXPECT_EQ(dataset->info().episode_indices(), (Numbers{0, 1}));
  EXPECT_TRUE(contains(log_.warnings.at(log_.warnings.size() - 2), {"1 of 3", "too short"}));
  const Batch shown = all_frames(*dataset);
  const at::Tensor steps = at::tensor({1, 2, 3, 4, 5, 8, 9, 10, 11});
  const at::Tensor& state = raw.at(kState);
  const std::string camera = "observation.images.image_0";
  EXPECT_TRUE(shown.at(camera).equal(raw.at(camera).index({steps})));
  EXPECT_FALSE(shown.contains("observation.images.image_1"));
  EXPECT_TRUE(shown.at(kState).equal(state.index({steps})));
  const at::Tensor moved = (state.index({steps + 1}) - state.index({steps})).slice(1, 0, 6);
  const at::Tensor gripper = at::tensor({1.F, 0.F, 0.F, 0.F, 1.F, 1.F, 1.F, 0.F, 0.7F});
  const at::Tensor action = at::cat({moved, gripper.unsqueeze(1)}, 1);
  EXPECT_TRUE(shown.at(kAction).equal(action));
  EXPECT_TRUE(dataset->read(Numbers{3, 8}, {.chunk_size = 3})
                  .at(kAction)
                  .equal(action.index({at::tensor({3, 4, 4, 8, 8, 8}).view({2, 3})})));

  const Batch parts = stored("bridge");
  const Batch open_x = all_frames(*open("bridge"));
  EXPECT_EQ(open_x.task.front(), "pick up the cup");
  const at::Tensor poses = parts.at(kState).slice(1, 0, 6);
  EXPECT_TRUE(open_x.at(kAction).slice(0, 0, 9).equal(
      at::cat({poses.index({steps + 1}) - poses.index({steps}),
               parts.at("action.open_gripper").index({steps})},
              1)));
}

TEST_F(Rlds, TakesBuiltInStatisticsFromAllSplitsAndAllEpisodes) {
  const std::vector<std::string> names{kAction};
  const FeatureStatistics expected =
      compute_statistics(all_frames(*open("bridge_orig", {.split = "all"})).at(kAction));
  ASSERT_EQ(expected.at("count").front(), 12);
  // The second time, they come from their file.
  for (int time = 0; time < 2; ++time) {
    EXPECT_EQ(open_for_openvla("bridge_orig")->statistics(names).at(kAction), expected);
  }
  DatasetOptions own = options_for("bridge_orig");
  own.recompute_stats = true;
  EXPECT_EQ(training_statistics(*open_dataset(own), own, names)[kAction]["count"].front(), 9);
  fs::remove(folder_ / "sets/bridge_orig/1.0.0/bridge_dataset-val.tfrecord-00000-of-00001");
  EXPECT_EQ(open("bridge_orig")->statistics(names)[kAction]["count"].front(), 9);
  EXPECT_TRUE(contains(log_.warnings.back(), {"leave out the split val"}));
}

TEST_F(Rlds, ConvertsLiberosGripperOnlyForOpenVla) {
  const std::string name = "libero_goal_no_noops";
  const Batch raw = stored(name);
  const auto plain = open(name);
  const Batch shown = all_frames(*plain);
  EXPECT_TRUE(shown.at(kAction).equal(raw.at(kAction)));
  EXPECT_TRUE(shown.at(kState).equal(raw.at(kState)));
  EXPECT_TRUE(
      shown.at("observation.images.image2").equal(raw.at("observation.images.wrist_image")));
  EXPECT_TRUE(plain->info().action_mask.empty());

  const auto dataset = open_for_openvla(name);
  EXPECT_TRUE(contains(log_.warnings.back(), {"1 of 4 episodes have no instruction", "left out"}));
  EXPECT_EQ(dataset->info().episode_indices(), (Numbers{0, 2, 3}));
  EXPECT_EQ(dataset->info().action_mask, (std::vector{true, true, true, true, true, true, false}));
  const at::Tensor labelled = raw.at(kAction).index({raw.at("episode_index") != 1});
  EXPECT_TRUE(all_frames(*dataset).at(kAction).select(1, 6).equal((1 - labelled.select(1, 6)) / 2));

  DatasetOptions shorter = options_for(name);
  shorter.is_for_openvla = true;
  shorter.composition.action = {"observation.state[0]", "action[5:]"};
  EXPECT_EQ(open_dataset(shorter)->info().action_mask, (std::vector{true, true, false}));
}

TEST_F(Rlds, FollowsAMappingFile) {
  write_file(folder_ / "mapping.json", R"({
    "cameras": {"z": "arm.wrist", "a": "front"}, "task": "note", "drop_first_steps": 1,
    "state": ["observation.arm.width", "extra.long_int32[-1]"], "gripper": "invert"})");
  const Batch raw = stored("every_kind");
  const auto dataset = open("every_kind", {.mapping = (folder_ / "mapping.json").string()});
  EXPECT_EQ(feature_names(features_of_type(dataset->info().features, FeatureType::kVisual)),
            (std::vector<std::string>{"observation.images.z", "observation.images.a"}));
  const Batch shown = all_frames(*dataset);
  const auto kept = [&](const char* name) {
    return raw.at(name).index({raw.at("frame_index") > 0});
  };
  EXPECT_EQ(shown.task.at(0), "step 1");
  EXPECT_EQ(shown.task.at(1), "step 2");
  EXPECT_TRUE(shown.at("observation.images.a").equal(kept("observation.images.front")));
  EXPECT_TRUE(shown.at(kState).equal(
      at::cat({kept("observation.arm.width"), kept("extra.long_int32").slice(1, -1)}, 1)));
  EXPECT_TRUE(shown.at(kAction).select(1, 2).equal(1 - kept(kAction).select(1, 2)));
}

TEST_F(Rlds, SaysWhatIsWrongWithAMapping) {
  write_file(folder_ / "empty.json", "{}");
  const RldsOptions empty{.mapping = (folder_ / "empty.json").string()};
  EXPECT_TRUE(fails_with([&] { (void)open("every_kind", empty); }, {"maps nothing"}));
  for (const auto& [mapping, advice] : std::map<std::string, std::string>{
           {R"({"cameras": {"top": "side"}})", "observation.images.front"},
           {R"({"state": ["observation.stat"]})", "Did you mean observation.state?"},
           {R"({"task": "action"})", "language_instruction, note"},
           {R"({"griper": "invert"})", "gripper"},
           {R"({"gripper": "flip"})", "binarize"},
           {R"({"action_mask": [true]})", "action_mask has 1 values, and the action 3"},
           {R"({"action_from_state": 4})", "the action has 3 values"},
           {R"({"version": 2})", "Update Sinew"},
           {R"("bridge_orig")", "does not fit the built-in transform bridge_orig"},
           {R"("absent.yaml")", "no such file"}}) {
    const RldsOptions options{.mapping = Json::parse(mapping)};
    EXPECT_TRUE(fails_with([&] { (void)open("every_kind", options); }, {advice}));
  }
}

TEST_F(Rlds, ProposesAMappingThatWorks) {
  const fs::path root = folder_ / "sets/bridge/1.0.0";
  Json info = read_json(root / "dataset_info.json");
  info["name"] = "my_robot";
  info["splits"][0]["filepathTemplate"] = "bridge-{SPLIT}.tfrecord-{SHARD_INDEX}-of-{NUM_SHARDS}";
  write_json(root / "dataset_info.json", info);
  const RldsFacts facts = *open("bridge")->info().rlds;
  EXPECT_EQ(facts.mapping_origin, "");
  EXPECT_EQ(facts.mapping.at("action"),
            Json({"action.world_vector", "action.rotation_delta", "action.open_gripper"}));
  const auto mapped = open("bridge", {.mapping = facts.mapping});
  EXPECT_EQ(mapped->info().feature(kAction).value_count(), 7);
  EXPECT_TRUE(check_dataset(*mapped).errors.empty());
}

TEST(GripperRule, AccumulatesRelativeCommands) {
  using Commands = std::vector<float>;
  for (auto [commands, expected] :
       std::vector<std::pair<Commands, Commands>>{{{0, 0.05, 1, 0, -0.5, 0.1}, {1, 1, 0, 0, 1, 1}},
                                                  {{0, -1, 0}, {0, 1, 1}},
                                                  {{0, 0}, {1, 1}}}) {
    rlds::find_gripper_rule("relative")->apply(commands);
    EXPECT_EQ(commands, expected);
  }
}

TEST(StreamedStatistics, AreThoseOfTheWholeTable) {
  for (const std::int64_t rows : {1, 2, 7, 5000}) {
    at::Tensor table = at::empty({rows, 6});
    const std::span values(table.mutable_data_ptr<float>(), table.numel());
    Random(rows, "table").fill_normal(values);
    table.select(1, 1).round_();
    table.select(1, 2).mul_(1e-5).add_(3);
    table.select(1, 3).mul_(20).exp_();
    table.select(1, 4).log_();
    table.select(1, 5).fill_(NAN);
    const FeatureStatistics streamed = streamed_statistics(6, [&](const auto& take) {
      take(values.first(6));
      take(values.subspan(6));
    });
    EXPECT_EQ(streamed, compute_statistics(table)) << rows;
  }
}

}  // namespace
}  // namespace sinew::test
