#include "data/reader_caches.h"

#include "formats/video_reader.h"

namespace sinew {

ReaderCaches::ReaderCaches(std::optional<std::int64_t> cache_mb, std::int64_t datasets)
    : frames_(frame_cache_budget(cache_mb)), datasets_(datasets) {}

ReaderCaches::~ReaderCaches() = default;

std::unique_ptr<VideoDecoder> ReaderCaches::take_decoder(const std::string& kind) {
  const std::scoped_lock lock(mutex_);
  auto idle = idle_decoders_.extract(kind);
  return idle.empty() ? std::make_unique<VideoDecoder>() : std::move(idle.mapped());
}

void ReaderCaches::keep_decoder(const std::string& kind, std::unique_ptr<VideoDecoder> decoder) {
  const std::scoped_lock lock(mutex_);
  idle_decoders_.emplace(kind, std::move(decoder));
}

}  // namespace sinew
