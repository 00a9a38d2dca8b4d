#include "storage/mirror_files.h"

#include <sys/stat.h>

#include <algorithm>
#include <chrono>
#include <exception>
#include <span>
#include <utility>

#include "base/log.h"
#include "storage/run_layout.h"

namespace sinew {
namespace {

constexpr double kHastyRetryS = 3;
constexpr std::int64_t kSmallFileBytes = 1 << 20;

/// Half written, a job's lock, or NFS's name for a deleted file that is still open.
bool is_passing(const std::string& name) {
  return (name.starts_with('.') && name.ends_with(".tmp")) || name == ".sinew-run" ||
         name.starts_with(".nfs");
}

}  // namespace

ObjectStore hasty_store(const ObjectUrl& url) {
  StoreOptions options = store_options();
  options.retry_s = std::min(options.retry_s, kHastyRetryS);
  return ObjectStore(url, options);
}

std::optional<FolderUploader::Stamp> FolderUploader::Stamp::of(const fs::path& file) {
  struct stat status{};
  if (::stat(file.c_str(), &status) != 0) return std::nullopt;
  return Stamp{.inode = status.st_ino,
               .bytes = status.st_size,
               .modified_ns = (status.st_mtim.tv_sec * 1'000'000'000) + status.st_mtim.tv_nsec};
}

FolderUploader::FolderUploader(Settings settings)
    : settings_(std::move(settings)),
      store_(settings_.url),
      hasty_store_(hasty_store(settings_.url)),
      started_ns_(
          std::chrono::nanoseconds(std::chrono::system_clock::now().time_since_epoch()).count()) {}

std::vector<std::string> FolderUploader::files_in(const std::string& name) {
  std::vector<std::string> files;
  std::error_code error;
  fs::directory_iterator entry(settings_.folder / name, error);
  for (; !error && entry != fs::directory_iterator(); entry.increment(error)) {
    const std::string own_name = entry->path().filename().string();
    const std::string inner = (fs::path(name) / own_name).string();
    if (is_passing(own_name) || (settings_.skips && settings_.skips(inner))) continue;
    std::error_code ignored;
    if (entry->is_symlink(ignored) && inner != settings_.followed_link) {
      if (std::exchange(has_met_link_, true)) continue;
      log::warn("Links such as {} are not mirrored.", entry->path());
    } else if (entry->is_directory(ignored)) {
      std::ranges::move(files_in(inner), std::back_inserter(files));
    } else if (entry->is_regular_file(ignored)) {
      files.push_back(inner);
    }
  }
  // As a file, it will fail by name and keep no other from going.
  if (error && error != std::errc::no_such_file_or_directory) files.push_back(name);
  return files;
}

bool FolderUploader::send_changes(const std::stop_token& stop) {
  std::vector<std::string> names = files_in("");
  std::erase_if(names, [this](const std::string& name) {
    const std::optional<Sent> sent = last_sent(name);
    return sent && sent->stamp == Stamp::of(settings_.folder / name);
  });
  // A checkpoint that the user has renamed or copied here is complete once its record is.
  const auto markers = std::ranges::partition(names, std::not_fn(run_layout::is_marker));
  std::exception_ptr failure;
  const auto send_if_possible = [&](const std::string& name, const std::stop_token& own_stop) {
    try {
      send(name, settings_.folder / name, own_stop);
    } catch (const Error& error) {
      const auto* of_store = dynamic_cast<const StoreError*>(&error);
      const StoreFault fault = of_store != nullptr ? of_store->fault() : StoreFault::kOther;
      // Any other would befall the next file too.
      if (fault != StoreFault::kChanged && fault != StoreFault::kOther) throw;
      const std::scoped_lock lock(mutex_);
      if (Stamp::of(settings_.folder / name)) failure = std::current_exception();
    }
  };
  for (const std::span<std::string> group :
       {std::span(names.begin(), markers.begin()), std::span(markers)}) {
    store_.for_each(group.size(), stop, [&](std::size_t index, const std::stop_token& own_stop) {
      send_if_possible(group[index], own_stop);
    });
    if (failure) std::rethrow_exception(failure);
  }
  return true;
}

void FolderUploader::send(const std::vector<std::pair<std::string, fs::path>>& files,
                          const std::stop_token& stop) {
  store_.for_each(files.size(), stop, [&](std::size_t index, const std::stop_token& own_stop) {
    send(files[index].first, files[index].second, own_stop);
  });
}

void FolderUploader::send(const std::string& name, const fs::path& source,
                          const std::stop_token& stop) {
  const std::optional<Stamp> stamp = Stamp::of(source);
  const std::optional<Sent> sent = last_sent(name);
  if (!stamp || (sent && sent->stamp == stamp)) return;
  if (std::error_code error; fs::is_directory(source, error)) {
    fail("Cannot read the folder {}. Check its permissions.", source);
  }

  const std::string key = settings_.url.prefix() + name;
  const Transfer transfer{stop, [this](std::int64_t bytes) { sent_bytes_ += bytes; }};
  const ObjectStore& store = stamp->bytes < kSmallFileBytes ? hasty_store_ : store_;
  std::optional<ObjectInfo> object;
  if (sent) {
    object = sent->object;
  } else if (stamp->modified_ns < started_ns_) {
    object = hasty_store_.head(key, transfer);
  }
  if (!object || !store.is_same(*object, source, transfer)) {
    // An upload that fails may still have replaced the object.
    forget(name);
    object = store.put_file(key, source, transfer);
  }
  const std::scoped_lock lock(mutex_);
  sent_[name] = {*stamp, *object};
}

void FolderUploader::forget(const std::string& name) {
  const std::scoped_lock lock(mutex_);
  sent_.erase(name);
}

std::optional<FolderUploader::Sent> FolderUploader::last_sent(const std::string& name) {
  const std::scoped_lock lock(mutex_);
  const auto found = sent_.find(name);
  return found == sent_.end() ? std::nullopt : std::optional(found->second);
}

}  // namespace sinew
