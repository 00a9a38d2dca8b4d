#include "formats/tensorboard.h"

#include <algorithm>
#include <array>
#include <bit>
#include <charconv>
#include <chrono>

#include "base/error.h"
#include "formats/image.h"
#include "formats/tf_example.h"
#include "formats/tfrecord.h"

namespace sinew {
namespace {

constexpr std::string_view kEventFileStart = "events.out.tfevents.";
constexpr std::string_view kEventFileEnd = ".sinew";
constexpr std::uintmax_t kFullFileBytes = 4'000'000;

// The numbers of the fields in TensorBoard's event.proto and summary.proto.
constexpr int kEventWallTime = 1;
constexpr int kEventStep = 2;
constexpr int kEventFileVersion = 3;
constexpr int kEventSummary = 5;
constexpr int kEventSessionLog = 7;
constexpr int kSessionLogStatus = 1;
constexpr int kSummaryValue = 1;
constexpr int kValueTag = 1;
constexpr int kValueSimpleValue = 2;
constexpr int kValueImage = 4;
constexpr int kImageHeight = 1;
constexpr int kImageWidth = 2;
constexpr int kImageColorspace = 3;
constexpr int kImageEncoded = 4;

constexpr int kStatusStart = 1;
constexpr int kColorspaceRgb = 3;

template <class T>
std::string little_endian(T value) {
  const auto bytes = std::bit_cast<std::array<char, sizeof(T)>>(value);
  return {bytes.begin(), bytes.end()};
}

/// A protocol buffer, built field by field.
class ProtoMessage {
 public:
  ProtoMessage& integer(int field, std::int64_t value) { return key(field, 0).varint(value); }
  ProtoMessage& real(int field, double value) { return key(field, 1).raw(little_endian(value)); }
  ProtoMessage& real(int field, float value) { return key(field, 5).raw(little_endian(value)); }
  ProtoMessage& text(int field, std::string_view value) {
    return key(field, 2).varint(value.size()).raw(value);
  }
  ProtoMessage& nested(int field, const ProtoMessage& value) { return text(field, value.bytes_); }

  [[nodiscard]] std::string as_record() const {
    const std::string length = little_endian<std::uint64_t>(bytes_.size());
    return length + little_endian(record_checksum(length)) + bytes_ +
           little_endian(record_checksum(bytes_));
  }

 private:
  ProtoMessage& key(int field, int wire_type) { return varint((field * 8) + wire_type); }

  ProtoMessage& varint(std::uint64_t value) {
    for (; value >= 0x80; value >>= 7U) bytes_ += static_cast<char>(value | 0x80U);
    bytes_ += static_cast<char>(value);
    return *this;
  }

  ProtoMessage& raw(std::string_view bytes) {
    bytes_ += bytes;
    return *this;
  }

  std::string bytes_;
};

double wall_time_s() {
  return std::chrono::duration<double>(std::chrono::system_clock::now().time_since_epoch()).count();
}

ProtoMessage event_at(std::int64_t step) {
  return ProtoMessage().real(kEventWallTime, wall_time_s()).integer(kEventStep, step);
}

/// Of an event that `event_at` has begun.
std::int64_t step_of(std::string_view event) {
  constexpr std::size_t kBytesBeforeStep = 1 + sizeof(double) + 1;
  event.remove_prefix(std::min(kBytesBeforeStep, event.size()));
  return static_cast<std::int64_t>(take_varint(event));
}

void drop_events_from(std::int64_t step, const fs::path& path) {
  TfRecordReader reader(path);
  std::int64_t kept_bytes = 0;
  try {
    for (auto event = reader.next(); event && step_of(event->data) < step; event = reader.next()) {
      kept_bytes = reader.offset();
    }
  } catch (const Error&) {  // NOLINT(bugprone-empty-catch): a kill cut it short, so it ends here.
  }
  std::error_code error;
  if (std::cmp_less(kept_bytes, fs::file_size(path, error))) {
    fs::resize_file(path, kept_bytes, error);
  }
  if (error) fail_to_write(path, error.value());
}

}  // namespace

EventWriter::EventWriter(const fs::path& folder, std::int64_t first_step) : folder_(folder) {
  // In a build without checksums this fails, before any file is touched.
  std::string start =
      event_at(first_step)
          .nested(kEventSessionLog, ProtoMessage().integer(kSessionLogStatus, kStatusStart))
          .as_record();
  make_folder(folder);
  for (const fs::directory_entry& entry : fs::directory_iterator(folder)) {
    const std::string name = entry.path().filename().string();
    if (!name.starts_with(kEventFileStart) || !name.ends_with(kEventFileEnd)) continue;
    std::uint32_t earlier = 0;
    std::from_chars(name.data() + kEventFileStart.size(), name.data() + name.size(), earlier);
    time_ = std::max<std::int64_t>(time_, earlier);
    drop_events_from(first_step, entry.path());
  }
  append(std::move(start));
}

void EventWriter::add_scalars(std::int64_t step, const std::map<std::string, double>& values) {
  ProtoMessage summary;
  for (const auto& [tag, value] : values) {
    summary.nested(
        kSummaryValue,
        ProtoMessage().text(kValueTag, tag).real(kValueSimpleValue, static_cast<float>(value)));
  }
  append(event_at(step).nested(kEventSummary, summary).as_record());
}

void EventWriter::add_picture(std::int64_t step, std::string_view tag, const at::Tensor& picture) {
  ProtoMessage image;
  image.integer(kImageHeight, picture.size(0))
      .integer(kImageWidth, picture.size(1))
      .integer(kImageColorspace, kColorspaceRgb)
      .text(kImageEncoded, encode_png(picture));
  ProtoMessage summary;
  summary.nested(kSummaryValue, ProtoMessage().text(kValueTag, tag).nested(kValueImage, image));
  append(event_at(step).nested(kEventSummary, summary).as_record());
}

void EventWriter::append(std::string records) {
  if (bytes_ == 0 || bytes_ >= kFullFileBytes) {
    // TensorBoard reads the files in the order of their names, whatever another node's clock said.
    time_ = std::max(time_ + 1, static_cast<std::int64_t>(wall_time_s()));
    bytes_ = 0;
    records.insert(0, event_at(0).text(kEventFileVersion, "brain.Event:2").as_record());
  }
  const fs::path path = folder_ / fmt::format("{}{:010}{}", kEventFileStart, time_, kEventFileEnd);
  try {
    append_to_file(path, records);
  } catch (const Error&) {
    // A reader stops at a record that is cut short, and would miss all later ones.
    std::error_code ignored;
    if (bytes_ == 0) {
      fs::remove(path, ignored);
    } else {
      fs::resize_file(path, bytes_, ignored);
    }
    throw;
  }
  bytes_ += records.size();
}

}  // namespace sinew
