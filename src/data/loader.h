#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <span>

#include "data/dataset.h"

namespace sinew {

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
  int threads = 1;
  /// Frames at the end of each episode that are no sample, though other samples' windows see them.
  std::int64_t dropped_last_frames = 0;
};

/// Reads batches on its own threads, a bounded number ahead of the caller.
///
/// The frames of the given episodes form an endless stream, pass after pass, and batches are cut
/// from it without regard to where a pass ends. The frame at a position and its augmentation
/// depend only on the seed and that position. Real numbers come as float32, pictures as uint8.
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

 private:
  class Pipeline;
  std::unique_ptr<Pipeline> pipeline_;
};

}  // namespace sinew
