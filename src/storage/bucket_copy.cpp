#include "storage/bucket_copy.h"

#include <algorithm>
#include <mutex>
#include <set>

#include "base/file_lock.h"
#include "base/log.h"
#include "base/progress.h"
#include "storage/hub_repository.h"
#include "storage/run_layout.h"
#include "storage/s3/partial_file.h"
#include "storage/sync.h"
#include "storage/sync_ledger.h"

namespace sinew {
namespace {

constexpr const char* kObjectsFolder = "objects";
constexpr const char* kCheckpointsPrefix = "checkpoints/";

/// The cache's folder for each bucket that this process has fetched from.
struct FetchedBuckets {
  std::mutex mutex;
  std::map<fs::path, ObjectUrl> by_folder;
};

FetchedBuckets& fetched_buckets() {
  static FetchedBuckets buckets;
  return buckets;
}

}  // namespace

BucketCopy::BucketCopy(std::string_view url, std::string_view what)
    : url_(parse_object_url(url, what)),
      store_(url_),
      cache_(bucket_cache_folder(store_, store_options())) {
  try {
    url_ = run_layout::follow_link(store_, url_, {});
    objects_ = list_source(store_, url_, {});
    links_ = run_layout::read_links(store_, url_.prefix() + kCheckpointsPrefix, objects_, {});
  } catch (const StoreError& error) {
    throw StoreError(error.fault(), fmt::format("{}: {}", what, error.what()));
  }
  path_ = url_.key.empty() ? cache_ / kObjectsFolder : cache_ / kObjectsFolder / url_.key;
  const std::scoped_lock lock(fetched_buckets().mutex);
  fetched_buckets().by_folder[cache_ / kObjectsFolder] = {url_.scheme, url_.bucket};
}

std::vector<ObjectInfo> BucketCopy::choose(const std::vector<std::string>& patterns) const {
  if (patterns.empty() || is_file()) return objects_;
  // Each file by its name, and by those that it has through links.
  std::map<std::string, std::size_t> indices;
  for (std::size_t i = 0; i < objects_.size(); ++i) {
    const std::string name = objects_[i].key.substr(url_.prefix().size());
    indices[name] = i;
    for (const auto& [link, target] : links_) {
      const std::string folder = kCheckpointsPrefix + target;
      if (!name.starts_with(folder + "/")) continue;
      indices[kCheckpointsPrefix + link + name.substr(folder.size())] = i;
    }
  }
  hub::Listing listing;
  for (const auto& [name, index] : indices) listing[name] = {};
  std::set<std::size_t> chosen;
  for (const auto& [name, file] : hub::select_files(listing, patterns))
    chosen.insert(indices[name]);
  std::vector<ObjectInfo> objects;
  objects.reserve(chosen.size());
  for (const std::size_t index : chosen) objects.push_back(objects_[index]);
  return objects;
}

void BucketCopy::remove_stale_files() const {
  const SyncLedger ledger(store_, store_options());
  std::vector<fs::path> stale;
  std::error_code error;
  for (const auto& entry : fs::recursive_directory_iterator(path_, error)) {
    // Hidden files are downloads under way, or were put there by a reader.
    if (entry.path().filename().native().starts_with('.')) continue;
    const std::string name = entry.path().lexically_relative(path_);
    if (entry.is_symlink()) {
      const bool is_own_link = name == kCheckpointsPrefix + entry.path().filename().native();
      if (is_own_link && !links_.contains(entry.path().filename())) stale.push_back(entry.path());
    } else if (entry.is_regular_file()) {
      const std::string key = url_.prefix() + name;
      const auto object = std::ranges::lower_bound(objects_, key, {}, &ObjectInfo::key);
      if (object == objects_.end() || object->key != key || ledger.is_outdated(*object, entry)) {
        stale.push_back(entry.path());
      }
    }
  }
  for (fs::path path : stale) {
    // With the folders that this empties, since readers go by which folders there are.
    while (path != path_ && fs::remove(path, error)) path = path.parent_path();
  }
}

fs::path BucketCopy::fetch(const std::vector<std::string>& patterns) const {
  const StopOnSignal signal;
  Checksum name(Checksum::Kind::kSha256);
  name.add(url_.key);
  make_folder(cache_ / "locks");
  const FileLock lock(cache_ / "locks" / name.finish());
  if (!lock.try_lock()) {
    log::debug("Waiting for another process that is fetching {}.", url_.text());
    s3::wait_for_lock(lock, signal.token());
  }
  ObjectUrl folder = url_;
  if (is_file()) {
    folder.key = fs::path(url_.key).parent_path();
  } else {
    make_folder(path_);
    remove_stale_files();
  }
  const Stopwatch clock;
  const SyncResult result =
      sync_objects(store_, folder, choose(patterns), is_file() ? path_.parent_path() : path_,
                   {.stop = signal.token()});
  run_layout::make_links(path_ / kCheckpointsPrefix, links_);
  if (!result.sent.empty()) {
    log::info("Fetched {} of {} in {}.", format_bytes(static_cast<double>(result.sent_bytes)),
              url_.text(), format_duration(clock.seconds()));
  }
  return path_;
}

void fetch_neighbours(std::string_view url, const std::vector<std::string>& names) {
  const ObjectUrl place = parse_object_url(url, "The URL");
  for (const std::string& name : names) {
    const fs::path key = (fs::path(place.key).parent_path() / name).lexically_normal();
    if (*key.begin() == "..") continue;
    try {
      BucketCopy(ObjectUrl{place.scheme, place.bucket, key}.text(), name).fetch();
    } catch (const StoreError& error) {
      if (error.fault() != StoreFault::kNoObject && error.fault() != StoreFault::kDenied) throw;
    }
  }
}

fs::path fetch_if_in_bucket(const fs::path& path, std::string_view what) {
  return is_object_url(path.native()) ? BucketCopy(path.native(), what).fetch() : path;
}

fs::path absolute_or_url(const fs::path& path) {
  return is_object_url(path.native()) ? path : fs::absolute(path);
}

std::string url_or_path(const fs::path& path) {
  const std::scoped_lock lock(fetched_buckets().mutex);
  for (const auto& [folder, bucket] : fetched_buckets().by_folder) {
    std::error_code error;
    const fs::path inside = fs::relative(path, folder, error);
    if (inside.empty() || *inside.begin() == "..") continue;
    return inside == "." ? bucket.text() : (bucket / inside.native()).text();
  }
  return path;
}

}  // namespace sinew
