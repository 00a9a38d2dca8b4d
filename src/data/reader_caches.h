#pragma once

#include <atomic>
#include <cstdint>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <string>

#include "data/frame_cache.h"

namespace sinew {

class VideoDecoder;

/// What reading keeps in memory. The datasets of a mixture share one, so that fifty of them hold
/// about what one does. Thread-safe.
class ReaderCaches {
 public:
  /// See `frame_cache_budget`.
  explicit ReaderCaches(std::optional<std::int64_t> cache_mb, std::int64_t datasets = 1);
  ~ReaderCaches();
  ReaderCaches(const ReaderCaches&) = delete;
  ReaderCaches& operator=(const ReaderCaches&) = delete;

  FrameCache& frames() { return frames_; }
  [[nodiscard]] std::int64_t datasets() const { return datasets_; }
  /// The first of `count` numbers that no other dataset has, to tell cameras apart in `frames`.
  std::int64_t claim_numbers(std::int64_t count) { return next_number_.fetch_add(count); }

  /// A decoder that was last used for videos of this kind, or a new one. So there is at most one of
  /// a kind for each thread that has read at the same time.
  std::unique_ptr<VideoDecoder> take_decoder(const std::string& kind);
  void keep_decoder(const std::string& kind, std::unique_ptr<VideoDecoder> decoder);

 private:
  FrameCache frames_;
  std::int64_t datasets_;
  std::atomic<std::int64_t> next_number_ = 0;
  std::multimap<std::string, std::unique_ptr<VideoDecoder>> idle_decoders_;
  std::mutex mutex_;
};

}  // namespace sinew
