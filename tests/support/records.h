#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include "formats/tfrecord.h"

// For making damaged TFRecord files whose checksums are in order.
namespace sinew::test {

template <class Number>
std::string bytes_of_number(Number number) {
  return {reinterpret_cast<const char*>(&number), sizeof(number)};
}

inline std::string record_head(std::uint64_t length) {
  const std::string bytes = bytes_of_number(length);
  return bytes + bytes_of_number(record_checksum(bytes));
}

inline std::string as_record(std::string_view data) {
  return record_head(data.size()) + std::string(data) + bytes_of_number(record_checksum(data));
}

}  // namespace sinew::test
