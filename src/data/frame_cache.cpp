#include "data/frame_cache.h"

#include <algorithm>
#include <mutex>

#include "base/speedups.h"
#include "base/system.h"

namespace sinew {
namespace {

/// What the table and the allocator spend on each picture.
constexpr std::int64_t kEntryBytes = 96;

}  // namespace

std::int64_t frame_cache_budget(std::optional<std::int64_t> megabytes) {
  constexpr std::int64_t kMegabyte = 1'000'000;
  constexpr std::int64_t kBeyondAnyMachine = std::int64_t{1} << 40U;
  if (!enabled(Speedup::kFrameCache)) return 0;
  if (megabytes) return std::min(*megabytes, kBeyondAnyMachine) * kMegabyte;
  return std::min(4096 * kMegabyte, available_memory_bytes() / 4);
}

bool FrameCache::copy_to(const Key& key, std::span<std::uint8_t> pixels) const {
  std::shared_lock lock(mutex_);
  const auto found = pictures_.find(key);
  if (found == pictures_.end()) return false;
  // An entry never moves or changes, so the copy needs no lock.
  const std::vector<std::uint8_t>& held = found->second;
  lock.unlock();
  if (held.size() != pixels.size()) return false;
  std::ranges::copy(held, pixels.begin());
  return true;
}

bool FrameCache::reserve(std::int64_t count, std::int64_t bytes_each) {
  const std::int64_t bytes = count * (bytes_each + kEntryBytes);
  const std::scoped_lock lock(mutex_);
  if (!applies(Speedup::kFrameCache, bytes <= room_, "--dataset.cache_mb leaves no room")) {
    return false;
  }
  room_ -= bytes;
  return true;
}

void FrameCache::insert(const Key& key, std::vector<std::uint8_t> pixels) {
  const std::scoped_lock lock(mutex_);
  if (pictures_.contains(key)) {
    room_ += std::ssize(pixels) + kEntryBytes;
  } else {
    pictures_[key] = std::move(pixels);
  }
}

}  // namespace sinew
