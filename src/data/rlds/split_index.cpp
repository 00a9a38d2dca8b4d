#include "data/rlds/split_index.h"

#include <ATen/Parallel.h>

#include <algorithm>
#include <atomic>
#include <cctype>

#include "base/error.h"
#include "base/file_lock.h"
#include "base/log.h"
#include "base/progress.h"
#include "base/random.h"
#include "base/ranks.h"
#include "formats/record_codecs.h"
#include "storage/hub_cache.h"

namespace sinew::rlds {
namespace {

constexpr const char* kIndexFile = "index";

fs::path index_home(const Folder& folder, const Split& split, const IndexSettings& settings) {
  const std::string identity = fmt::format("{}\n{}", fs::canonical(folder.path), split.name);
  std::string label = fmt::format("{:.60}-{:.20}", folder.folder_name, split.name);
  std::ranges::replace_if(
      label, [](unsigned char letter) { return std::isalnum(letter) == 0 && letter != '-'; }, '_');
  const fs::path cache =
      settings.cache.empty() ? user_cache_folder() / "sinew/rlds" : settings.cache;
  return cache / fmt::format("{}-{:016x}", label, Random(0, identity).bits());
}

std::vector<std::uint64_t> shard_stamps(const Split& split, const RowLayout& layout) {
  std::vector<std::uint64_t> stamps;
  std::vector<fs::path> missing;
  for (const Shard& shard : split.shards) {
    std::error_code error;
    if (!fs::exists(shard.path, error) && !error) {
      missing.push_back(shard.path);
      continue;
    }
    if (!fs::is_regular_file(shard.path, error)) require_file(shard.path);
    const std::string facts =
        fmt::format("{} {} {} {}", shard.path.filename(), shard.episodes, fs::file_size(shard.path),
                    fs::last_write_time(shard.path).time_since_epoch().count());
    stamps.push_back(Random(layout.digest(), facts, stamps.size()).bits());
  }
  if (!missing.empty()) {
    fail("The shard {} is missing{}. Download or copy the dataset again.", missing.front(),
         missing.size() == 1 ? ""
                             : fmt::format(", as are {} more of the {} in the split {}",
                                           missing.size() - 1, split.shards.size(), split.name));
  }
  return stamps;
}

/// A file of parts, which need not exist.
struct PartFile {
  explicit PartFile(const fs::path& path) {
    try {
      file = std::make_unique<FileReader>(path);
    } catch (const Error&) {
      if (std::error_code error; fs::exists(path, error)) throw;
      return;
    }
    parts = list_parts(*file);
  }

  [[nodiscard]] bool has(std::uint64_t stamp) const { return parts.contains(stamp); }
  [[nodiscard]] bool has_all(std::span<const std::uint64_t> stamps) const {
    return std::ranges::all_of(stamps, [this](std::uint64_t stamp) { return has(stamp); });
  }

  void copy_part(std::uint64_t stamp, AtomicFile& destination) const {
    constexpr std::int64_t kBytesAtATime = 1'000'000;
    const IndexPart& part = parts.at(stamp);
    std::string bytes;
    for (std::int64_t offset = part.offset; offset < part.end; offset += kBytesAtATime) {
      bytes.resize(std::min(kBytesAtATime, part.end - offset));
      file->read(offset, bytes);
      destination.write(bytes);
      note_activity();
    }
  }

  std::unique_ptr<FileReader> file;
  std::map<std::uint64_t, IndexPart> parts;
};

/// Each shard's part is first a file of its own, written under a lock of its own. Whoever finds
/// them all done joins them, and only then removes them.
class IndexBuilder {
 public:
  IndexBuilder(const Split& split, const RowLayout& layout, const fs::path& home,
               std::span<const std::uint64_t> stamps, const PartFile& outdated)
      : split_(split), layout_(layout), home_(home), stamps_(stamps), outdated_(outdated) {
    for (std::size_t shard = 0; shard < stamps.size(); ++shard) {
      if (!outdated.has(stamps[shard])) wanted_.push_back(shard);
    }
  }

  void build() {
    std::int64_t episodes = 0;
    double bytes = 0;
    for (const std::size_t shard : wanted_) {
      episodes += split_.shards[shard].episodes;
      bytes += static_cast<double>(fs::file_size(split_.shards[shard].path));
    }
    const FileLock joining = make_lock();
    log::info("Indexing {} in {} of the {} shards of the split {}. This is done once, into {}",
              format_bytes(bytes), wanted_.size(), stamps_.size(), split_.name, home_);
    Progress progress("Indexing", episodes, "episodes");
    index_free_shards(progress);
    joining.lock();
    if (!is_joined()) {
      // What another process had taken is waited for, and done here if that one has died.
      for (const std::size_t shard : wanted_) {
        const FileLock lock(path_of(shard, "lock"));
        lock.lock();
        index_shard(shard, progress);
      }
      join();
    }
    for (std::size_t shard = 0; shard < stamps_.size(); ++shard) {
      std::error_code error;
      for (const char* kind : {"part", "lock"}) fs::remove(path_of(shard, kind), error);
    }
  }

 private:
  [[nodiscard]] FileLock make_lock() const {
    try {
      make_folder(home_);
      return FileLock(home_ / "joining.lock");
    } catch (const Error& error) {
      fail("{} --dataset.index_dir names another folder for the index.", error.what());
    }
  }

  [[nodiscard]] fs::path path_of(std::size_t shard, std::string_view kind) const {
    return home_ / fmt::format("{}.{}", shard, kind);
  }

  [[nodiscard]] bool is_joined() const { return PartFile(home_ / kIndexFile).has_all(stamps_); }

  /// False if another process has finished the whole index.
  bool index_shard(std::size_t shard, Progress& progress) const {
    if (PartFile(path_of(shard, "part")).has(stamps_[shard])) return true;
    // Reading the index is worth it only if it is another than at the start.
    std::error_code error;
    if (fs::last_write_time(home_ / kIndexFile, error) != first_seen_ && is_joined()) return false;
    write_part(split_.shards[shard], layout_, stamps_[shard], path_of(shard, "part"),
               [&] { progress.advance(); });
    return true;
  }

  /// A damaged shard does not stop the others, so that one run names them all.
  void index_free_shards(Progress& progress) {
    std::error_code unused;
    first_seen_ = fs::last_write_time(home_ / kIndexFile, unused);
    std::vector<std::string> errors(wanted_.size());
    std::atomic<std::size_t> next = is_joined() ? wanted_.size() : 0;
    at::parallel_for(0, at::get_num_threads(), 1, [&](std::int64_t, std::int64_t) {
      for (std::size_t i = next++; i < wanted_.size(); i = next++) {
        try {
          const FileLock lock(path_of(wanted_[i], "lock"));
          if (!lock.try_lock()) continue;
          if (!index_shard(wanted_[i], progress)) return;
        } catch (const Error& error) {
          errors[i] = error.what();
        }
      }
    });
    std::erase(errors, "");
    if (errors.empty()) return;
    constexpr std::size_t kErrorsShown = 5;
    const std::size_t shown = std::min(errors.size(), kErrorsShown);
    fail(
        "{}{}", fmt::join(std::span(errors).first(shown), "\n"),
        shown == errors.size() ? "" : fmt::format("\n{} more shards fail.", errors.size() - shown));
  }

  void join() const {
    AtomicFile joined(home_ / kIndexFile);
    for (std::size_t shard = 0; shard < stamps_.size(); ++shard) {
      const std::uint64_t stamp = stamps_[shard];
      if (outdated_.has(stamp)) {
        outdated_.copy_part(stamp, joined);
        continue;
      }
      const PartFile part(path_of(shard, "part"));
      if (!part.has(stamp)) {
        fail("{} changed while it was being indexed. Try again.", split_.shards[shard].path);
      }
      part.copy_part(stamp, joined);
    }
    joined.commit();
  }

  const Split& split_;
  const RowLayout& layout_;
  const fs::path& home_;
  std::span<const std::uint64_t> stamps_;
  const PartFile& outdated_;
  std::vector<std::size_t> wanted_;
  fs::file_time_type first_seen_;
};

}  // namespace

SplitIndex::SplitIndex(const Folder& folder, const Split& split, const RowLayout& layout,
                       const IndexSettings& settings)
    : split_(&split),
      layout_(&layout),
      home_(index_home(folder, split, settings)),
      stamps_(shard_stamps(split, layout)),
      shards_(settings.open_shards) {
  if (std::error_code error; settings.renews) {
    fs::remove(home_ / kIndexFile, error);
    for (std::size_t shard = 0; shard < stamps_.size(); ++shard) {
      fs::remove(home_ / fmt::format("{}.part", shard), error);
    }
    if (fs::exists(home_ / kIndexFile, error)) {
      fail("Cannot renew {}. Name a folder of your own with --dataset.index_dir.", home_);
    }
  }
  PartFile index(home_ / kIndexFile);
  if (!index.has_all(stamps_)) {
    IndexBuilder(split, layout, home_, stamps_, index).build();
    index = PartFile(home_ / kIndexFile);
    if (!index.has_all(stamps_)) {
      fail("{} changed while it was being indexed. Try again.", folder.path);
    }
  }
  for (const std::uint64_t stamp : stamps_) parts_.push_back(index.parts.at(stamp));
  file_ = std::move(index.file);
}

std::uint64_t SplitIndex::stamp() const {
  std::uint64_t all = 0;
  for (const std::uint64_t stamp : stamps_) all = Random(all, "shards", stamp).bits();
  return all;
}

void SplitIndex::visit_episodes(const Leaf* text, const EpisodeVisitor& visit) const {
  for (std::int32_t shard = 0; shard < std::ssize(parts_); ++shard) {
    visit_part(*file_, parts_[shard], *layout_, shard, text, visit);
  }
}

void SplitIndex::read_rows(const IndexedEpisode& episode, std::int64_t first_step,
                           std::int64_t count, std::string& rows) const {
  const std::int64_t size = layout_->row_bytes();
  const std::int64_t offset = episode.rows_offset + (first_step * size);
  rows.resize(count * size);
  file_->read(offset, rows);
  for (std::int64_t row = 0; row < count; ++row) {
    if (layout_->is_sound(rows.data() + (row * size))) continue;
    fail("The index {} is damaged at offset {}. Delete it, and it is built again.", file_->path(),
         offset + (row * size));
  }
}

void SplitIndex::read_stored(const IndexedEpisode& episode, const Location& location,
                             std::string& bytes) const {
  bytes.resize(location.size);
  open_shard(episode.shard)->read(location.offset, bytes);
  if (crc32c_of(bytes) == location.checksum) return;
  fail(
      "{}: the record at offset {} has a bad checksum in the {} bytes from offset {}. Download or "
      "copy the file again.",
      shard_of(episode), episode.record_offset, location.size, location.offset);
}

void SplitIndex::announce(const IndexedEpisode& episode, const Location& location) const {
  open_shard(episode.shard)->announce(location.offset, location.size);
}

std::shared_ptr<const FileReader> SplitIndex::open_shard(std::int32_t shard) const {
  return shards_.get(
      shard, [&] { return std::make_shared<FileReader>(split_->shards[shard].path); },
      [](const FileReader&) { return 1; });
}

}  // namespace sinew::rlds
