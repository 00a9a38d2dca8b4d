#include "base/base64.h"

#include <algorithm>
#include <array>
#include <cstdint>

namespace sinew {
namespace {

constexpr std::string_view kBase64Digits =
    "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/";
/// It shows above the 24 bits of a group, wherever it stands in it.
constexpr std::uint32_t kNoBase64Digit = ~0U;

constexpr std::array<std::uint32_t, 256> kBase64Values = [] {
  std::array<std::uint32_t, 256> values{};
  values.fill(kNoBase64Digit);
  for (std::size_t i = 0; i < kBase64Digits.size(); ++i) values[kBase64Digits[i]] = i;
  return values;
}();

}  // namespace

std::string encode_base64(std::string_view bytes) {
  std::string text((bytes.size() + 2) / 3 * 4, '=');
  for (std::size_t from = 0, to = 0; from < bytes.size(); from += 3, to += 4) {
    const std::size_t count = std::min<std::size_t>(3, bytes.size() - from);
    std::uint32_t group = 0;
    for (std::size_t i = 0; i < count; ++i) {
      group |= std::uint32_t{static_cast<std::uint8_t>(bytes[from + i])} << (16 - 8 * i);
    }
    for (std::size_t i = 0; i <= count; ++i) {
      text[to + i] = kBase64Digits[(group >> (18 - 6 * i)) & 63U];
    }
  }
  return text;
}

std::optional<std::string> decode_base64(std::string_view text) {
  if (text.size() % 4 != 0) return std::nullopt;
  std::string bytes(text.size() / 4 * 3, '\0');
  if (text.empty()) return bytes;
  char* next = bytes.data();
  std::uint32_t seen = 0;
  const auto decode_group = [&](const char* digits) {
    const auto value = [&](int i) { return kBase64Values[static_cast<std::uint8_t>(digits[i])]; };
    const std::uint32_t bits = (value(0) << 18U) | (value(1) << 12U) | (value(2) << 6U) | value(3);
    seen |= bits;
    for (const unsigned shift : {16, 8, 0}) *next++ = static_cast<char>(bits >> shift);
  };
  for (std::size_t at = 0; at + 4 < text.size(); at += 4) decode_group(&text[at]);
  const std::size_t padding = text.ends_with("==") ? 2 : text.ends_with('=') ? 1 : 0;
  std::string last(text.substr(text.size() - 4, 4 - padding));
  decode_group(last.append(padding, 'A').c_str());
  if (seen >> 24U != 0) return std::nullopt;
  bytes.resize(bytes.size() - padding);
  return bytes;
}

}  // namespace sinew
