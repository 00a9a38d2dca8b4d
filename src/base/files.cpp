#include "base/files.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <cerrno>
#include <cstdint>
#include <cstdio>
#include <random>
#include <system_error>
#include <utility>

#include "base/descriptor.h"
#include "base/error.h"
#include "base/progress.h"

namespace sinew {
namespace {

constexpr mode_t kFileMode = 0666;

std::string reason(int error_number) { return std::generic_category().message(error_number); }

Descriptor open_descriptor(const fs::path& path, int flags) {
  return Descriptor(::open(path.c_str(), flags | O_CLOEXEC, kFileMode));
}

/// The folder that a rename must replace to fill `path`. Fails now if that could not work later.
fs::path replaceable_folder(fs::path path) {
  std::error_code error;
  if (!fs::is_directory(path, error) || !fs::is_empty(path, error)) return path;
  if (fs::is_symlink(path, error)) path = fs::canonical(path);
  struct stat folder{};
  struct stat parent{};
  const bool is_mounted = ::stat(path.c_str(), &folder) == 0 &&
                          ::stat((path / "..").c_str(), &parent) == 0 &&
                          folder.st_dev != parent.st_dev;
  if (is_mounted || fs::equivalent(path, ".", error)) {
    fail("{} is {}, which cannot be replaced. Name a new folder inside it.", path,
         is_mounted ? "a mount point" : "the current folder");
  }
  return path;
}

void write_all(int descriptor, std::string_view bytes, const fs::path& path) {
  while (!bytes.empty()) {
    const ssize_t written = ::write(descriptor, bytes.data(), bytes.size());
    if (written < 0 && errno != EINTR) fail_to_write(path, errno);
    if (written > 0) bytes.remove_prefix(static_cast<std::size_t>(written));
  }
}

/// Some network file systems cannot sync a folder, and say so with EINVAL.
void sync_to_disk(const fs::path& path) {
  const Descriptor file = open_descriptor(path.empty() ? "." : path, O_RDONLY);
  if (!file || (::fsync(file.get()) != 0 && errno != EINVAL)) {
    fail_to_write(path, errno);
  }
}

fs::path without_trailing_slash(const fs::path& path) {
  return path.has_filename() ? path : path.parent_path();
}

/// Hidden, and with a suffix that no reader's pattern matches.
fs::path temporary_beside(const fs::path& path) {
  static std::atomic<std::uint64_t> counter;
  // Containers that share a folder often have the same process ids.
  static const std::uint32_t salt = std::random_device()();
  return path.parent_path() /
         fmt::format(".{}.{:x}-{}.tmp", path.filename().string(), salt + ::getpid(), counter++);
}

void rename_or_fail(const fs::path& from, const fs::path& to) {
  if (std::rename(from.c_str(), to.c_str()) != 0) fail_to_write(to, errno);
}

}  // namespace

void require_file(const fs::path& path) {
  std::error_code error;
  const fs::file_status status = fs::status(path, error);
  if (status.type() == fs::file_type::not_found) {
    fail("{} does not exist{}. Check the path, or copy or download the file again.", path,
         fs::is_symlink(path, error) ? " (it is a broken symbolic link)" : "");
  }
  if (!error && !fs::is_regular_file(status)) {
    fail("{} is {}, where a file was expected.", path,
         fs::is_directory(status) ? "a folder" : "a device or a pipe");
  }
  const Descriptor file = open_descriptor(path, O_RDONLY);
  if (!file) fail("Cannot read {}: {}. Check its permissions.", path, reason(errno));

  constexpr std::string_view kPointerStart = "version https://git-lfs";
  std::array<char, kPointerStart.size()> start{};
  if (::read(file.get(), start.data(), start.size()) == std::ssize(start) &&
      std::string_view(start.data(), start.size()) == kPointerStart) {
    fail("{} is a Git LFS pointer, not the data. Run `git lfs pull` in its repository.", path);
  }
}

std::string read_file(const fs::path& path, std::size_t max_bytes) {
  const MappedFile file(path);
  if (file.bytes().size() > max_bytes) {
    fail("{} has {}, and the limit for such a file is {}. Check that it is the right file.", path,
         format_bytes(static_cast<double>(file.bytes().size())),
         format_bytes(static_cast<double>(max_bytes)));
  }
  return std::string(file.bytes());
}

fs::path path_inside(const fs::path& folder, const fs::path& relative, const fs::path& source) {
  const fs::path normal = relative.lexically_normal();
  if (normal.empty() || normal.is_absolute() || *normal.begin() == ".." ||
      relative.native().find('\0') != std::string::npos) {
    fail("{} names the path \"{}\", which leaves the folder {}. Make it a path inside that folder.",
         source, relative, folder);
  }
  return folder / normal;
}

void make_folder(const fs::path& folder) {
  if (folder.empty()) return;
  if (std::ranges::count(folder, "s3:") + std::ranges::count(folder, "obs:") > 0) {
    fail_usage(
        "{} is in a bucket, and this is written to a disk. Name a local path, and send it with "
        "--remote.url or `sinew sync`.",
        folder);
  }
  std::error_code error;
  fs::create_directories(folder, error);
  if (error) fail_to_write(folder, error.value());
}

void require_new_folder(const fs::path& folder, std::string_view flag) {
  std::error_code error;
  // "absent/../taken" does not exist now, but will once its parents have been made.
  fs::path walked;
  for (const fs::path& part : folder) {
    if (part == ".." && !walked.empty() && !fs::exists(walked, error)) {
      fail("{} climbs out of {}, which does not exist. Name a new folder with {}.", folder, walked,
           flag);
    }
    walked /= part;
  }
  if (fs::exists(folder, error) &&
      !(fs::is_directory(folder, error) && fs::is_empty(folder, error))) {
    fail("{} already exists, and nothing in it was changed. Name a new folder with {}.", folder,
         flag);
  }
}

void fail_to_write(const fs::path& path, int error_number) {
  if (error_number == ENOSPC || error_number == EDQUOT || error_number == EFBIG) {
    fail("Cannot write {}: the disk is full ({}). Free some space or write elsewhere.", path,
         reason(error_number));
  }
  fail("Cannot write {}: {}. Check the folder and its permissions, or write elsewhere.", path,
       reason(error_number));
}

AtomicFile::AtomicFile(fs::path path)
    : path_(std::move(path)), temporary_(temporary_beside(path_)) {
  make_folder(path_.parent_path());
  std::error_code error;
  if (fs::is_other(path_, error) || fs::is_directory(path_, error)) {
    fail("Cannot write {}: it is a folder, a device or a pipe. Name an ordinary file.", path_);
  }
  descriptor_ = ::open(temporary_.c_str(), O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, kFileMode);
  if (descriptor_ < 0) fail_to_write(path_, errno);
}

AtomicFile::~AtomicFile() {
  if (descriptor_ >= 0) ::close(descriptor_);
  if (!temporary_.empty()) ::unlink(temporary_.c_str());
}

void AtomicFile::write(std::string_view bytes) { write_all(descriptor_, bytes, path_); }

void AtomicFile::commit(Durability durability) {
  if (::close(std::exchange(descriptor_, -1)) != 0) fail_to_write(path_, errno);
  if (durability == Durability::kDisk) sync_to_disk(temporary_);
  rename_or_fail(temporary_, path_);
  temporary_.clear();
}

void write_file(const fs::path& path, std::string_view bytes, Durability durability) {
  AtomicFile file(path);
  file.write(bytes);
  file.commit(durability);
}

void append_to_file(const fs::path& path, std::string_view bytes) {
  const Descriptor file = open_descriptor(path, O_WRONLY | O_CREAT | O_APPEND);
  if (!file) fail_to_write(path, errno);
  write_all(file.get(), bytes, path);
}

AtomicFolder::AtomicFolder(const fs::path& path)
    : path_(replaceable_folder(without_trailing_slash(path))), temporary_(temporary_beside(path_)) {
  std::error_code error;
  fs::remove_all(temporary_, error);  // Left by a killed process that had this one's id.
  make_folder(temporary_);
}

AtomicFolder::~AtomicFolder() {
  std::error_code error;
  fs::remove_all(temporary_, error);
}

void AtomicFolder::commit() {
  sync_to_disk(temporary_);
  if (std::rename(temporary_.c_str(), path_.c_str()) != 0) {
    if (errno != ENOTEMPTY && errno != EEXIST) fail_to_write(path_, errno);
    // The old folder ends up under the temporary name, where the destructor removes it.
    if (::renameat2(AT_FDCWD, temporary_.c_str(), AT_FDCWD, path_.c_str(), RENAME_EXCHANGE) != 0) {
      const fs::path old = temporary_beside(path_);
      rename_or_fail(path_, old);
      rename_or_fail(temporary_, path_);
      temporary_ = old;
    }
  }
  sync_to_disk(path_.parent_path());
}

void replace_symlink(const fs::path& link, const fs::path& target) {
  const fs::path temporary = temporary_beside(link);
  ::unlink(temporary.c_str());
  if (::symlink(target.c_str(), temporary.c_str()) != 0) fail_to_write(link, errno);
  rename_or_fail(temporary, link);
}

MappedFile::MappedFile(const fs::path& path) {
  require_file(path);
  const Descriptor file = open_descriptor(path, O_RDONLY);
  const off_t size = ::lseek(file.get(), 0, SEEK_END);
  if (size < 0) fail("Cannot read {}: {}.", path, reason(errno));
  if (size == 0) return;
  const auto length = static_cast<std::size_t>(size);
  const void* start = ::mmap(nullptr, length, PROT_READ, MAP_PRIVATE, file.get(), 0);
  if (start == MAP_FAILED) fail("Cannot map {} into memory: {}.", path, reason(errno));
  bytes_ = {static_cast<const char*>(start), length};
}

MappedFile::~MappedFile() {
  if (!bytes_.empty()) ::munmap(const_cast<char*>(bytes_.data()), bytes_.size());
}

void MappedFile::release(std::string_view part) const {
  if (part.empty()) return;
  const auto page = static_cast<std::size_t>(::sysconf(_SC_PAGESIZE));
  const auto offset = static_cast<std::size_t>(part.data() - bytes_.data());
  const std::size_t first = offset / page * page;
  ::madvise(const_cast<char*>(bytes_.data()) + first, offset + part.size() - first, MADV_DONTNEED);
}

}  // namespace sinew
