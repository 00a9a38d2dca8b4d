#pragma once

#include <cstdint>
#include <optional>
#include <string_view>
#include <vector>

#include "base/file_reader.h"

namespace sinew {

/// The largest protocol buffer, and so the largest record that TensorFlow can parse.
inline constexpr std::uint64_t kMaxRecordBytes = (std::uint64_t{1} << 31U) - 1;

/// The checksum of a record's length or of its data, as a TFRecord file stores it.
std::uint32_t record_checksum(std::string_view bytes);

struct TfRecord {
  /// In the file: of the record, and of its data.
  std::int64_t offset = 0;
  std::int64_t data_offset = 0;
  std::string_view data;
};

/// Reads a TFRecord file from start to end, holding one record at a time.
class TfRecordReader {
 public:
  explicit TfRecordReader(const fs::path& path);

  /// The next record, valid until the next call, or none at the end. Fails, naming the file and the
  /// offset, if it is cut short, too long or does not match its checksums.
  std::optional<TfRecord> next();
  /// Where the next record begins.
  [[nodiscard]] std::int64_t offset() const { return offset_; }

 private:
  /// Nothing is allocated before the length has passed these checks.
  [[nodiscard]] std::int64_t read_length() const;
  [[noreturn]] void fail_record(std::string_view fault) const;

  FileReader file_;
  std::int64_t size_;
  std::int64_t offset_ = 0;
  std::vector<char> buffer_;
};

}  // namespace sinew
