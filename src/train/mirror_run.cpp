#include "train/mirror_run.h"

#include <fcntl.h>

#include <algorithm>
#include <cerrno>
#include <random>
#include <utility>

#include "base/log.h"
#include "parallel/channel.h"
#include "storage/run_layout.h"
#include "train/checkpoint_series.h"

namespace sinew {
namespace {

std::string random_name() {
  std::random_device source;
  return fmt::format("{:08x}{:08x}{:08x}", source(), source(), source());
}

/// A checkpoint's files, held open: they can be read to the end although `--keep_last` deletes
/// them. If uploads began anew instead, a slow link would never complete one.
class PinnedFiles {
 public:
  /// Nothing if the checkpoint is no longer there.
  static std::optional<PinnedFiles> pin(const fs::path& folder, const MarkedCheckpoint& expected) {
    PinnedFiles pinned;
    std::string problem;
    for (const auto& [name, sum] : expected.record.files) {
      Descriptor file(::open((folder / name).c_str(), O_RDONLY | O_CLOEXEC));
      if (!file) problem = fmt::format("{}: {}", name, std::generic_category().message(errno));
      pinned.files_.emplace_back(name, std::move(file));
    }
    const std::optional<MarkedCheckpoint> found = read_marked(folder);
    if (!found || found->marker != expected.marker) return std::nullopt;
    if (!problem.empty()) fail("Cannot read the checkpoint {} ({}).", folder, problem);
    return pinned;
  }

  void send(FolderUploader& uploader, const std::string& step_name,
            const std::stop_token& stop) const {
    std::vector<std::pair<std::string, fs::path>> sources;
    sources.reserve(files_.size());
    for (const auto& [name, file] : files_) {
      sources.emplace_back(checkpoint_file(step_name, name),
                           fmt::format("/proc/self/fd/{}", file.get()));
    }
    uploader.send(sources, stop);
  }

 private:
  std::vector<std::pair<std::string, Descriptor>> files_;
};

bool is_among(const std::vector<std::string>& names, const std::string& name) {
  return std::ranges::find(names, name) != names.end();
}

}  // namespace

RunUploader::RunUploader(Settings settings, const MirroredRun& mirrored)
    : settings_(std::move(settings)),
      store_(hasty_store(settings_.url)),
      files_({.folder = settings_.output_dir,
              .url = settings_.url,
              .skips = [this](const std::string& name) { return is_handled_here(name); },
              .followed_link = "checkpoints"}),
      claim_{.url = settings_.url.text(), .run = random_name(), .job = random_name()},
      remote_(mirrored.complete) {
  if (const auto own = MirrorClaim::read(settings_.output_dir)) claim_.run = own->run;
  if (mirrored.claim) claim_.unfinished = mirrored.claim->unfinished;
  for (const std::string& name : mirrored.marked) claim_.unfinished.erase(name);
  for (const auto& [name, files] : claim_.unfinished) interrupted_.insert(name);
  read_local_checkpoints();
  for (const auto& [name, local] : local_) {
    if (remote_.contains(name) && remote_.at(name).marker == local.marker) copied_.insert(name);
  }
  write_file(settings_.output_dir / MirrorClaim::kFile, claim_.text());
  ObjectStore(settings_.url).put_text((settings_.url / MirrorClaim::kFile).key, claim_.text());
}

fs::path RunUploader::last_link() const {
  std::error_code error;
  return fs::read_symlink(settings_.output_dir / "checkpoints/last", error);
}

bool RunUploader::has_news() const {
  const fs::path link = last_link();
  const std::scoped_lock lock(mutex_);
  return link != seen_link_;
}

std::string RunUploader::key_of(const std::string& step_name, const std::string& file) const {
  return (settings_.url / checkpoint_file(step_name, file)).key;
}

void RunUploader::read_local_checkpoints() {
  const fs::path link = last_link();
  {
    const std::scoped_lock lock(mutex_);
    seen_link_ = link;
  }
  const fs::path folder = settings_.output_dir / "checkpoints";
  local_.clear();
  for (const std::string& name : step_folders(folder)) {
    if (unreadable_.contains(name)) continue;
    if (auto found = read_marked(folder / name)) local_[name] = std::move(*found);
  }
  last_.clear();
  for (const auto& [name, checkpoint] : local_) {
    if (last_.empty() || is_newer(checkpoint.record, local_.at(last_).record)) last_ = name;
  }
}

std::vector<std::string> RunUploader::kept_of(const MarkedCheckpoints& all,
                                              const CheckpointRecord& tip) const {
  const std::vector<std::string> names = lineage(all, tip);
  const std::string best = best_of(all, names, settings_.metric);
  std::vector<std::string> kept;
  std::int64_t regular = 0;
  for (const std::string& name : names) {
    const bool is_recent = !all.at(name).record.is_extra &&
                           (++regular <= settings_.keep_last || settings_.keep_last == 0);
    if (kept.empty() || is_recent || name == best) kept.push_back(name);
  }
  return kept;
}

std::vector<std::string> RunUploader::unsent() const {
  if (last_.empty()) return {};
  MarkedCheckpoints all = local_;
  all.insert(remote_.begin(), remote_.end());
  std::vector<std::string> names = kept_of(all, local_.at(last_).record);
  std::erase_if(names, [this](const std::string& name) {
    return !local_.contains(name) ||
           (copied_.contains(name) && remote_.at(name).marker == local_.at(name).marker);
  });
  return names;
}

bool RunUploader::is_handled_here(const fs::path& name) const {
  if (name == MirrorClaim::kFile || run_layout::is_links_file(name)) return true;
  if (run_layout::is_link(name)) return true;
  const fs::path inner = name.lexically_relative("checkpoints");
  const std::string step = inner.begin()->string();
  if (!is_step_name(step)) return false;
  const auto local = local_.find(step);
  // One that has appeared during this pass waits for the next.
  if (local == local_.end()) {
    return fs::exists(settings_.output_dir / checkpoint_file(step, kRecordFile));
  }
  if (!copied_.contains(step) || remote_.at(step).marker != local->second.marker) return true;
  // What may be edited, or added, is mirrored like any other file.
  const std::string file = inner.lexically_relative(step).string();
  const auto listed = local->second.record.files.find(file);
  return file == kRecordFile || file == ".last" ||
         (listed != local->second.record.files.end() && listed->second);
}

bool RunUploader::send_changes(const std::stop_token& stop) {
  const Transfer transfer{.stop = stop};
  read_local_checkpoints();
  const std::vector<std::string> waiting = unsent();
  if (waiting.empty()) {
    renew_claim(transfer);
  } else {
    send_checkpoint(waiting.front(), transfer);
  }
  if (copied_.contains(last_) && !is_among(unsent(), last_)) {
    const CheckpointRecord& tip = local_.at(last_).record;
    send_links(tip, transfer);
    try {
      prune(tip, transfer);
    } catch (const StoreError& error) {
      if (error.fault() != StoreFault::kDenied) throw;
      log::warn("Old checkpoints stay in the bucket. {}", error.what());
      may_delete_ = false;
    }
  }
  files_.send_changes(stop);
  return unsent().empty();
}

void RunUploader::send_checkpoint(const std::string& name, const Transfer& transfer) {
  const MarkedCheckpoint& checkpoint = local_.at(name);
  // Before any request: on a slow link, every checkpoint could be gone by the time of the answer.
  std::optional<PinnedFiles> pinned;
  try {
    pinned = PinnedFiles::pin(settings_.output_dir / "checkpoints" / name, checkpoint);
  } catch (const Error& error) {
    if (name == last_) throw;
    log::warn("{} It is not mirrored.", error.what());
    unreadable_.insert(name);
  }
  if (pinned) note_unfinished(name, checkpoint.record);
  renew_claim(transfer);
  if (!pinned) return;
  // It takes the place of one that was abandoned or damaged, as it did on the disk.
  if (const std::string marker = key_of(name, kRecordFile); store_.head(marker, transfer)) {
    store_.remove(marker, transfer);
  }
  remote_.erase(name);
  copied_.erase(name);
  discard_parts(name, transfer);
  pinned->send(files_, name, transfer.stop);
  // Whoever resumes from this step needs the curves up to it.
  std::vector<std::string> curves = files_.files_in("tensorboard");
  curves.emplace_back(kMetricsFile);
  for (const std::string& file : curves) {
    files_.send(file, settings_.output_dir / file, transfer.stop);
  }
  renew_claim(transfer);
  store_.put_text(key_of(name, kRecordFile), checkpoint.marker, transfer);
  remote_[name] = checkpoint;
  copied_.insert(name);
  claim_.unfinished.erase(name);
  log::info("Mirrored {}", (settings_.url / "checkpoints" / name).text());
}

void RunUploader::send_links(const CheckpointRecord& tip, const Transfer& transfer) {
  run_layout::Links links{{"last", last_}};
  const std::string best = best_of(remote_, lineage(remote_, tip), settings_.metric);
  if (!best.empty()) links["best"] = best;
  const std::string text = run_layout::links_as_text(links);
  if (text == sent_links_) return;
  store_.put_text((settings_.url / "checkpoints" / run_layout::kLinksFile).key, text, transfer);
  sent_links_ = text;
}

void RunUploader::prune(const CheckpointRecord& tip, const Transfer& transfer) {
  if (!may_delete_) return;
  const std::vector<std::string> kept = kept_of(remote_, tip);
  for (const std::string& name : lineage(remote_, tip)) {
    if (is_among(kept, name)) continue;
    const std::optional<ObjectInfo> marker = store_.head(key_of(name, kRecordFile), transfer);
    // Another program's copy of a checkpoint stays whole.
    if (!marker || !marker->sha256.empty()) {
      note_unfinished(name, remote_.at(name).record);
      renew_claim(transfer);
      store_.remove(key_of(name, kRecordFile), transfer);
    }
    remote_.erase(name);
    copied_.erase(name);
  }
  remove_leftovers(transfer);
}

void RunUploader::remove_leftovers(const Transfer& transfer) {
  const std::vector<std::string> waiting = unsent();
  bool has_removed = false;
  for (const auto& [name, files] : std::map(claim_.unfinished)) {
    if (is_among(waiting, name)) continue;
    // A marker may have arrived although its answer did not.
    if (!store_.head(key_of(name, kRecordFile), transfer)) {
      discard_parts(name, transfer);
      store_.for_each(files.size(), transfer.stop, [&](std::size_t index, const auto& stop) {
        const std::string key = key_of(name, files[index]);
        const std::optional<ObjectInfo> object = store_.head(key, {stop});
        files_.forget(checkpoint_file(name, files[index]));
        if (object && !object->sha256.empty()) store_.remove(key, {stop});
      });
    }
    claim_.unfinished.erase(name);
    has_removed = true;
  }
  if (has_removed) renew_claim(transfer);
}

void RunUploader::discard_parts(const std::string& name, const Transfer& transfer) {
  if (!interrupted_.contains(name)) return;
  for (const std::string& file : claim_.unfinished.at(name)) {
    store_.abort_uploads(key_of(name, file), transfer);
  }
  interrupted_.erase(name);
}

void RunUploader::note_unfinished(const std::string& name, const CheckpointRecord& record) {
  std::vector<std::string>& files = claim_.unfinished[name];
  for (const auto& [file, sum] : record.files) {
    if (!is_among(files, file)) files.push_back(file);
  }
}

void RunUploader::renew_claim(const Transfer& transfer) {
  const std::optional<MirrorClaim> found = MirrorClaim::read(store_, settings_.url, transfer);
  if (found && found->job != claim_.job) is_displaced_ = true;
  if (is_displaced_) {
    fail("Another job has started to mirror there. Give each run its own --remote.url.");
  }
  if (found && found->text() == claim_.text()) return;
  store_.put_text((settings_.url / MirrorClaim::kFile).key, claim_.text(), transfer);
}

}  // namespace sinew
