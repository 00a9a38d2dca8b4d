#include "base/file_reader.h"

#include <fcntl.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <limits>
#include <system_error>

#include "base/error.h"

namespace sinew {
namespace {

[[noreturn]] void fail_to_read(const fs::path& path, std::int64_t offset, int error_number) {
  fail("Cannot read {} at offset {}: {}. Check the disk, or copy the file again.", path, offset,
       std::generic_category().message(error_number));
}

}  // namespace

FileReader::FileReader(fs::path path)
    : path_(std::move(path)), descriptor_(::open(path_.c_str(), O_RDONLY | O_CLOEXEC)) {
  if (descriptor_ >= 0) return;
  const int error_number = errno;
  require_file(path_);
  fail_to_read(path_, 0, error_number);
}

FileReader::~FileReader() { ::close(descriptor_); }

std::int64_t FileReader::size() const {
  struct stat status{};
  if (::fstat(descriptor_, &status) != 0) fail_to_read(path_, 0, errno);
  return status.st_size;
}

void FileReader::read(std::int64_t offset, std::span<char> bytes) const {
  while (!bytes.empty()) {
    const ssize_t count = ::pread(descriptor_, bytes.data(), bytes.size(), offset);
    if (count < 0 && errno == EINTR) continue;
    if (count < 0) fail_to_read(path_, offset, errno);
    if (count == 0) {
      fail("{} has no data at offset {}: it was cut short while in use. Restore it.", path_,
           offset);
    }
    offset += count;
    bytes = bytes.subspan(count);
  }
}

void FileReader::announce(std::int64_t offset, std::int64_t size) const {
  // A size of 0 would mean the rest of the file.
  if (size > 0) (void)::posix_fadvise(descriptor_, offset, size, POSIX_FADV_WILLNEED);
}

std::int64_t open_file_limit() {
  rlimit limit{.rlim_cur = 1024};
  (void)::getrlimit(RLIMIT_NOFILE, &limit);
  return static_cast<std::int64_t>(
      std::min<rlim_t>(limit.rlim_cur, std::numeric_limits<int>::max()));
}

}  // namespace sinew
