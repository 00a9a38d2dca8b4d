#include "data/rlds/reader.h"

#include <ATen/ATen.h>

#include <algorithm>
#include <array>

#include "base/error.h"
#include "base/log.h"
#include "base/random.h"
#include "base/versioned.h"
#include "data/reader_caches.h"
#include "data/rlds/episode_list.h"
#include "data/statistics.h"
#include "formats/image.h"

namespace sinew::rlds {
namespace {

constexpr std::array kCounters{"episode_index", "frame_index", "index"};
constexpr int kStatisticsVersion = 1;

/// What a reader shows of the files.
struct View {
  std::vector<SplitRange> ranges;
  Mapping mapping;
  bool is_for_openvla = false;
  bool skips_unlabeled = false;
  bool caches_frames = false;
};

/// Some of the frames asked for, which lie within the stored steps [first, end) of one episode.
struct FrameRun {
  const Episode* episode;
  const StoredEpisode* stored;
  std::span<const std::int64_t> frames;
  std::int64_t first;
  std::int64_t end;

  [[nodiscard]] std::int64_t step_of(std::int64_t frame) const { return first + frame - frames[0]; }
};

/// A picture that has to be read.
struct WantedPicture {
  const StoredEpisode* episode;
  std::int64_t step;
  Location location;
  std::int64_t frame;
  std::span<std::uint8_t> pixels;
};

class RldsReader final : public Dataset {
 public:
  RldsReader(std::shared_ptr<Files> files, View view, std::shared_ptr<ReaderCaches> caches)
      : files_(std::move(files)),
        view_(std::move(view)),
        caches_(std::move(caches)),
        info_{.source = files_->folder.path.string(),
              .format = "RLDS",
              .robot_type = view_.mapping.robot_type,
              .fps = view_.mapping.fps,
              .remarks = files_->schema.remarks},
        transform_(files_->schema, view_.mapping, view_.is_for_openvla, info_.source),
        episodes_(*files_, view_.ranges, transform_, view_.skips_unlabeled, info_),
        first_number_(caches_->claim_numbers(std::ssize(transform_.shown()))) {
    if (view_.is_for_openvla) info_.action_mask = view_.mapping.action_mask;
    for (const auto& [feature, leaf] : transform_.shown()) {
      info_.features.push_back(feature);
      if (feature.shape[0] < 0 && !info_.episodes.empty()) measure(info_.features.back(), *leaf);
    }
    for (const char* name : kCounters) {
      info_.features.push_back({.name = name, .dtype = "int64", .shape = {1}});
    }
    for (const Leaf& leaf : files_->schema.leaves) {
      if (leaf.storage != Storage::kText) continue;
      info_.other_features.push_back(leaf.feature);
      if (&leaf == transform_.task()) info_.other_features.back().name = kTask;
    }
  }

  [[nodiscard]] const DatasetInfo& info() const override { return info_; }
  [[nodiscard]] const EpisodeList::Counts& counts() const { return episodes_.counts(); }
  void add_facts(RldsFacts facts) { info_.rlds = std::move(facts); }
  void remark(std::string text) {
    log::warn("{}: {}", info_.source, text);
    info_.remarks.push_back(std::move(text));
  }

  [[nodiscard]] const std::string& task(std::int64_t frame) const override {
    return episodes_.task(frame);
  }

  void read_feature(const Feature& feature, std::span<const std::int64_t> frames,
                    const at::Tensor& destination) const override {
    const std::size_t number = &info_.feature(feature.name) - info_.features.data();
    if (number >= transform_.shown().size()) {
      count_frames(feature.name, frames, destination.mutable_data_ptr<std::int64_t>());
    } else if (const Leaf* leaf = transform_.shown()[number].leaf; leaf == nullptr) {
      read_composed(feature, frames, destination.mutable_data_ptr<float>());
    } else if (feature.is_camera()) {
      read_pictures(number, frames, destination.mutable_data_ptr<std::uint8_t>());
    } else {
      read_numbers(*leaf, frames, static_cast<char*>(destination.mutable_data_ptr()));
    }
  }

  /// Opening has matched every shard with the index, and indexing has checked every record.
  void verify_files(std::span<const std::string> /*features*/,
                    std::span<const std::int64_t> /*episodes*/) const override {}

  [[nodiscard]] std::string file_of(std::int64_t frame) const override {
    const StoredEpisode& stored = *run_at(std::span(&frame, 1)).stored;
    return fmt::format("{}, the record at offset {}", stored.index->shard_of(stored.place),
                       stored.place.record_offset);
  }

  /// RLDS stores none. Those of the state and the action are computed once, and kept beside the
  /// index.
  [[nodiscard]] Statistics stored_statistics() const override {
    const std::scoped_lock lock(statistics_mutex_);
    if (statistics_) return *statistics_;
    View whole = view_;
    if (!view_.mapping.statistics_split.empty()) {
      whole.ranges = statistics_ranges();
      whole.skips_unlabeled = false;
    }
    const fs::path path = statistics_file(whole);
    try {
      statistics_ = read_versioned_json(path, kStatisticsVersion).at("statistics");
    } catch (const std::exception&) {
      statistics_ = view_.mapping.statistics_split.empty()
                        ? own_statistics()
                        : RldsReader(files_, whole, caches_).own_statistics();
      keep_statistics(path);
    }
    return *statistics_;
  }

  [[nodiscard]] StoredFeature stored(const Feature& feature,
                                     const Episode& episode) const override {
    const Leaf* leaf =
        feature.name == kTask ? transform_.task() : files_->schema.find(feature.name);
    for (const Transform::Shown& shown : transform_.shown()) {
      if (shown.feature.name == feature.name) leaf = shown.leaf;
    }
    const bool is_copyable =
        leaf != nullptr && (leaf->storage == Storage::kText ||
                            (leaf->storage == Storage::kPicture && leaf->channels == 3));
    if (!is_copyable) return {};
    const FrameRun run = run_at(std::span(&episode.first_frame, 1));
    StepRows rows(files_->layout);
    rows.load(*run.stored, run.first, run.first + episode.length);
    StoredFeature copy;
    for (std::int64_t step = run.first; step < run.first + episode.length; ++step) {
      run.stored->index->read_stored(run.stored->place, rows.location(*leaf, step),
                                     copy.items.emplace_back());
    }
    return copy;
  }

 private:
  /// As many of `frames` as follow or repeat each other within the first one's episode.
  [[nodiscard]] FrameRun run_at(std::span<const std::int64_t> frames) const {
    const Episode& episode = info_.episode_of_frame(frames[0]);
    std::size_t count = 1;
    while (count < frames.size() && frames[count] < episode.first_frame + episode.length &&
           (frames[count] == frames[count - 1] || frames[count] == frames[count - 1] + 1)) {
      ++count;
    }
    const std::int64_t shift = transform_.first_step() - episode.first_frame;
    return {.episode = &episode,
            .stored = &episodes_.stored(&episode - info_.episodes.data()),
            .frames = frames.first(count),
            .first = frames[0] + shift,
            .end = frames[count - 1] + shift + 1};
  }

  template <class Visit>
  void for_each_run(std::span<const std::int64_t> frames, const Visit& visit) const {
    while (!frames.empty()) {
      const FrameRun run = run_at(frames);
      visit(run);
      frames = frames.subspan(run.frames.size());
    }
  }

  void count_frames(std::string_view name, std::span<const std::int64_t> frames,
                    std::int64_t* counts) const {
    for_each_run(frames, [&](const FrameRun& run) {
      const std::int64_t zero = name == "frame_index" ? run.episode->first_frame : 0;
      for (const std::int64_t frame : run.frames) {
        *counts++ = name == "episode_index" ? run.episode->index : frame - zero;
      }
    });
  }

  void read_composed(const Feature& feature, std::span<const std::int64_t> frames,
                     float* destination) const {
    const std::int64_t width = feature.value_count();
    StepRows rows(files_->layout);
    std::vector<float> values;
    for_each_run(frames, [&](const FrameRun& run) {
      transform_.compose(feature, *run.stored, run.first, run.end, rows, values);
      for (const std::int64_t frame : run.frames) {
        destination = std::copy_n(&values[(frame - run.frames[0]) * width], width, destination);
      }
    });
  }

  void read_numbers(const Leaf& leaf, std::span<const std::int64_t> frames,
                    char* destination) const {
    const std::int64_t size = leaf.value_bytes();
    StepRows rows(files_->layout);
    for_each_run(frames, [&](const FrameRun& run) {
      rows.load(*run.stored, run.first, run.end);
      for (const std::int64_t frame : run.frames) {
        destination = std::copy_n(rows.numbers(leaf, run.step_of(frame)), size, destination);
      }
    });
  }

  /// All are announced before the first is read, so that a disk or a network works on them at once.
  void read_pictures(std::size_t number, std::span<const std::int64_t> frames,
                     std::uint8_t* destination) const {
    const Feature& camera = info_.features[number];
    const Leaf& leaf = *transform_.shown()[number].leaf;
    const std::int64_t source = -1 - first_number_ - static_cast<std::int64_t>(number);
    const std::int64_t size = camera.value_count();
    FrameCache& cache = caches_->frames();
    std::vector<WantedPicture> wanted;
    StepRows rows(files_->layout);
    for_each_run(frames, [&](const FrameRun& run) {
      bool has_rows = false;
      for (const std::int64_t frame : run.frames) {
        const std::span pixels(std::exchange(destination, destination + size), size);
        if (view_.caches_frames && cache.copy_to({.source = source, .frame = frame}, pixels))
          continue;
        if (!std::exchange(has_rows, true)) rows.load(*run.stored, run.first, run.end);
        const std::int64_t step = run.step_of(frame);
        wanted.push_back({run.stored, step, rows.location(leaf, step), frame, pixels});
        if (wanted.size() > 1)
          run.stored->index->announce(run.stored->place, wanted.back().location);
      }
    });
    std::string bytes;
    for (const WantedPicture& picture : wanted) {
      picture.episode->index->read_stored(picture.episode->place, picture.location, bytes);
      decode(camera, leaf, picture, bytes);
      if (!view_.caches_frames || !cache.reserve(1, size)) continue;
      cache.insert({.source = source, .frame = picture.frame},
                   {picture.pixels.begin(), picture.pixels.end()});
    }
  }

  void decode(const Feature& camera, const Leaf& leaf, const WantedPicture& picture,
              std::string_view bytes) const {
    try {
      if (leaf.storage == Storage::kPicture) {
        decode_image_into(bytes, camera.name, camera.shape[0], picture.pixels);
      } else {
        leaf.decode_numbers(bytes, reinterpret_cast<char*>(picture.pixels.data()));
      }
    } catch (const Error& error) {
      fail("{}, which is in episode {}: {}", name_step(*picture.episode, picture.step),
           info_.episode_of_frame(picture.frame).index, error.what());
    }
  }

  /// Gives a camera whose size the schema leaves open that of its first picture.
  void measure(Feature& camera, const Leaf& leaf) const {
    const StoredEpisode& episode = episodes_.stored(0);
    const std::int64_t step = transform_.first_step();
    StepRows rows(files_->layout);
    rows.load(episode, step, step + 1);
    std::string bytes;
    episode.index->read_stored(episode.place, rows.location(leaf, step), bytes);
    const std::string name = fmt::format("{}: {}", name_step(episode, step), camera.name);
    camera.shape = decode_image(bytes, name).sizes().vec();
  }

  /// People often download only the split that they train on.
  [[nodiscard]] std::vector<SplitRange> statistics_ranges() const {
    std::vector<SplitRange> ranges = files_->folder.select(view_.mapping.statistics_split);
    std::erase_if(ranges, [](const SplitRange& range) {
      const auto is_there = [](const Shard& shard) { return fs::exists(shard.path); };
      if (range.split->shards.empty() || std::ranges::any_of(range.split->shards, is_there)) {
        return false;
      }
      log::warn("The statistics leave out the split {}, whose files are absent.",
                range.split->name);
      return true;
    });
    return ranges.empty() ? view_.ranges : ranges;
  }

  [[nodiscard]] fs::path statistics_file(const View& view) const {
    std::string identity = fmt::format("{} {} {}", dump_json(view.mapping.to_json()),
                                       view.is_for_openvla, view.skips_unlabeled);
    for (const auto& [split, first, end] : view.ranges) {
      identity += fmt::format(" {} {} {}", files_->index_of(*split).stamp(), first, end);
    }
    return files_->index_of(*view.ranges.front().split).home() /
           fmt::format("statistics-{:016x}.json", Random(0, identity).bits());
  }

  [[nodiscard]] Statistics own_statistics() const {
    const std::array<const Dataset*, 1> self{this};
    Statistics statistics;
    for (const char* name : {kState, kAction}) {
      const Feature* feature = find_feature(info_.features, name);
      if (feature != nullptr && !feature->is_camera())
        statistics[name] = exact_statistics(self, name);
    }
    return statistics;
  }

  void keep_statistics(const fs::path& path) const {
    try {
      write_json(path, {{"version", kStatisticsVersion}, {"statistics", *statistics_}});
    } catch (const Error& error) {
      log::info("The statistics will be computed again next time. {}", error.what());
    }
  }

  std::shared_ptr<Files> files_;
  View view_;
  std::shared_ptr<ReaderCaches> caches_;
  DatasetInfo info_;
  Transform transform_;
  EpisodeList episodes_;
  /// What the caches call the first feature.
  std::int64_t first_number_;
  mutable std::optional<Statistics> statistics_;
  mutable std::mutex statistics_mutex_;
};

/// Fills in what the facts say of the mapping.
Mapping choose_mapping(const Files& files, const Json& choice, RldsFacts& facts) {
  const bool is_automatic = choice.is_null() || choice == kAutomaticMapping;
  const bool is_named = !is_automatic && choice != kStoredMapping;
  const std::optional<Mapping> known =
      is_named ? read_mapping(choice) : standard_mapping(files.folder, files.schema);
  const Mapping shown = known ? *known : propose_mapping(files.schema);
  facts.mapping = shown.to_json();
  facts.mapping_origin = shown.origin;
  facts.usual_fps = shown.fps;
  if (!known || choice == kStoredMapping) return {.origin = "its stored features"};
  log::info("{} is read through {}.", facts.name, known->origin);
  return *known;
}

void report_episodes(RldsReader& reader, const View& view, std::string_view split) {
  const auto [all, unlabeled, too_short] = reader.counts();
  if (reader.info().episodes.empty()) {
    fail("The split {} of {} gives no frame: {}", split, reader.info().source,
         all == 0 ? "it has no episodes. Choose another with --dataset.split."
         : unlabeled > 0
             ? fmt::format("{} of its {} episodes have no instruction. Name the text as "
                           "`task` in --dataset.mapping, or pass "
                           "--dataset.skip_unlabeled=false.",
                           unlabeled, all)
             : "its episodes are too short.");
  }
  if (too_short > 0) {
    reader.remark(fmt::format("{} of {} episodes are too short to give a frame.", too_short, all));
  }
  if (unlabeled == 0) return;
  reader.remark(
      fmt::format("{} of {} episodes have no instruction. {}", unlabeled, all,
                  view.skips_unlabeled
                      ? "They are left out; --dataset.skip_unlabeled=false keeps them."
                      : "Their task is empty; --dataset.skip_unlabeled=true leaves them out."));
}

}  // namespace

std::unique_ptr<Dataset> open(const fs::path& path, const DatasetOptions& options) {
  const auto caches =
      options.caches ? options.caches : std::make_shared<ReaderCaches>(options.cache_mb);
  const std::int64_t open_shards =
      std::clamp<std::int64_t>(open_file_limit() / 4 / caches->datasets(), 1, 4096);
  const auto files = std::make_shared<Files>(path, IndexSettings{.cache = options.index_dir,
                                                                 .renews = options.renews_index,
                                                                 .open_shards = open_shards});
  RldsFacts facts{.name = dataset_name(files->folder),
                  .split = options.rlds.split.empty() ? "train" : options.rlds.split};
  for (const Split& split : files->folder.splits) facts.splits[split.name] = split.episodes();
  View view{.ranges = files->folder.select(facts.split),
            .mapping = choose_mapping(*files, options.rlds.mapping, facts),
            .is_for_openvla = options.is_for_openvla,
            .skips_unlabeled =
                options.rlds.skip_unlabeled.value_or(options.is_for_openvla && !options.episodes),
            .caches_frames = options.cache_mb && !options.has_default_cache};
  if (options.recompute_stats) view.mapping.statistics_split.clear();
  auto reader = std::make_unique<RldsReader>(files, view, caches);
  report_episodes(*reader, view, facts.split);
  facts.episodes_without_instruction = reader->counts().unlabeled;
  reader->add_facts(std::move(facts));
  return reader;
}

}  // namespace sinew::rlds
