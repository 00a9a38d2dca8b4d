#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "data/dataset.h"

namespace sinew {

/// `size` consecutive positions of the stream, from `offset` after the start of a stride.
struct StreamPart {
  std::int64_t offset = 0;
  std::int64_t size = 0;
};

struct LoaderSettings {
  SampleSpec sample;
  std::int64_t batch_size = 1;
  std::uint64_t seed = 0;
  /// Each pass over the frames has an order of its own. Without it, frames come in order.
  bool shuffle = true;
  /// The position of the first sample: on resuming, the number of samples already used.
  std::int64_t start = 0;
  /// The position at which the stream ends, with a short batch if need be. Unset: never.
  std::optional<std::int64_t> end;
  ImageTransformOptions image_transforms;
  /// After those, OpenVLA's augmentation: see `CropAndJitter`.
  bool crops_and_jitters = false;
  int threads = 1;
  /// Frames at the end of each episode that are no sample, though other samples' windows see them.
  std::int64_t dropped_last_frames = 0;
  /// Above 0, only one rank's share is read, and `batch_size` has no effect: the stream is taken
  /// `stride` positions at a time from `start`, and each stride gives one batch for each of
  /// `parts`, which must ascend. A part of no samples gives an empty batch, as does a loader
  /// without parts.
  std::int64_t stride = 0;
  std::vector<StreamPart> parts;
};

/// Reads batches on its own threads, a bounded number ahead of the caller.
///
/// The frames of the given episodes form an endless stream, pass after pass, and batches are cut
/// from it without regard to where a pass ends. The frame at a position and its augmentation
/// depend only on the seed and that position. Real numbers come as float32, pictures as uint8.
/// Each dataset of a mixture has such a stream, and a shuffled one blends them by their weights.
class Loader {
 public:
  /// Calls `Dataset::verify` first. The dataset must outlive the loader.
  Loader(const Dataset& dataset, std::span<const std::int64_t> episodes, LoaderSettings settings);
  ~Loader();
  Loader(const Loader&) = delete;
  Loader& operator=(const Loader&) = delete;

  /// The next batch, or an empty one after `end`. Throws what reading this batch threw.
  Batch next();

  /// The number of samples in one pass.
  [[nodiscard]] std::int64_t frame_count() const;
  /// The dataset's frame at a position of the stream.
  [[nodiscard]] std::int64_t frame_at(std::int64_t position) const;
  /// 16 digits that are equal where two loaders have the same frames in their streams, wherever the
  /// files lie and whichever parts they read. It covers the features, the episodes and their
  /// lengths, and the numbers and tasks of a few hundred frames. No picture is decoded.
  [[nodiscard]] std::string fingerprint() const;

 private:
  class Pipeline;
  std::unique_ptr<Pipeline> pipeline_;
};

}  // namespace sinew
