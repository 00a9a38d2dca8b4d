#include "train/file_parts.h"

#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstring>
#include <system_error>
#include <utility>
#include <vector>

#include "base/error.h"

namespace sinew {
namespace {

constexpr std::int64_t kWordBytes = sizeof(std::uint32_t);

/// Never zero, so a change to any one word changes the sum.
std::uint64_t weight_of_word(std::uint32_t index) {
  const std::uint32_t spread = index * 0x9E3779B1U;
  return (spread ^ (spread >> 15U)) | 1U;
}

std::uint64_t checksum_by_byte(std::string_view bytes, std::int64_t offset) {
  std::uint64_t sum = 0;
  for (const char byte : bytes) {
    const std::uint64_t value = static_cast<unsigned char>(byte);
    sum += (value << static_cast<unsigned>(8 * (offset % kWordBytes))) *
           weight_of_word(offset / kWordBytes);
    ++offset;
  }
  return sum;
}

[[noreturn]] void fail_to_read(const fs::path& path, int error_number) {
  fail("Cannot read {}: {}.", path,
       error_number == 0 ? "it ends too soon" : std::generic_category().message(error_number));
}

}  // namespace

std::uint64_t checksum_of(std::string_view bytes, std::int64_t offset) {
  const std::int64_t head =
      std::min<std::int64_t>(std::ssize(bytes), (kWordBytes - (offset % kWordBytes)) % kWordBytes);
  const std::int64_t words = (std::ssize(bytes) - head) / kWordBytes;
  const std::int64_t tail = head + (words * kWordBytes);
  std::uint64_t sum = checksum_by_byte(bytes.substr(0, head), offset) +
                      checksum_by_byte(bytes.substr(tail), offset + tail);
  auto index = static_cast<std::uint32_t>((offset + head) / kWordBytes);
  for (std::int64_t i = 0; i < words; ++i, ++index) {
    std::uint32_t word = 0;
    std::memcpy(&word, &bytes[head + (i * kWordBytes)], sizeof(word));
    sum += word * weight_of_word(index);
  }
  return sum;
}

OpenFile::OpenFile(fs::path path, int flags)
    : path_(std::move(path)), descriptor_(::open(path_.c_str(), flags | O_CLOEXEC, 0666)) {
  if (descriptor_ >= 0) return;
  if (flags == O_RDONLY) fail_to_read(path_, errno);
  fail_to_write(path_, errno);
}

// A writer that cannot read makes an NFS client send only the bytes that it changed, and not whole
// pages with its neighbour's bytes as they once were.
OpenFile::OpenFile(fs::path path, Use use)
    : OpenFile(std::move(path), use == Use::kRead ? O_RDONLY : O_WRONLY) {}

void OpenFile::create(const fs::path& path, std::int64_t bytes) {
  make_folder(path.parent_path());
  const OpenFile file(path, O_WRONLY | O_CREAT | O_TRUNC);
  if (::ftruncate(file.descriptor_, bytes) != 0) fail_to_write(path, errno);
}

OpenFile::~OpenFile() { ::close(descriptor_); }

void OpenFile::read(std::int64_t offset, std::span<char> bytes) const {
  while (!bytes.empty()) {
    const ssize_t count = ::pread(descriptor_, bytes.data(), bytes.size(), offset);
    if (count < 0 && errno == EINTR) continue;
    if (count <= 0) fail_to_read(path_, count == 0 ? 0 : errno);
    bytes = bytes.subspan(count);
    offset += count;
  }
}

std::uint64_t OpenFile::checksum(std::int64_t begin, std::int64_t end) const {
  constexpr std::int64_t kMostAtOnce = 1 << 20;
  std::vector<char> buffer;
  std::uint64_t sum = 0;
  for (; begin < end; begin += kMostAtOnce) {
    buffer.resize(std::min(kMostAtOnce, end - begin));
    read(begin, buffer);
    sum += checksum_of({buffer.data(), buffer.size()}, begin);
  }
  return sum;
}

void OpenFile::write(std::int64_t offset, std::string_view bytes) const {
  while (!bytes.empty()) {
    const ssize_t count = ::pwrite(descriptor_, bytes.data(), bytes.size(), offset);
    if (count < 0 && errno == EINTR) continue;
    if (count < 0) fail_to_write(path_, errno);
    bytes.remove_prefix(count);
    offset += count;
  }
}

// Some network file systems cannot sync a folder, and say so with EINVAL.
void OpenFile::sync() const {
  if (::fsync(descriptor_) != 0 && errno != EINVAL) fail_to_write(path_, errno);
}

}  // namespace sinew
