#include "formats/tf_example.h"

#include "base/error.h"

namespace sinew {
namespace {

enum class WireType : std::uint8_t { kVarint = 0, kEightBytes = 1, kSized = 2, kFourBytes = 5 };

struct WireField {
  std::uint64_t number = 0;
  WireType type = WireType::kVarint;
  std::string_view bytes;

  [[nodiscard]] bool is_sized(std::uint64_t wanted) const {
    return number == wanted && type == WireType::kSized;
  }
};

[[noreturn]] void fail_example(std::string_view fault) {
  fail("it is not a tf.train.Example: {}", fault);
}

WireField take_field(std::string_view& message) {
  const std::uint64_t tag = take_varint(message);
  WireField field{.number = tag >> 3U, .type = static_cast<WireType>(tag & 7U)};
  std::uint64_t size = 0;
  switch (field.type) {
    case WireType::kVarint:
      take_varint(message);
      break;
    case WireType::kEightBytes:
      size = 8;
      break;
    case WireType::kSized:
      size = take_varint(message);
      break;
    case WireType::kFourBytes:
      size = 4;
      break;
    default:
      fail_example("a field has an unknown type");
  }
  if (size > message.size()) {
    fail_example(fmt::format("a field has {} bytes, where {} are left", size, message.size()));
  }
  field.bytes = message.substr(0, size);
  message.remove_prefix(size);
  return field;
}

ExampleList parse_list(std::string_view feature) {
  ExampleList list;
  while (!feature.empty()) {
    const WireField field = take_field(feature);
    if (field.type != WireType::kSized || field.number < 1 || field.number > 3) continue;
    list = {.kind = static_cast<ExampleList::Kind>(field.number), .message = field.bytes};
  }
  return list;
}

void parse_entry(std::string_view entry, std::map<std::string_view, ExampleList>& wanted) {
  std::string_view key;
  std::string_view feature;
  while (!entry.empty()) {
    const WireField field = take_field(entry);
    if (field.is_sized(1)) key = field.bytes;
    if (field.is_sized(2)) feature = field.bytes;
  }
  if (const auto found = wanted.find(key); found != wanted.end()) {
    found->second = parse_list(feature);
  }
}

}  // namespace

std::uint64_t take_varint(std::string_view& bytes) {
  std::uint64_t value = 0;
  for (unsigned shift = 0; shift < 64 && !bytes.empty(); shift += 7) {
    const auto byte = static_cast<std::uint8_t>(bytes.front());
    bytes.remove_prefix(1);
    value |= std::uint64_t{byte & 0x7FU} << shift;
    if (byte < 0x80U) return value;
  }
  fail_example("a number has no end");
}

std::vector<std::string_view> ExampleList::strings(std::size_t most) const {
  std::vector<std::string_view> items;
  for (std::string_view rest = message; !rest.empty();) {
    const WireField field = take_field(rest);
    if (!field.is_sized(1)) continue;
    if (items.size() == most) fail("it has a list of more than {} values, the limit", most);
    items.push_back(field.bytes);
  }
  return items;
}

std::string_view ExampleList::packed() const {
  if (message.empty()) return message;
  std::string_view rest = message;
  const WireField field = take_field(rest);
  if (!field.is_sized(1) || !rest.empty()) {
    fail("it has a list of numbers that is not packed, as TensorFlow would have written it");
  }
  return field.bytes;
}

void parse_example(std::string_view message, std::map<std::string_view, ExampleList>& wanted) {
  while (!message.empty()) {
    const WireField features = take_field(message);
    if (!features.is_sized(1)) continue;
    for (std::string_view rest = features.bytes; !rest.empty();) {
      if (const WireField entry = take_field(rest); entry.is_sized(1)) {
        parse_entry(entry.bytes, wanted);
      }
    }
  }
}

}  // namespace sinew
