#include "train/mirror_fetch.h"

#include <algorithm>
#include <ranges>
#include <utility>

#include "base/log.h"
#include "base/ranks.h"
#include "train/checkpoint_series.h"
#include "train/file_parts.h"

namespace sinew {
namespace {

/// Keeps the ranks that wait from taking this one for stuck.
Transfer watched_transfer(const std::stop_token& stop = {}) {
  return {.stop = stop, .advance = [](std::int64_t /*bytes*/) { note_activity(); }};
}

/// Without a claim, folders that have no marker are another program's checkpoints.
bool holds_checkpoints(const MirroredRun& mirrored) {
  return mirrored.has_saved || (!mirrored.claim && !mirrored.faults.empty());
}

void warn_of_passing_over(const ObjectUrl& url, const std::string& name, std::string_view fault) {
  log::warn("Passing over {}, since {}", (url / "checkpoints" / name).text(), fault);
}

/// False, after a warning, if the bucket's copy is damaged.
bool fetch_checkpoint(const ObjectStore& store, const ObjectUrl& url, const std::string& name,
                      const MarkedCheckpoint& checkpoint, const fs::path& into) {
  log::info("Fetching {}", (url / "checkpoints" / name).text());
  const std::vector<FileSums::value_type> files(checkpoint.record.files.begin(),
                                                checkpoint.record.files.end());
  try {
    store.for_each(files.size(), {}, [&](std::size_t index, const std::stop_token& stop) {
      const auto& [file, sum] = files[index];
      const ObjectUrl source = url / checkpoint_file(name, file);
      const fs::path path = path_for_key(into, file, source);
      const std::int64_t bytes = store.get_file(source.key, path, watched_transfer(stop)).size;
      const OpenFile fetched(path, OpenFile::Use::kRead);
      if (sum && fetched.checksum(0, bytes) != sum->checksum) {
        throw StoreError(StoreFault::kDamaged, file + " has another checksum than was saved.");
      }
      fetched.sync();
    });
  } catch (const StoreError& error) {
    if (error.fault() != StoreFault::kDamaged && error.fault() != StoreFault::kNoObject) throw;
    warn_of_passing_over(url, name, fmt::format("it is damaged: {}", error.what()));
    return false;
  }
  write_file(into / kRecordFile, checkpoint.marker);
  return true;
}

/// The same, with what the run needs to go on from it.
bool fetch_as_last(const ObjectStore& store, const ObjectUrl& url, const MirroredRun& mirrored,
                   const std::string& name, const fs::path& output_dir) {
  const fs::path path = output_dir / "checkpoints" / name;
  AtomicFolder folder(path);
  if (!fetch_checkpoint(store, url, name, mirrored.complete.at(name), folder.temporary_path())) {
    return false;
  }
  if (const std::optional<ObjectInfo> metrics = store.head((url / kMetricsFile).key)) {
    store.get_file(*metrics, output_dir / kMetricsFile, watched_transfer());
  }
  if (mirrored.claim) write_file(output_dir / MirrorClaim::kFile, mirrored.claim->text());
  folder.commit();
  make_last(path);
  return true;
}

std::optional<MarkedCheckpoint> read_last_marked(const fs::path& output_dir) {
  const std::optional<fs::path> last = find_last_checkpoint(output_dir);
  return last ? read_marked(*last) : std::nullopt;
}

/// The complete ones that are newer than `own`, the newest first.
std::vector<std::string> newer_checkpoints(const MarkedCheckpoints& all,
                                           const std::optional<MarkedCheckpoint>& own) {
  std::vector<std::string> names;
  for (const auto& [name, checkpoint] : all) {
    if (!own || is_newer(checkpoint.record, own->record)) names.push_back(name);
  }
  std::ranges::sort(names, [&](const std::string& one, const std::string& other) {
    return is_newer(all.at(one).record, all.at(other).record);
  });
  return names;
}

/// Those that would have been no gain are not worth a word.
void warn_of_faults(const MirroredRun& mirrored, const ObjectUrl& url, std::int64_t after_step) {
  for (const auto& [name, fault] : mirrored.faults) {
    if (std::strtod(name.c_str(), nullptr) > static_cast<double>(after_step)) {
      warn_of_passing_over(url, name, fault);
    }
  }
}

}  // namespace

void require_same_run(const MirroredRun& mirrored, const ObjectUrl& url,
                      const fs::path& output_dir) {
  if (!holds_checkpoints(mirrored)) return;
  const std::optional<MirrorClaim> own = MirrorClaim::read(output_dir);
  if (own && mirrored.claim && own->run == mirrored.claim->run) return;
  // A copy that was made by hand has no claim.
  for (const auto& [name, checkpoint] : mirrored.complete) {
    const std::optional<MarkedCheckpoint> local = read_marked(output_dir / "checkpoints" / name);
    if (local && local->marker == checkpoint.marker) return;
  }
  fail(
      "{} holds the checkpoints of another run than {}, and nothing in it was changed. Name a new "
      "place with --remote.url, or continue that run with --resume=auto in an empty --output_dir.",
      url.text(), output_dir);
}

void require_unused_place(const ObjectUrl& url, bool may_restart) {
  const ObjectStore store(url);
  const MirroredRun mirrored(store, url);
  // Metrics without a claim are another program's.
  const bool is_replaceable =
      (may_restart && mirrored.claim) || !store.head((url / kMetricsFile).key);
  if (is_replaceable && !holds_checkpoints(mirrored)) return;
  fail(
      "{} already holds a run, and nothing in it was changed. Name a new place with "
      "--remote.url{}.",
      url.text(), may_restart ? "" : ", or continue that run with --resume=auto");
}

void fetch_newest_checkpoint(const ObjectUrl& url, const fs::path& output_dir) {
  const ObjectStore store(url);
  const MirroredRun mirrored(store, url);
  const bool has_own = find_last_checkpoint(output_dir).has_value();
  if (has_own) require_same_run(mirrored, url, output_dir);
  const std::optional<MarkedCheckpoint> own = read_last_marked(output_dir);
  // One without a record cannot be compared, and was put there on purpose.
  if (has_own && !own) return;

  for (const std::string& name : newer_checkpoints(mirrored.complete, own)) {
    if (!fetch_as_last(store, url, mirrored, name, output_dir)) continue;
    warn_of_faults(mirrored, url, mirrored.complete.at(name).record.step);
    return;
  }
  warn_of_faults(mirrored, url, own ? own->record.step : 0);
  if (!has_own && mirrored.has_saved) {
    fail(
        "No checkpoint in {} is sound. Restore one, or name a new place with --remote.url to start "
        "again.",
        url.text());
  }
}

void fetch_named_checkpoint(const ObjectUrl& url, const std::string& name,
                            const fs::path& output_dir) {
  const ObjectStore store(url);
  const MirroredRun mirrored(store, url);
  if (find_last_checkpoint(output_dir)) require_same_run(mirrored, url, output_dir);
  if (!mirrored.complete.contains(name)) {
    fail("{} has no complete checkpoint {}. Name `last`, or one of these: [{}].", url.text(), name,
         fmt::join(std::views::keys(mirrored.complete), ", "));
  }
  if (!fetch_as_last(store, url, mirrored, name, output_dir)) {
    fail("The checkpoint {} of {} cannot be resumed. Name another.", name, url.text());
  }
}

void fetch_best_checkpoint(const MirroredRun& mirrored, const ObjectUrl& url,
                           const fs::path& output_dir, const std::string& metric) {
  const std::optional<MarkedCheckpoint> last = read_last_marked(output_dir);
  if (!last) return;
  const ObjectStore store(url);
  std::vector<std::string> names = lineage(mirrored.complete, last->record);
  while (true) {
    const std::string name = best_of(mirrored.complete, names, metric);
    const fs::path path = output_dir / "checkpoints" / name;
    if (name.empty() || fs::exists(path)) return;
    AtomicFolder folder(path);
    if (fetch_checkpoint(store, url, name, mirrored.complete.at(name), folder.temporary_path())) {
      folder.commit();
      return;
    }
    std::erase(names, name);
  }
}

void fetch_logs(const ObjectUrl& url, const fs::path& output_dir) {
  const ObjectStore store(url);
  std::vector<ObjectInfo> objects;
  for (const char* start : {"logs/", "tensorboard/", "profile/summaries.jsonl"}) {
    std::ranges::move(store.list(url.prefix() + start), std::back_inserter(objects));
  }
  store.for_each(objects.size(), {}, [&](std::size_t index, const std::stop_token& stop) {
    const ObjectInfo& object = objects[index];
    if (object.key.ends_with('/')) return;
    const fs::path path = path_for_key(output_dir, object.key.substr(url.prefix().size()), url);
    std::error_code error;
    const std::uintmax_t bytes = fs::file_size(path, error);
    if (!error && std::cmp_greater_equal(bytes, object.size)) return;
    try {
      store.get_file(object, path, watched_transfer(stop));
    } catch (const StoreError& failure) {
      if (failure.fault() != StoreFault::kDamaged) throw;
      log::warn("The run goes on without one of its earlier logs. {}", failure.what());
    }
  });
}

}  // namespace sinew
