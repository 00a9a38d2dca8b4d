#pragma once

#include <cstdint>
#include <optional>
#include <shared_mutex>
#include <span>
#include <unordered_map>
#include <vector>

namespace sinew {

/// The cache's size for `--dataset.cache_mb`, or 0 with `--opt.frame_cache=false`.
std::int64_t frame_cache_budget(std::optional<std::int64_t> megabytes);

/// Decoded pictures, kept until the budget is spent. Nothing is evicted: every pass of a shuffled
/// stream asks for each frame once, so a frame that replaced another would be no likelier a hit.
/// Thread-safe.
class FrameCache {
 public:
  struct Key {
    /// Any number that tells one camera or video file from the others.
    std::int64_t source;
    std::int64_t frame;
    bool operator==(const Key&) const = default;
  };

  explicit FrameCache(std::int64_t budget_bytes) : room_(budget_bytes) {}

  /// Copies the picture, if it is held.
  bool copy_to(const Key& key, std::span<std::uint8_t> pixels) const;
  /// Sets aside room for `count` pictures, before they are decoded. False if there is too little.
  bool reserve(std::int64_t count, std::int64_t bytes_each);
  /// Stores a picture for which room was reserved.
  void insert(const Key& key, std::vector<std::uint8_t> pixels);

 private:
  struct Hash {
    std::size_t operator()(const Key& key) const {
      return (static_cast<std::size_t>(key.source) * 0x9E3779B97F4A7C15U) + key.frame;
    }
  };

  std::int64_t room_;
  std::unordered_map<Key, std::vector<std::uint8_t>, Hash> pictures_;
  mutable std::shared_mutex mutex_;
};

}  // namespace sinew
