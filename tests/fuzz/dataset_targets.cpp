#include <algorithm>

#include "data/lerobot/metadata.h"
#include "data/rlds/index_part.h"
#include "data/rlds/reader.h"
#include "formats/tfrecord.h"
#include "fuzz/target.h"
#include "support/records.h"
#include "support/support.h"

namespace sinew::fuzz {
namespace {

constexpr const char* kEveryKind = "data/rlds/every_kind/1.0.0";
constexpr const char* kEveryKindShard = "every_kind-val.tfrecord-00000-of-00003";

std::string as_shard(std::span<const std::string_view> records) {
  std::string bytes;
  for (const std::string_view record : records) bytes += test::as_record(record);
  return bytes;
}

std::string first_record(const fs::path& shard) {
  return std::string(TfRecordReader(test::fixture(shard)).next()->data);
}

/// A shard's bytes, and then records that are added to it with their checksums.
void run_tfrecord(std::string_view input) {
  static const rlds::Schema schema = rlds::read_schema(test::fixture(kEveryKind));
  static const rlds::RowLayout layout(schema);
  const auto parts = split_parts(input);
  rlds::Shard shard{.path = scratch_file(
                        "shard", as_shard(std::span(parts).subspan(1)).insert(0, parts.front()))};
  for (TfRecordReader reader(shard.path); reader.next();) ++shard.episodes;
  rlds::write_part(shard, layout, /*stamp=*/0, scratch("part"), [] {});

  const FileReader index(scratch("part"));
  std::int64_t episodes = 0;
  rlds::visit_part(index, rlds::list_parts(index).at(0), layout, 0, nullptr,
                   [&](const rlds::IndexedEpisode&, auto) { ++episodes; });
  require(episodes == shard.episodes, "the index has each episode");
}

Inputs tfrecord_seeds() {
  const fs::path shard = fs::path(kEveryKind) / kEveryKindShard;
  return {fixture_bytes(shard), join_parts({"", first_record(shard)})};
}

void read_first_episode(const Dataset& dataset) {
  constexpr std::int64_t kMostValues = 100'000;
  const DatasetInfo& info = dataset.info();
  const std::vector<std::int64_t> frames = frames_of(info, std::array{info.episodes[0].index});
  for (const Feature& feature : info.features) {
    if (feature.value_count() > kMostValues / std::ssize(frames)) continue;
    require(dataset.read(frames, {{feature.name}}).task.size() == frames.size(),
            "each frame has a task");
  }
  for (const Feature& text : info.other_features)
    std::ignore = dataset.stored(text, info.episodes[0]);
  std::ignore = dataset.stored_statistics();
}

/// A dataset_info.json, a choice of splits, a features.json, a mapping, and one episode's record.
void run_rlds(std::string_view input) {
  const auto parts = split_parts(input, 5);
  const fs::path info = scratch_file("set/1.0.0/dataset_info.json", parts[0]);
  const rlds::Folder folder = rlds::read_folder(info.parent_path());
  for (const auto& [split, first, end] : folder.select(parts[1])) {
    require(0 <= first && first <= end && end <= split->episodes(), "a range is within its split");
  }

  // That file names the shards, and a mapping that is text names a file, so neither is followed.
  scratch_file(info, R"({"name": "set", "splits": [
      {"name": "train", "shardLengths": [1], "filepathTemplate": "shard"}]})");
  scratch_file("set/1.0.0/features.json", parts[2]);
  scratch_file("set/1.0.0/shard", test::as_record(parts[4]));
  const Json mapping = parse_json(parts[3], "the mapping");
  fs::remove_all(scratch("index"));
  read_first_episode(
      *rlds::open(folder.path, {.cache_mb = 0,
                                .rlds = {.mapping = mapping.is_object() ? mapping : Json()},
                                .index_dir = scratch("index"),
                                .is_for_openvla = mapping.contains("action_mask")}));
}

Inputs rlds_seeds() {
  const auto seed = [](const fs::path& folder, const char* shard, const char* mapping) {
    return join_parts({fixture_json(folder / "dataset_info.json"), "train[:95%]+val[-1:]+all",
                       fixture_json(folder / "features.json"), mapping,
                       first_record(folder / shard)});
  };
  return {seed(kEveryKind, kEveryKindShard, "null"),
          seed("data/rlds/bridge_orig/1.0.0", "bridge_dataset-val.tfrecord-00000-of-00001", R"({
            "cameras": {"top": "image_0"}, "task": "language_instruction", "fps": 5,
            "state": ["observation.state[:6]", "observation.state[-1]"],
            "action": ["action[:1]", "action[-1]"], "action_mask": [true, false],
            "drop_first_steps": 1, "action_from_state": 1, "statistics_split": "all",
            "gripper": "binarize", "openvla_gripper": "clip_and_invert"})")};
}

/// The files of a `meta` folder. Version 3 keeps its lists in Parquet, which Arrow reads.
void run_lerobot(std::string_view input) {
  const auto parts = split_parts(input, 4);
  const std::array names{"info.json", "episodes.jsonl", "tasks.jsonl", "episodes_stats.jsonl"};
  for (std::size_t i = 0; i < names.size(); ++i) {
    scratch_file(fs::path("lerobot/meta") / names.at(i), parts[i]);
  }
  const lerobot::Metadata metadata = lerobot::read_metadata(scratch("lerobot"));
  for (const Feature& feature : metadata.features) {
    require(feature.value_count() >= 0, "a feature has a size");
  }
  for (const std::string& pattern : {metadata.data_path, metadata.video_path}) {
    const fs::path path = lerobot::expand_path(metadata.root, pattern, metadata.episodes[0].table,
                                               metadata.features[0].name);
    require(path.lexically_normal().native().starts_with(metadata.root.native()),
            "a dataset's files are in its folder");
  }
  lerobot::read_statistics(metadata);
}

Inputs lerobot_seeds() {
  Json info = read_json(test::fixture("data/lerobot/meta/info.json"));
  info["codebase_version"] = "v2.1";
  const Json statistics{
      {"episode_index", 0},
      {"stats", {{"action", read_json(test::fixture("data/lerobot/meta/stats.json"))["action"]}}}};
  return {join_parts({dump_json(info), R"({"episode_index": 0, "tasks": ["lift"], "length": 3})",
                      R"({"task_index": 0, "task": "lift"})", dump_json(statistics)})};
}

}  // namespace

std::vector<Target> dataset_targets() {
  return {{"tfrecord", run_tfrecord, tfrecord_seeds, {"\x1F\x8B\x08", "\xFF\xFF\xFF\xFF\xFF\x01"}},
          {"rlds",
           run_rlds,
           rlds_seeds,
           {"bytes", "zlib", "encoding", "optional", "tensor", "image", "text", "classLabel",
            "uint8", "uint64", "bfloat16", "bool", "string", "index", "action", "{SHARD_INDEX}"}},
          {"lerobot",
           run_lerobot,
           lerobot_seeds,
           {"sinew_recording_version", "video_info", "is_depth_map", "video", "timestamp", "names",
            "{episode_index:06d}", "{video_key}", "../", "\n"}}};
}

}  // namespace sinew::fuzz
