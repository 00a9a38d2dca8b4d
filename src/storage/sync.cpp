#include "storage/sync.h"

#include <algorithm>
#include <condition_variable>
#include <map>
#include <mutex>
#include <set>

#include "base/log.h"
#include "base/progress.h"
#include "base/ranks.h"
#include "storage/run_layout.h"
#include "storage/sync_ledger.h"

namespace sinew {
namespace {

constexpr std::int64_t kMegabyte = 1'000'000;

/// A file and an object that are to be equal.
struct Pair {
  std::string name;
  fs::path file;
  /// With only its key if it does not exist.
  ObjectInfo object;
  bool has_object = false;
  /// Of the source.
  std::int64_t size = 0;
};

/// Returns the object as it is afterwards, and the file's stamp from when it had those bytes.
using Copy = std::function<std::pair<ObjectInfo, std::uint64_t>(const Pair&, const Transfer&)>;

std::vector<Pair> differing(const ObjectStore& store, const SyncLedger& ledger,
                            const std::vector<Pair>& pairs, const std::stop_token& stop) {
  std::vector<std::uint8_t> is_equal(pairs.size());
  store.for_each(pairs.size(), stop, [&](std::size_t i, const std::stop_token& token) {
    const Pair& pair = pairs[i];
    if (!pair.has_object) return;
    note_activity();
    if (!ledger.has(pair.object, pair.file)) {
      const std::uint64_t stamp = SyncLedger::stamp_of(pair.file);
      if (stamp == 0 || !store.is_same(pair.object, pair.file, {token})) return;
      ledger.note(pair.object, pair.file, stamp);
    }
    is_equal[i] = 1;
  });
  std::vector<Pair> found;
  for (std::size_t i = 0; i < pairs.size(); ++i) {
    if (is_equal[i] == 0) found.push_back(pairs[i]);
  }
  return found;
}

/// A checkpoint whose files are about to change is not complete meanwhile. Adds its marker to
/// `changed`, and returns those markers.
std::vector<Pair> add_outdated_markers(const std::vector<Pair>& all, std::vector<Pair>& changed) {
  std::set<std::string> names;
  for (const Pair& pair : changed) names.insert(pair.name);
  std::vector<Pair> markers;
  for (const Pair& pair : all) {
    if (!run_layout::is_marker(pair.name)) continue;
    const std::string folder = pair.name.substr(0, pair.name.size() - run_layout::kMarker.size());
    const auto first = names.lower_bound(folder);
    if (first == names.end() || !first->starts_with(folder)) continue;
    if (!names.contains(pair.name)) changed.push_back(pair);
    markers.push_back(pair);
  }
  return markers;
}

struct Direction {
  /// For the progress bar.
  std::string label;
  Copy copy;
  std::function<void(const Pair&)> withdraw_marker;
};

SyncResult make_equal(const ObjectStore& store, const std::vector<Pair>& pairs,
                      const Direction& direction, const SyncOptions& options) {
  const SyncLedger ledger(store, options.store);
  std::vector<Pair> changed = differing(store, ledger, pairs, options.stop);
  const std::vector<Pair> markers = add_outdated_markers(pairs, changed);
  SyncResult result{.unchanged = std::ssize(pairs) - std::ssize(changed)};
  for (const Pair& pair : changed) {
    result.sent.push_back(pair.name);
    result.sent_bytes += pair.size;
  }
  std::ranges::sort(result.sent);
  if (options.dry_run || changed.empty()) return result;

  const bool counts_bytes = result.sent_bytes / std::ssize(changed) >= kMegabyte;
  Progress progress(direction.label,
                    counts_bytes ? result.sent_bytes / kMegabyte : std::ssize(changed),
                    counts_bytes ? "MB" : "files");
  std::atomic<std::int64_t> done_bytes = 0;
  const auto advance = [&](std::int64_t bytes) {
    const std::int64_t before = done_bytes.fetch_add(bytes);
    progress.advance(counts_bytes ? (before + bytes) / kMegabyte - before / kMegabyte : 0);
  };
  const auto copy_all = [&](const std::vector<Pair>& some) {
    store.for_each(some.size(), options.stop, [&](std::size_t i, const std::stop_token& stop) {
      const auto [object, stamp] = direction.copy(some[i], {stop, advance});
      ledger.note(object, some[i].file, stamp);
      if (!counts_bytes) progress.advance();
    });
  };
  std::ranges::for_each(markers, direction.withdraw_marker);
  std::erase_if(changed, [](const Pair& pair) { return run_layout::is_marker(pair.name); });
  copy_all(changed);
  copy_all(markers);
  return result;
}

SyncResult download_pairs(const ObjectStore& store, const ObjectUrl& source,
                          const std::vector<Pair>& pairs, const SyncOptions& options) {
  const auto copy = [&](const Pair& pair, const Transfer& transfer) {
    ObjectInfo got = store.get_file(pair.object, pair.file, transfer);
    return std::pair(std::move(got), SyncLedger::stamp_of(pair.file));
  };
  const auto withdraw = [](const Pair& marker) {
    std::error_code ignored;
    fs::remove(marker.file, ignored);
  };
  return make_equal(store, pairs, {"Fetching " + source.text(), copy, withdraw}, options);
}

/// Fails within seconds where waiting would not help, or where the server has never answered.
void require_access(const ObjectStore& store, const ObjectUrl& url) {
  try {
    store.check(url.prefix(), StoreAccess::kRead);
  } catch (const StoreError& error) {
    if (error.fault() != StoreFault::kBusy) throw;
  }
}

/// What a local folder holds. Links are followed, but for those of a run's checkpoints.
struct LocalFiles {
  std::vector<Pair> files;
  /// By the path of their folder from the top, with its slash.
  std::map<std::string, run_layout::Links> links;

  void add(const fs::path& folder, const std::string& prefix, std::vector<fs::path> outer) {
    outer.push_back(fs::canonical(folder));
    std::error_code error;
    for (const fs::directory_entry& entry : fs::directory_iterator(folder, error)) {
      const std::string name = entry.path().filename();
      const bool is_temporary = name.starts_with('.') && name.ends_with(".tmp");
      if (is_temporary || name == ".sinew-run" || (name == ".last" && entry.is_symlink())) continue;
      if (entry.is_symlink() && run_layout::is_link(outer.back() / name)) {
        links[prefix][name] = fs::read_symlink(entry).filename();
      } else if (entry.is_regular_file()) {
        files.push_back({.name = prefix + name,
                         .file = entry.path(),
                         .size = static_cast<std::int64_t>(entry.file_size())});
      } else if (entry.is_directory() && std::ranges::count(outer, fs::canonical(entry)) == 0) {
        add(entry.path(), prefix + name + "/", outer);
      } else {
        log::warn("{} is left out: it is no file, or a link to nothing or in a circle.",
                  entry.path());
      }
    }
    if (error) fail("Cannot read the folder {}: {}.", folder, error.message());
  }
};

}  // namespace

std::vector<ObjectInfo> list_source(const ObjectStore& store, const ObjectUrl& source,
                                    const std::stop_token& stop) {
  require_access(store, source);
  std::vector<ObjectInfo> objects = store.list(source.prefix(), {stop});
  // Consoles and file system drivers mark folders with objects.
  std::erase_if(objects, [](const ObjectInfo& object) {
    return object.key.ends_with('/') || object.key.ends_with("_$folder$");
  });
  if (objects.empty() && !source.key.empty()) {
    if (auto single = store.head(source.key, {stop})) objects.push_back(std::move(*single));
  }
  if (objects.empty()) {
    throw StoreError(StoreFault::kNoObject,
                     fmt::format("There is no file or folder {}. Check the URL.", source.text()));
  }
  return objects;
}

SyncResult sync_objects(const ObjectStore& store, const ObjectUrl& source,
                        const std::vector<ObjectInfo>& objects, const fs::path& destination,
                        const SyncOptions& options) {
  std::vector<Pair> pairs;
  for (const ObjectInfo& object : objects) {
    const std::string name = object.key.substr(source.prefix().size());
    if (options.wanted && !options.wanted(name)) continue;
    const auto inner = std::ranges::lower_bound(objects, object.key + "/", {}, &ObjectInfo::key);
    if (inner != objects.end() && inner->key.starts_with(object.key + "/")) {
      if (object.size == 0) continue;  // One more way to mark a folder.
      fail("The object {:?} is refused: a folder has the same name. Rename or remove one of them.",
           (source / name).text());
    }
    pairs.push_back({name, path_for_key(destination, name, source), object, true, object.size});
  }
  return download_pairs(store, source, pairs, options);
}

SyncResult sync_down(const ObjectUrl& source, const fs::path& destination,
                     const SyncOptions& options) {
  const ObjectStore store(source, options.store);
  const ObjectUrl place = run_layout::follow_link(store, source, options.stop);
  std::vector<ObjectInfo> objects = list_source(store, place, options.stop);
  if (const ObjectInfo& first = objects.front(); first.key == place.key) {
    const std::string name = fs::path(first.key).filename();
    const bool is_folder = !destination.has_filename() || fs::is_directory(destination);
    const fs::path file = is_folder ? destination / name : destination;
    return download_pairs(store, place, {{name, file, first, true, first.size}}, options);
  }
  std::vector<std::string> linked;
  std::erase_if(objects, [&](const ObjectInfo& object) {
    if (!run_layout::is_links_file(object.key)) return false;
    linked.push_back(object.key);
    return true;
  });
  SyncResult result = sync_objects(store, place, objects, destination, options);
  for (const std::string& key : linked) {
    const std::string name = key.substr(place.prefix().size());
    if (options.dry_run || (options.wanted && !options.wanted(name))) continue;
    const std::string prefix = key.substr(0, key.size() - run_layout::kLinksFile.size());
    run_layout::make_links(path_for_key(destination, name, place).parent_path(),
                           run_layout::read_links(store, prefix, objects, options.stop));
  }
  return result;
}

SyncResult sync_up(const fs::path& source, const ObjectUrl& destination,
                   const SyncOptions& options) {
  std::error_code error;
  const bool is_folder = fs::is_directory(source, error);
  if (!is_folder && !fs::is_regular_file(source, error)) {
    fail("There is no file or folder {}. Check the path.", source);
  }
  const ObjectStore store(destination, options.store);
  require_access(store, destination);
  LocalFiles local;
  if (is_folder) {
    local.add(source, "", {});
    if (options.wanted) {
      std::erase_if(local.files, [&](const Pair& pair) { return !options.wanted(pair.name); });
    }
    const std::vector<ObjectInfo> objects = store.list(destination.prefix(), {options.stop});
    for (Pair& pair : local.files) {
      const std::string key = destination.prefix() + pair.name;
      const auto found = std::ranges::lower_bound(objects, key, {}, &ObjectInfo::key);
      pair.has_object = found != objects.end() && found->key == key;
      pair.object = pair.has_object ? *found : ObjectInfo{key};
    }
  } else {
    const std::string name = source.filename();
    const std::string key = destination.key.empty() ? name : destination.key;
    const std::optional<ObjectInfo> object = store.head(key, {options.stop});
    local.files.push_back({name, source, object.value_or(ObjectInfo{key}), object.has_value(),
                           static_cast<std::int64_t>(fs::file_size(source))});
  }

  const auto copy = [&](const Pair& pair, const Transfer& transfer) {
    if (pair.size > std::int64_t{options.store.part_size_mb} << 20U) {
      store.abort_uploads(pair.object.key, transfer);
    }
    const std::uint64_t stamp = SyncLedger::stamp_of(pair.file);
    return std::pair(store.put_file(pair.object.key, pair.file, transfer), stamp);
  };
  const auto withdraw = [&](const Pair& marker) {
    const auto present =
        marker.has_object ? store.head(marker.object.key, {options.stop}) : std::nullopt;
    if (present && !present->sha256.empty()) store.remove(present->key, {options.stop});
  };
  SyncResult result =
      make_equal(store, local.files, {"Sending to " + destination.text(), copy, withdraw}, options);
  for (const auto& [prefix, links] : local.links) {
    const std::string key =
        fmt::format("{}{}{}", destination.prefix(), prefix, run_layout::kLinksFile);
    const fs::path checkpoints = source / prefix;
    const bool has_markers = std::ranges::all_of(links, [&](const auto& link) {
      return fs::exists(checkpoints / link.second / run_layout::kMarker, error);
    });
    const std::string text = run_layout::links_as_text(links, has_markers);
    if (!options.dry_run && store.get_text(key, {options.stop}) != text) {
      store.put_text(key, text, {options.stop});
    }
  }
  return result;
}

StopOnSignal::StopOnSignal()
    : watcher_([this](const std::stop_token& ended) {
        std::mutex mutex;
        std::unique_lock lock(mutex);
        std::condition_variable_any never;
        while (!ended.stop_requested() && !stop_requested()) {
          never.wait_for(lock, ended, std::chrono::milliseconds(100), [] { return false; });
        }
        signalled_.request_stop();
      }) {}

}  // namespace sinew
