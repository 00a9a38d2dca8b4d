#include "storage/s3/partial_file.h"

#include <fcntl.h>
#include <unistd.h>

#include <cerrno>
#include <fstream>
#include <thread>

#include "base/ranks.h"

namespace sinew::s3 {
namespace {

constexpr int kJournalVersion = 1;
constexpr std::size_t kNameDigits = 16;

/// Named by a hash, since the file's own name may be as long as a name can be.
fs::path working_file(const fs::path& file, std::string_view kind) {
  Checksum name(Checksum::Kind::kSha256);
  name.add(file.filename().native());
  make_folder(file.parent_path());
  return file.parent_path() /
         fmt::format(".sinew-{}.{}.tmp", name.finish().substr(0, kNameDigits), kind);
}

}  // namespace

PartialFile::PartialFile(fs::path file, const std::string& etag, const Parts& parts,
                         const std::stop_token& stop)
    : file_(std::move(file)),
      bytes_path_(working_file(file_, "bytes")),
      journal_path_(working_file(file_, "parts")),
      parts_(parts),
      lock_(journal_path_) {
  wait_for_lock(lock_, stop);
  const std::string heading = fmt::format("version {} {} {} {}", kJournalVersion, parts.total_bytes,
                                          parts.part_bytes, etag);
  std::ifstream journal(journal_path_);
  if (std::string line; std::getline(journal, line) && line == heading) {
    for (std::size_t part = 0; journal >> part >> line;) earlier_[part] = line;
  } else {
    // In place, since the lock is on this very file.
    std::error_code ignored;
    fs::resize_file(journal_path_, 0, ignored);
    append_to_file(journal_path_, heading + "\n");
  }
  descriptor_ = ::open(bytes_path_.c_str(), O_WRONLY | O_CREAT | O_NOFOLLOW | O_CLOEXEC, 0666);
  if (descriptor_ < 0) fail_to_write(file_, errno);
  if (::ftruncate(descriptor_, parts.total_bytes) != 0) {
    const int error = errno;
    ::close(descriptor_);
    fail_to_write(file_, error);
  }
}

PartialFile::~PartialFile() {
  if (descriptor_ >= 0) ::close(descriptor_);
}

std::string PartialFile::earlier_hash(std::size_t part, const std::stop_token& stop) const {
  const auto noted = earlier_.find(part);
  if (noted == earlier_.end()) return "";
  // After a power cut the journal may be ahead of the bytes.
  QuickHash hash;
  read_range(FileReader(bytes_path_), parts_.offset(part), parts_.size(part), stop,
             [&](std::string_view bytes) { hash.add(bytes); });
  return hash.finish() == noted->second ? noted->second : "";
}

void PartialFile::write(std::int64_t offset, std::string_view bytes) const {
  while (!bytes.empty()) {
    const ssize_t written = ::pwrite(descriptor_, bytes.data(), bytes.size(), offset);
    if (written < 0 && errno == EINTR) continue;
    if (written < 0) fail_to_write(file_, errno);
    offset += written;
    bytes.remove_prefix(written);
  }
}

void PartialFile::note_finished(std::size_t part, const std::string& hash) const {
  append_to_file(journal_path_, fmt::format("{} {}\n", part, hash));
}

void PartialFile::commit() {
  if (::close(std::exchange(descriptor_, -1)) != 0) fail_to_write(file_, errno);
  std::error_code error;
  fs::rename(bytes_path_, file_, error);
  if (error) fail_to_write(file_, error.value());
  fs::remove(journal_path_, error);
}

void PartialFile::discard() const {
  std::error_code ignored;
  fs::remove(bytes_path_, ignored);
  fs::remove(journal_path_, ignored);
}

void wait_for_lock(const FileLock& lock, const std::stop_token& stop) {
  while (!lock.try_lock()) {
    if (stop.stop_requested()) fail_as_cancelled();
    // Waiting for another's download is no stall.
    note_activity();
    std::this_thread::sleep_for(std::chrono::milliseconds(50));
  }
}

}  // namespace sinew::s3
