#include "formats/tfrecord.h"

#include <array>
#include <bit>
#include <cstring>

#include "base/error.h"
#include "formats/record_codecs.h"

namespace sinew {
namespace {

static_assert(std::endian::native == std::endian::little);

constexpr std::int64_t kLengthBytes = 8;
constexpr std::int64_t kChecksumBytes = 4;
constexpr std::int64_t kRecordHeadBytes = kLengthBytes + kChecksumBytes;

fs::path required(fs::path path) {
  require_file(path);
  return path;
}

/// Whether `bytes` ends in the checksum of the rest.
bool ends_in_checksum(std::string_view bytes) {
  const std::size_t size = bytes.size() - kChecksumBytes;
  std::uint32_t stored = 0;
  std::memcpy(&stored, bytes.data() + size, kChecksumBytes);
  return stored == record_checksum(bytes.substr(0, size));
}

}  // namespace

std::uint32_t record_checksum(std::string_view bytes) {
  return std::rotr(crc32c_of(bytes), 15) + 0xA282EAD8U;
}

TfRecordReader::TfRecordReader(const fs::path& path) : file_(required(path)), size_(file_.size()) {}

std::optional<TfRecord> TfRecordReader::next() {
  if (offset_ == size_) return std::nullopt;
  const std::int64_t length = read_length();
  const std::int64_t size = length + kChecksumBytes;
  if (size > std::ssize(buffer_)) {
    // Growing in place would hold the old record and the new at once.
    buffer_ = std::vector<char>();
    buffer_.resize(size);
  }
  const TfRecord record{.offset = offset_,
                        .data_offset = offset_ + kRecordHeadBytes,
                        .data = std::string_view(buffer_.data(), length)};
  file_.read(record.data_offset, std::span(buffer_).first(size));
  if (!ends_in_checksum(std::string_view(buffer_.data(), size))) {
    fail_record("has a bad checksum");
  }
  offset_ = record.data_offset + size;
  return record;
}

std::int64_t TfRecordReader::read_length() const {
  const std::int64_t left = size_ - offset_;
  if (left < kRecordHeadBytes + kChecksumBytes) {
    fail_record(fmt::format("is truncated: the file ends {} bytes into it", left));
  }
  std::array<char, kRecordHeadBytes> head{};
  file_.read(offset_, head);
  std::uint64_t length = 0;
  std::memcpy(&length, head.data(), kLengthBytes);
  const std::string_view bytes(head.data(), head.size());
  const bool is_sound = ends_in_checksum(bytes);
  if (!is_sound && offset_ == 0 && bytes.starts_with("\x1F\x8B\x08")) {
    fail("{} is compressed with gzip. Unpack it, and keep its name.", file_.path());
  }
  if (length > kMaxRecordBytes) {
    fail_record(fmt::format("{}states a length of {} bytes, and the limit is {}",
                            is_sound ? "" : "has a bad checksum. It ", length, kMaxRecordBytes));
  }
  if (!is_sound) fail_record("has a bad checksum of its length");
  const std::int64_t whole = kRecordHeadBytes + static_cast<std::int64_t>(length) + kChecksumBytes;
  if (whole > left) {
    fail_record(fmt::format("is truncated: the file holds {} of its {} bytes", left, whole));
  }
  return static_cast<std::int64_t>(length);
}

void TfRecordReader::fail_record(std::string_view fault) const {
  fail("{}: the record at offset {} {}. Download or copy the file again.", file_.path(), offset_,
       fault);
}

}  // namespace sinew
