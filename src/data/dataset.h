#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "base/files.h"
#include "batch/batch.h"
#include "batch/features.h"
#include "batch/statistics.h"
#include "data/options.h"

namespace sinew {

namespace lerobot {
struct Files;
}

/// Among `DatasetInfo::other_features`: the text that `Dataset::task` gives.
inline constexpr const char* kTask = "task";

struct Episode {
  /// Its `episode_index`. These ascend, but may have gaps.
  std::int64_t index = 0;
  /// Frames are counted from 0 through all episodes in order.
  std::int64_t first_frame = 0;
  std::int64_t length = 0;
  std::vector<std::string> tasks;
};

/// Episode indices.
struct EpisodeSplit {
  std::vector<std::int64_t> train;
  std::vector<std::int64_t> held_out;
};

class Dataset;

/// One dataset of a mixture.
struct DatasetPart {
  std::string name;
  std::string robot;
  std::optional<double> weight;
  /// Owned by the mixture. Its features have been composed, and renamed by `rename_map`.
  const Dataset* dataset = nullptr;
  std::map<std::string, std::string> rename_map;
  /// These count the mixture's episodes.
  std::int64_t first_episode = 0;
  EpisodeSplit split;

  /// Its share of a stream in which it has so many frames, on the scale of the other parts'.
  [[nodiscard]] double weight_for(std::int64_t frames) const {
    return frames > 0 ? weight.value_or(static_cast<double>(frames)) : 0;
  }
};

/// What only an RLDS dataset has.
struct RldsFacts {
  /// As OpenVLA's statistics are keyed.
  std::string name;
  /// What is read, and the episodes of each split that there is.
  std::string split;
  std::map<std::string, std::int64_t> splits;
  std::int64_t episodes_without_instruction = 0;
  /// The mapping that is in use, or that training would use. Without an origin it is a proposal.
  Json mapping;
  std::string mapping_origin;
  /// That mapping's frame rate. The files state none.
  std::optional<double> usual_fps;
};

struct DatasetInfo {
  /// Where the dataset is, for messages.
  std::string source;
  /// "LeRobot v2.1".
  std::string format;
  std::string robot_type;
  std::optional<double> fps;
  /// What can be read as tensors.
  Features features;
  /// Text and binary columns, which training never reads.
  Features other_features;
  std::vector<Episode> episodes;
  std::vector<std::string> tasks;
  /// Faults of the files that the reader works around.
  std::vector<std::string> remarks;
  /// Empty unless it is a mixture.
  std::vector<DatasetPart> parts;
  /// The action's values that OpenVLA normalises, or empty for all.
  std::vector<bool> action_mask;
  std::optional<RldsFacts> rlds;

  [[nodiscard]] std::int64_t frame_count() const;
  [[nodiscard]] std::int64_t frame_count(std::span<const std::int64_t> of_episodes) const;
  [[nodiscard]] std::vector<std::int64_t> episode_indices() const;
  /// These fail, saying what there is, if the dataset has no such thing.
  [[nodiscard]] const Feature& feature(std::string_view name) const;
  [[nodiscard]] const Episode& episode(std::int64_t index) const;
  [[nodiscard]] const Episode& episode_of_frame(std::int64_t frame) const;
  /// The place in `parts` of the dataset that has this episode, or 0 if there are no parts.
  [[nodiscard]] std::size_t part_of_episode(std::int64_t index) const;
};

/// What a sample holds beside its task.
struct SampleSpec {
  std::vector<std::string> features;
  /// Above 0, a sample has `action` [chunk_size, A], listed or not, and `action_is_pad`
  /// [chunk_size]. Past the episode's end its last action repeats and the mask is true.
  std::int64_t chunk_size = 0;
  /// The feature that the chunk is made of, and whose name it keeps.
  std::string action = kAction;
  /// How many frames after the sample's own the chunk begins. Before the episode's start its first
  /// action repeats, and the mask is true.
  std::int64_t chunk_start = 0;
  /// Above 0, every other feature is [history_steps, ...]: the latest frames, oldest first. Before
  /// the episode's start its first frame repeats.
  std::int64_t history_steps = 0;
};

/// One episode of a camera or text feature as its files hold it, to be copied without loss.
struct StoredFeature {
  /// One encoded picture or text per frame,
  std::vector<std::string> items;
  /// or a video whose frames from `first_video_frame` on are the episode's.
  fs::path video;
  std::int64_t first_video_frame = 0;
};

/// Episodes of frames, whatever the format. All methods are thread-safe.
///
/// Tensors have the feature's dtype and shape; pictures are uint8 [height, width, 3]. As in
/// LeRobot a feature of shape [1] has no axis of its own, except for states and actions.
class Dataset {
 public:
  Dataset() = default;
  Dataset(const Dataset&) = delete;
  Dataset& operator=(const Dataset&) = delete;
  virtual ~Dataset() = default;

  [[nodiscard]] virtual const DatasetInfo& info() const = 0;
  [[nodiscard]] virtual const std::string& task(std::int64_t frame) const = 0;
  /// Fills the contiguous `destination` [frames, ...]. The caller has checked name and frames.
  virtual void read_feature(const Feature& feature, std::span<const std::int64_t> frames,
                            const at::Tensor& destination) const = 0;
  /// Fails if a file that these features need in these episodes is missing, cut short or does not
  /// match the table. Decodes no picture.
  virtual void verify_files(std::span<const std::string> features,
                            std::span<const std::int64_t> episodes) const = 0;
  /// The file that holds a frame's numbers, for messages.
  [[nodiscard]] virtual std::string file_of(std::int64_t /*frame*/) const { return info().source; }
  /// What the files state, which may be incomplete.
  [[nodiscard]] virtual Statistics stored_statistics() const { return {}; }
  /// Empty where the feature can only be had decoded.
  [[nodiscard]] virtual StoredFeature stored(const Feature& /*feature*/,
                                             const Episode& /*episode*/) const {
    return {};
  }
  /// What a LeRobot dataset's files hold beyond all that, for copies. Null for other formats.
  [[nodiscard]] virtual const lerobot::Files* lerobot_files() const { return nullptr; }

  /// The samples at these frames.
  [[nodiscard]] Batch read(std::span<const std::int64_t> frames, const SampleSpec& spec) const;
  /// `read` in two steps, so that threads can each fill the rows from `first_row` of one batch.
  [[nodiscard]] virtual Batch allocate(std::int64_t size, const SampleSpec& spec) const;
  virtual void read_into(Batch& batch, std::int64_t first_row, std::span<const std::int64_t> frames,
                         const SampleSpec& spec) const;

  /// A numeric feature of all frames.
  [[nodiscard]] at::Tensor column(const Feature& feature) const;
  /// Visits a feature's value in each frame of an episode, holding only some at a time.
  void scan(const Feature& feature, const Episode& episode,
            const std::function<void(const at::Tensor&)>& visit) const;

  /// `verify_files`, and fails on NaN or infinity, naming the episode and frame.
  virtual void verify(const SampleSpec& spec, std::span<const std::int64_t> episodes) const;

  /// The stored statistics of these features. Whatever is missing, quantiles above all, is
  /// computed exactly from the table. Cameras are never decoded: they have only what is stored.
  [[nodiscard]] Statistics statistics(std::span<const std::string> features) const;
};

/// Opens `options.root`, or else `options.repo_id` in LeRobot's cache folder, with its state and
/// action composed as the options say. If they name several datasets, see `open_mixture`.
std::unique_ptr<Dataset> open_dataset(const DatasetOptions& options);
std::unique_ptr<Dataset> open_dataset(const fs::path& root);

/// The statistics of a numeric feature over all frames of these datasets, in which it must have one
/// size. A float32 feature is never held whole.
FeatureStatistics exact_statistics(std::span<const Dataset* const> datasets, std::string_view name);

/// `Dataset::statistics` after the options `use_imagenet_stats` and `recompute_stats`.
Statistics training_statistics(const Dataset& dataset, const DatasetOptions& options,
                               std::span<const std::string> features);

/// Of `options.episodes`, holds out the last ceil(n * eval_split) of each task, as LeRobot does.
/// A mixture has split each of its datasets so when it was opened.
EpisodeSplit split_episodes(const DatasetInfo& info, const DatasetOptions& options);

/// The frames of these episodes, in order.
std::vector<std::int64_t> frames_of(const DatasetInfo& info,
                                    std::span<const std::int64_t> episodes);

}  // namespace sinew
