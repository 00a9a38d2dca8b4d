#include "data/copy/schema.h"

#include <ATen/ATen.h>

#include <algorithm>
#include <array>

#include "base/error.h"
#include "base/json.h"
#include "base/log.h"
#include "base/text.h"

namespace sinew {
namespace {

/// Files that say nothing about single episodes, and so stay true.
constexpr std::array kLastingFiles{"LICENSE", "meta/modality.json", "meta/subtasks.parquet"};
/// What a copy writes afresh.
constexpr std::array kRenewedFiles{"info.json",      "stats.json",           "episodes",
                                   "episodes.jsonl", "episodes_stats.jsonl", "tasks.jsonl",
                                   "tasks.parquet"};
/// What turns a depth camera's levels into distances.
constexpr std::array kDepthScale{"video.depth_min", "video.depth_max", "video.shift",
                                 "video.use_log", "depth_unit"};

Features kept_features(Features features, const CopySettings& settings) {
  std::erase_if(features, [&](const Feature& feature) {
    return settings.left_out.contains(feature.name) || feature.name == kRecordedTimestamp ||
           find_feature(lerobot::index_features(), feature.name) != nullptr;
  });
  for (Feature& feature : features) {
    if (feature.shape.empty()) feature.shape = {1};
  }
  return features;
}

Features all_kept_features(const CopySource& source, const CopySettings& settings) {
  Features features = source.info().features;
  features.insert(features.end(), source.carried().begin(), source.carried().end());
  return kept_features(std::move(features), settings);
}

/// A feature's entry in the source's info.json, or an empty one.
Json declaration_of(const CopySource& source, const std::string& name) {
  if (source.metadata() == nullptr) return Json::object();
  return source.metadata()->info.at("features").value(name, Json::object());
}

Json video_facts_of(const Json& declaration) {
  const Json facts = declaration.value("info", Json());
  return facts.is_object() ? facts : Json::object();
}

/// How a feature differs between two datasets, or nothing.
std::string feature_difference(const CopySource& first, const Feature& ours,
                               const CopySource& other, const Feature& theirs) {
  if (ours.dtype != theirs.dtype || ours.shape != theirs.shape) {
    return fmt::format("is {} {} in the first and {} {} in the second", ours.dtype, ours.shape,
                       theirs.dtype, theirs.shape);
  }
  if (!ours.names.empty() && !theirs.names.empty() && ours.names != theirs.names) {
    const auto [one, another] = std::ranges::mismatch(ours.names, theirs.names);
    return fmt::format("has {:?} in the first where the second has {:?}", *one, *another);
  }
  if (!is_depth(ours)) return {};
  const Json one = video_facts_of(declaration_of(first, ours.name));
  const Json another = video_facts_of(declaration_of(other, ours.name));
  for (const char* key : kDepthScale) {
    if (one.value(key, Json()) != another.value(key, Json())) {
      return fmt::format("has another {} in each", key);
    }
  }
  return {};
}

void require_same_features(const CopySource& first, const CopySource& other,
                           const CopySettings& settings) {
  const Features ours = all_kept_features(first, settings);
  const Features theirs = all_kept_features(other, settings);
  std::map<std::string, std::string> differences;
  for (const Feature& feature : theirs) differences[feature.name] = "is only in the second";
  for (const Feature& feature : ours) {
    const Feature* match = find_feature(theirs, feature.name);
    differences[feature.name] = match == nullptr
                                    ? "is only in the first"
                                    : feature_difference(first, feature, other, *match);
  }
  std::erase_if(differences, [](const auto& entry) { return entry.second.empty(); });
  if (differences.empty()) return;
  constexpr std::size_t kDifferencesShown = 6;
  std::vector<std::string> shown;
  std::set<std::string> to_remove = settings.left_out;
  for (const auto& [name, difference] : differences) {
    if (shown.size() < kDifferencesShown) shown.push_back(fmt::format("'{}' {}", name, difference));
    to_remove.insert(name);
  }
  if (differences.size() > shown.size()) {
    shown.push_back(fmt::format("and {} more", differences.size() - shown.size()));
  }
  fail(
      "{} and {} cannot be merged: {}. Leave out what differs with --remove={}, or train on both "
      "as they are with --dataset.root=[A,B].",
      first.info().source, other.info().source, fmt::join(shown, "; "),
      shell_quote(dump_json(to_remove)));
}

double fps_of(const DatasetInfo& info, const CopySettings& settings) {
  const std::optional<double> fps = settings.fps ? settings.fps : info.fps;
  if (!fps) fail("The dataset at {} states no frame rate. Give one.", info.source);
  return *fps;
}

void require_same_kind(const DatasetInfo& first, const DatasetInfo& other,
                       const CopySettings& settings) {
  if (fps_of(first, settings) != fps_of(other, settings)) {
    fail(
        "{} has {:g} frames a second and {} has {:g}, and a dataset has one rate. Train on both as "
        "they are with --dataset.root=[A,B].",
        first.source, fps_of(first, settings), other.source, fps_of(other, settings));
  }
  if (!settings.robot_type && first.robot_type != other.robot_type) {
    fail(
        "{} is of the robot {:?} and {} of {:?}. If that is one robot, name it with "
        "--robot_type=NAME. If not, train on both as they are with --dataset.root=[A,B].",
        first.source, first.robot_type, other.source, other.robot_type);
  }
}

/// The feature that holds timestamps which a copy's own would not give back, or null.
const Feature* own_timestamps(const Selection& selection, double fps) {
  const DatasetInfo& info = selection.source->info();
  if (const Feature* recorded = find_feature(info.features, kRecordedTimestamp)) return recorded;
  const Feature* timestamp = find_feature(info.features, "timestamp");
  if (timestamp == nullptr) return nullptr;
  const at::Tensor times = selection.source->dataset().column(*timestamp);
  const bool are_on_grid = std::ranges::all_of(selection.episodes, [&](std::int64_t index) {
    const Episode& episode = info.episode(index);
    const at::Tensor grid = at::arange(episode.length, times.options()) / fps;
    return times.narrow(0, episode.first_frame, episode.length).allclose(grid, 1e-6, 1e-4);
  });
  return are_on_grid ? nullptr : timestamp;
}

/// The source's entry for a feature, with what the writer has put right.
Json inherited_entry(const CopySource& source, const std::string& name, Json written) {
  Json declared = declaration_of(source, name);
  const Feature* read = find_feature(source.info().features, name);
  if (declared.value("dtype", Json()) != written.at("dtype") ||
      declared.value("shape", Json()) != written.at("shape") ||
      *read != *find_feature(source.metadata()->features, name)) {
    return written;
  }
  if (written.contains("info")) {
    Json facts = video_facts_of(declared);
    // LeRobot has had two spellings of this key, and merges only datasets that have the same.
    if (facts.contains("is_depth_map")) written["info"].erase("video.is_depth_map");
    facts.update(written.at("info"));
    declared["info"] = std::move(facts);
  }
  if (declared.value("names", Json()).is_null()) declared["names"] = written.at("names");
  return declared;
}

void inherit_info(const CopySource& source, const CopySchema& schema, const fs::path& path) {
  Json info = read_json(path);
  Json& features = info.at("features");
  for (const auto& [name, entry] : features.items()) entry = inherited_entry(source, name, entry);
  for (const Feature& feature : schema.carried) {
    if (feature.dtype == kUndeclared) continue;
    Json entry{{"dtype", feature.dtype}, {"shape", feature.shape}, {"names", nullptr}};
    entry.update(declaration_of(source, feature.name));
    if (!feature.is_camera()) entry["shape"] = feature.shape;
    features[feature.name] = std::move(entry);
  }
  if (source.metadata() != nullptr && source.metadata()->info.contains("tools")) {
    info["tools"] = source.metadata()->info.at("tools");
  }
  write_json(path, info);
}

void inherit_files(std::span<const Selection> selections, const CopySchema& schema,
                   const fs::path& folder) {
  std::map<std::string, std::set<std::string>> contents;
  std::set<std::string> left_out;
  for (const Selection& selection : selections) {
    if (selection.source->metadata() == nullptr) continue;
    const fs::path& root = selection.source->metadata()->root;
    for (const char* name : kLastingFiles) {
      if (fs::is_regular_file(root / name)) contents[name].insert(read_file(root / name));
    }
    for (const fs::path& path : fs::directory_iterator(root / "meta")) {
      const std::string name = path.filename();
      if (name.starts_with('.') || std::ranges::count(kRenewedFiles, name) > 0) continue;
      if (!contents.contains("meta/" + name)) left_out.insert("meta/" + name);
    }
  }
  for (const auto& [name, versions] : contents) {
    if (versions.size() == 1) {
      write_file(folder / name, *versions.begin());
    } else {
      log::warn("{} differs between the datasets, and is left out. Write one for all.", name);
    }
  }
  for (const std::string& modality : contents["meta/modality.json"]) {
    for (const Feature& feature : kept_features(selections.front().source->info().features, {})) {
      const bool is_kept = find_feature(schema.writer.features, feature.name) != nullptr ||
                           find_feature(schema.carried, feature.name) != nullptr;
      if (is_kept || modality.find(fmt::format("\"{}\"", feature.name)) == std::string::npos)
        continue;
      log::warn("meta/modality.json still names {}, which was removed. Edit it.", feature.name);
    }
  }
  if (left_out.empty()) return;
  log::warn("These files may describe the old episodes, and are left out: {}",
            fmt::join(left_out, ", "));
}

}  // namespace

CopySchema common_schema(std::span<const Selection> selections, const CopySettings& settings) {
  const CopySource& first = *selections.front().source;
  // A dataset that names no joints matches two whose names contradict each other.
  std::vector<const CopySource*> distinct{&first};
  for (const Selection& other : selections.subspan(1)) {
    require_same_kind(first.info(), other.source->info(), settings);
    bool is_new = true;
    for (const CopySource* earlier : distinct) {
      require_same_features(*earlier, *other.source, settings);
      if (earlier->info().features == other.source->info().features) is_new = false;
    }
    if (is_new) distinct.push_back(other.source);
  }
  CopySchema schema{.writer = {.features = kept_features(first.info().features, settings),
                               .fps = fps_of(first.info(), settings),
                               .robot_type = settings.robot_type.value_or(first.info().robot_type)},
                    .carried = kept_features(first.carried(), settings)};
  std::set<std::string> timestamp_types;
  for (const Selection& selection : selections) {
    if (const Feature* own = own_timestamps(selection, schema.writer.fps)) {
      timestamp_types.insert(own->dtype);
    }
  }
  if (!timestamp_types.empty() && !settings.left_out.contains(kRecordedTimestamp)) {
    const char* dtype = timestamp_types == std::set<std::string>{"float32"} ? "float32" : "float64";
    schema.writer.features.push_back({kRecordedTimestamp, dtype, {1}});
  }
  return schema;
}

void inherit_descriptions(std::span<const Selection> selections, const CopySchema& schema,
                          const fs::path& folder) {
  inherit_info(*selections.front().source, schema, folder / "meta/info.json");
  inherit_files(selections, schema, folder);
}

}  // namespace sinew
